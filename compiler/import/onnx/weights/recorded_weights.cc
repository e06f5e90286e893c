#include "compiler/import/onnx/weights/recorded_weights.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/onnx/weights/recorded_calls.h"

namespace partita::onnx_import {
namespace {

using Form = Use::Form;

constexpr const char* kRemoved = "is not in the graph, and may have been merged or removed";

class Restorer {
 public:
  Restorer(const Signature& signature, WeightEditor& editor)
      : signature_(signature),
        editor_(editor),
        graph_(editor.graph()),
        recorded_(signature, graph_) {}

  ModelWeights run(bool trains) {
    restoreBiases(signature_, recorded_, editor_);
    if (trains) restoreTraining(signature_, recorded_, graph_, weights_);
    std::map<std::string, std::vector<Use>> byTensor;
    for (Use& use : findUses(signature_, recorded_, editor_)) {
      if (hasFoldedNorm(recorded_.callOf(*use.node), *use.node)) {
        use.tensor = use.operand();
        use.whyLost = "had a batch norm folded into it";
      }
      if (signature_.isParameter(use.tensor) && mayHaveLostAUse(use)) {
        use.whyLost = "starts at a value that let the exporter simplify the graph";
      }
      byTensor[use.tensor].push_back(use);
    }
    for (const auto& [tensor, uses] : byTensor) {
      if (!tensor.empty()) restore(tensor, uses);
    }
    for (const auto& [tensor, uses] : byTensor) {
      if (!holders_.contains(tensor)) llvm::for_each(uses, [&](const Use& use) { keepFixed(use); });
    }
    settleOthers();
    for (const auto& [tensor, uses] : byTensor) addAliases(tensor, uses);
    accountForTheRest();
    return std::move(weights_);
  }

 private:
  // A fresh norm equals one without weights, and arithmetic on a gate of 0 or 1 does nothing.
  bool mayHaveLostAUse(const Use& use) const {
    const TorchCall& call = recorded_.callOf(*use.node);
    const StoredArray& held = *editor_.find(use.operand());
    if (call.op.ends_with("_norm"))
      return removals_.merged.contains(call.name) && editor_.isUniform(held);
    return removals_.hasArithmetic && held.shape.empty() && editor_.isZeroOrOne(held);
  }

  void restore(const std::string& tensor, const std::vector<Use>& uses) {
    const auto isStatistic = [](const Use& use) {
      return use.node->op.type == "BatchNormalization" && use.slot > 2;
    };
    const Role role = signature_.isParameter(tensor)    ? Role::Trained
                      : llvm::any_of(uses, isStatistic) ? Role::Statistic
                                                        : Role::Fixed;
    const Use& first = *std::ranges::min_element(
        uses, {}, [&](const Use& use) { return std::pair(use.operand() != tensor, use.form); });
    std::string holder = first.operand();
    if (const std::string why = whyLost(first, uses); !why.empty()) {
      if (role == Role::Trained) weights_.absent[tensor] = why;
      return;
    }
    // A fixed tensor may stay merged with another fixed one.
    if (role == Role::Fixed && holder != tensor) return;
    const Form form = first.form;
    if (!isMadeFrom(holder, tensor) || weights_.roles.contains(holder)) {
      const std::string name = form == Form::Same ? tensor : tensor + "/folded";
      holder = editor_.add(name, *editor_.find(holder));
    }
    std::string value = holder, transposed;
    ModuleTensor inModule{{tensor}, form == Form::Transposed};
    if (form == Form::Flat) inModule.shape = Shape{elementCount(editor_.find(holder)->shape)};
    if (form == Form::Part && !undoRepeats(first.operand(), holder, value, inModule)) {
      weights_.absent[tensor] = "was folded into a tensor that repeats its elements";
      return;
    }
    if (form == Form::Exponential) {
      const auto names = editor_.addLogarithms(*editor_.find(holder));
      if (!names) return;
      std::tie(holder, value) = *names;
    }
    for (const Use& use : uses) {
      if (use.form == Form::Broadcast) {
        use.operand() = editor_.addExpanded(holder, editor_.find(use.operand())->shape);
        continue;
      }
      if (use.form != form && transposed.empty()) transposed = editor_.addTransposeOf(holder);
      use.operand() = use.form == form ? value : transposed;
    }
    if (signature_.tensors.at(tensor) == Signature::Kind::Constant) inModule.names.clear();
    holders_[tensor] = holder;
    weights_.roles[holder] = role;
    weights_.names[holder] = inModule;
  }

  std::string whyLost(const Use& first, const std::vector<Use>& uses) const {
    const StoredArray& held = *editor_.find(first.operand());
    for (const Use& use : uses) {
      if (!use.whyLost.empty()) return use.whyLost;
      if (use.form == Form::Broadcast) {
        if (first.form == Form::Same) continue;
        return "was folded into another tensor";
      }
      const bool isMatrix = std::max(use.form, first.form) <= Form::Transposed;
      const bool agrees = use.form == first.form
                              ? use.operand() == first.operand() ||
                                    editor_.areEqual(held, *editor_.find(use.operand()))
                              : isMatrix && held.shape.size() == 2;
      if (!agrees) return "was folded into several tensors";
    }
    const bool isMatrix = held.shape.size() == 2;
    return first.form == Form::Transposed && !isMatrix ? "was folded into another tensor" : "";
  }

  bool isMadeFrom(const std::string& initializer, const std::string& tensor) const {
    return initializer == tensor || llvm::is_contained(foldedFrom(graph_, initializer), tensor) ||
           (!signature_.tensors.contains(initializer) && foldedFrom(graph_, initializer).empty());
  }

  // A lookup or an expansion may have copied elements, which must stay one parameter.
  bool undoRepeats(const std::string& folded, std::string& holder, std::string& value,
                   ModuleTensor& inModule) {
    const std::set<std::string> steps = stepsOf(signature_, graph_, folded);
    const bool isLookup = steps.contains("embedding");
    if (isLookup || steps.contains("expand")) {
      if (editor_.isUniform(*editor_.find(holder))) return false;
      if (const auto names = editor_.addUnexpanded(*editor_.find(holder))) {
        std::tie(holder, value) = *names;
      }
    }
    // An expansion is along the batch. Elsewhere equal elements may be so only at the start.
    const Shape &whole = editor_.find(folded)->shape, &kept = editor_.find(holder)->shape;
    if (!isLookup && !whole.empty() &&
        !std::equal(whole.begin() + 1, whole.end(), kept.begin() + 1))
      return false;
    const StoredArray& held = *editor_.find(holder);
    if (isLookup && !held.shape.empty()) {
      inModule.shape = {elementCount(held.shape) / held.shape.back(), held.shape.back()};
    } else if (llvm::is_contained(held.shape, elementCount(held.shape)) &&
               !steps.contains("expand") &&
               (steps.contains("unsqueeze") || steps.contains("view"))) {
      inModule.shape = Shape{elementCount(held.shape)};
    } else if (steps.contains("unsqueeze") && !held.shape.empty() && held.shape.front() == 1) {
      inModule.shape = Shape(held.shape.begin() + 1, held.shape.end());
    }
    return !isLookup || !editor_.hasRepeatedRows(held);
  }

  // A constant that is equal to a parameter must not move with it.
  void keepFixed(const Use& use) {
    const std::string& name = use.operand();
    if (!weights_.roles.contains(name) || weights_.roles.at(name) == Role::Fixed) return;
    std::string& copy = fixedCopies_[name];
    if (copy.empty()) copy = editor_.add(name + "/constant", *editor_.find(name));
    use.operand() = copy;
  }

  // The main graph reads these only as constants, and a branch may read one under its own name.
  void settleOthers() {
    const std::set<std::string> inBranches = namesInBranches(graph_);
    for (const auto& [name, array] : graph_.initializers) {
      if (editor_.find(name) == nullptr || weights_.roles.contains(name)) continue;
      const bool isTrained = signature_.isParameter(name) && inBranches.contains(name) &&
                             !weights_.absent.contains(name);
      weights_.roles[name] = isTrained ? Role::Trained : Role::Fixed;
      if (isTrained) holders_[name] = name;
      const bool isSaved = signature_.tensors.contains(name) &&
                           signature_.tensors.at(name) != Signature::Kind::Constant;
      if (!isSaved) weights_.names[name] = {};
    }
    for (const std::string& buffer : signature_.updated) {
      const bool isStatistic =
          holders_.contains(buffer) && weights_.roles.at(holders_.at(buffer)) == Role::Statistic;
      const bool isRead = recorded_.isRead(buffer) || graph_.initializers.contains(buffer);
      if (isStatistic || !isRead || !weights_.whyUntrainable.empty()) continue;
      weights_.whyUntrainable =
          concat("the module updates its buffer ", printable(buffer),
                 ", and the graph does not say how; export it in evaluation mode");
    }
  }

  static std::set<std::string> namesInBranches(const Graph& graph, bool isBranch = false) {
    std::set<std::string> names;
    for (const Node& node : graph.nodes) {
      if (isBranch) names.insert(node.operands.begin(), node.operands.end());
      for (const auto& [name, attribute] : node.attributes) {
        const auto* branch = std::get_if<std::shared_ptr<const Graph>>(&attribute);
        if (branch != nullptr) names.merge(namesInBranches(**branch, true));
      }
    }
    return names;
  }

  // A tied parameter has a name in each module that holds it, and calls know only one of them.
  void addAliases(const std::string& tensor, const std::vector<Use>& uses) {
    if (!holders_.contains(tensor) || !signature_.isParameter(tensor)) return;
    for (const Use& use : uses) {
      for (const std::string& module : recorded_.callOf(*use.node).modules) {
        const std::string alias = memberOf(module, leafOf(tensor));
        if (!signature_.isParameter(alias) || holders_.contains(alias) || recorded_.isRead(alias) ||
            weights_.absent.contains(alias)) {
          continue;
        }
        holders_[alias] = holders_.at(tensor);
        const auto entry = weights_.names.try_emplace(holders_.at(tensor), ModuleTensor{{tensor}});
        entry.first->second.names.push_back(alias);
      }
    }
  }

  // The signature also lists parameters that `forward` never touched. Others vanished in the
  // exporter, as a scale of 1 does.
  void accountForTheRest() {
    std::set<std::string> ran, folded;
    for (const Node& node : graph_.nodes) {
      const std::vector<std::string>& modules = recorded_.callOf(node).modules;
      ran.insert(modules.begin(), modules.end());
    }
    bool hasNameless = false;
    for (const auto& [name, array] : graph_.initializers) {
      const std::vector<std::string> sources = foldedFrom(graph_, name);
      folded.insert(sources.begin(), sources.end());
      hasNameless |= editor_.find(name) != nullptr && !isSingle(array) &&
                     weights_.roles.at(name) == Role::Fixed && !signature_.tensors.contains(name);
    }
    // Older exporters do not say what they folded.
    const bool isDoubtful =
        (folded.empty() && hasNameless) || !removals_.merged.empty() || removals_.hasArithmetic;
    for (const auto& [name, kind] : signature_.tensors) {
      if (kind != Signature::Kind::Parameter || holders_.contains(name)) continue;
      const std::string leaf = leafOf(name), owner = ownerOf(name);
      const bool isOfLayer = (leaf.starts_with("weight") || leaf.starts_with("bias") ||
                              leaf.starts_with("in_proj_")) &&
                             !llvm::StringRef(leafOf(owner)).contains_insensitive("norm");
      const bool isUnused = isOfLayer && !isDoubtful && !ran.contains(owner);
      const bool isFolded = recorded_.isRead(name) || folded.contains(name);
      weights_.absent.try_emplace(name, isFolded   ? "was folded into another tensor"
                                        : isUnused ? ""
                                                   : kRemoved);
    }
  }

  const Signature& signature_;
  WeightEditor& editor_;
  Graph& graph_;
  const RecordedGraph recorded_;
  const RecordedGraph::Removals removals_ = recorded_.removals();
  ModelWeights weights_;
  std::map<std::string, std::string> holders_;  // The initializer of each tensor that has one.
  std::map<std::string, std::string> fixedCopies_;
};

}  // namespace

ModelWeights followRecord(const Signature& signature, WeightEditor& editor, bool trains) {
  return Restorer(signature, editor).run(trains);
}

}  // namespace partita::onnx_import
