#include "compiler/import/onnx/weights/recorded_uses.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

namespace partita::onnx_import {
namespace {

using Form = Use::Form;
using Names = std::vector<std::string>;

constexpr const char* kFolded = "was folded into another tensor";
constexpr const char* kMerged = "was merged with an equal tensor";

bool isOneOf(llvm::StringRef word, std::initializer_list<llvm::StringRef> words) {
  return llvm::is_contained(words, word);
}

bool transposes(const std::string& step) {
  return isOneOf(step, {"t", "transpose", "permute", "numpy_t"});
}

// Whether the step keeps the elements that it takes as they are, and in their order.
bool selects(const std::string& step) {
  return isOneOf(step, {"val", "arange", "view", "reshape", "_unsafe_view", "unsqueeze", "squeeze",
                        "slice", "select", "narrow", "expand", "embedding", "clone", "contiguous",
                        "alias", "_to_copy", "to", "type_as"});
}

bool makesConstant(const std::string& read) {
  llvm::StringRef stem = read;
  stem.consume_front("new_");
  return stem.starts_with("zeros") || stem.starts_with("ones") || stem.starts_with("full") ||
         stem.starts_with("scalar_tensor");
}

Form formIn(const TorchCall& call, const Node& node) {
  if (call.op == "linear" && node.op.type == "MatMul") return Form::Transposed;
  const bool isPerChannel =
      node.op.type == "PRelu" || llvm::StringRef(call.op).ends_with("group_norm");
  return isPerChannel ? Form::Flat : Form::Same;
}

class UseFinder {
 public:
  UseFinder(const Signature& signature, const RecordedGraph& recorded, const WeightEditor& editor)
      : signature_(signature), recorded_(recorded), editor_(editor) {}

  std::vector<Use> run() {
    for (Node& node : editor_.graph().nodes) {
      for (size_t slot = 0; slot < node.operands.size(); ++slot) {
        if (editor_.find(node.operands[slot]) != nullptr) identify({&node, slot});
      }
    }
    return std::move(uses_);
  }

 private:
  void add(Use use, const std::string& tensor = "", Form form = Form::Same) {
    use.tensor = tensor;
    use.form = form;
    uses_.push_back(std::move(use));
  }

  void lose(Use use, const Names& parameters, const char* why) {
    use.whyLost = why;
    for (const std::string& parameter : parameters) add(use, parameter);
  }

  // The parameters that the exporter made the initializer from.
  Names parametersIn(const std::string& initializer) const {
    Names names = foldedFrom(editor_.graph(), initializer);
    if (names.empty()) names = {initializer};
    std::erase_if(names, [&](const std::string& name) { return !signature_.isParameter(name); });
    return names;
  }

  void identify(const Use& use) {
    const TorchCall& call = recorded_.callOf(*use.node);
    const std::string& held = use.operand();
    if (const std::optional<size_t> index = argumentAt(call, *use.node, use.slot)) {
      const std::string argument = call.argument(*index);
      if (const std::string* tensor = signature_.tensorOf(argument)) {
        return add(use, *tensor, formIn(call, *use.node));
      }
      if (!argument.starts_with('%')) return add(use);
      return identifyComputed(use, {argument.substr(1)});
    }
    Names vanished = recorded_.vanishedReads(*use.node), unseen;
    for (const std::string& read : call.reads) {
      const std::string* tensor = signature_.tensorOf("%" + read);
      if (tensor == nullptr) continue;
      if (*tensor == held) return add(use, held);
      std::erase(vanished, read);
      if (llvm::is_contained(parametersIn(held), *tensor)) {
        // A number that only took the parameter's type is a constant.
        return isSingle(*editor_.find(held)) ? add(use) : lose(use, {*tensor}, kFolded);
      }
      if (!readsByName(*use.node, *tensor)) unseen.push_back(*tensor);
    }
    const bool isOfState = signature_.tensors.contains(held);
    if (unseen.size() == 1 && (isOfState || signature_.isParameter(unseen[0])) &&
        unexplainedInitializers(*use.node) == 1) {
      return add(use, unseen[0]);
    }
    if (vanished.size() <= recorded_.standIns(*use.node).size()) vanished.clear();
    identifyComputed(use, vanished);
  }

  bool readsByName(const Node& node, const std::string& tensor) const {
    return llvm::any_of(recorded_.groupOf(node), [&](const Node* member) {
      return llvm::is_contained(member->operands, tensor);
    });
  }

  // How many of the call's floating initializers are not among its arguments.
  int64_t unexplainedInitializers(const Node& node) const {
    const TorchCall& call = recorded_.callOf(node);
    const auto isUnexplained = [&](const std::string& operand) {
      return editor_.find(operand) != nullptr &&
             llvm::none_of(call.reads, [&](const std::string& read) {
               const std::string* tensor = signature_.tensorOf("%" + read);
               return (tensor != nullptr ? *tensor : read) == operand;
             });
    };
    int64_t count = 0;
    for (const Node* member : recorded_.groupOf(node)) {
      count += llvm::count_if(member->operands, isUnexplained);
    }
    return count;
  }

  // For an operand that is none of the module's tensors as it stands: a literal, or one of `reads`.
  void identifyComputed(const Use& use, const Names& reads) {
    const std::string& held = use.operand();
    const Names parameters = parametersIn(held);
    if (parameters.empty()) return add(use);
    const bool isFolded = parameters[0] != held;
    if (isFolded && llvm::is_contained(recorded_.callOf(*use.node).reads, held)) {
      return identifyFolded(use, parameters);
    }
    const Names sources = foldedFrom(editor_.graph(), held);
    const auto isSource = [&](const std::string& read) {
      return llvm::is_contained(sources, read);
    };
    if (llvm::any_of(reads, isSource)) return lose(use, parameters, kFolded);
    // Only tensors that are one number throughout are equal by chance.
    const bool isUniform = editor_.isUniform(*editor_.find(held));
    const bool isRecorded = !recorded_.callOf(*use.node).name.empty();
    if (isUniform && isRecorded && llvm::all_of(reads, makesConstant)) return add(use);
    if (isFolded)
      return isUniform ? lose(use, parameters, kMerged) : identifyFolded(use, parameters);

    // The call read a copy or a cast of this parameter, or of an equal one of the running module.
    const Names own = unreadParametersAt(*use.node);
    const bool mayBeMerged = elementCount(editor_.find(held)->shape) <= kMostMergedElements;
    if (!mayBeMerged || llvm::is_contained(own, held)) return add(use, held);
    const auto alike = llvm::find_if(own, [&](const std::string& name) {
      return own.size() == 1 || leafOf(name) == leafOf(held);
    });
    if (alike != own.end() && isUniform) return add(use, *alike);
    if (!own.empty()) return lose(use, own, kMerged);
    return isUniform && recorded_.isRead(held) ? lose(use, parameters, kMerged) : add(use, held);
  }

  Names unreadParametersAt(const Node& node) const {
    const Names& modules = recorded_.callOf(node).modules;
    const std::string owner = modules.empty() ? "" : modules.back();
    Names names;
    for (auto entry = signature_.tensors.lower_bound(owner);
         entry != signature_.tensors.end() && entry->first.starts_with(owner); ++entry) {
      const std::string& name = entry->first;
      if (ownerOf(name) == owner && signature_.isParameter(name) && !recorded_.isRead(name)) {
        names.push_back(name);
      }
    }
    return names;
  }

  void identifyFolded(const Use& use, const Names& parameters) {
    const std::string& held = use.operand();
    const std::set<std::string> steps = stepsOf(signature_, editor_.graph(), held);
    // A recurrent cell starts from zeros, and a linear layer of zeros is its bias in every row.
    if (parameters.size() == 2 && stemOf(held) == "linear" &&
        steps == std::set<std::string>{"linear", "val", "zeros"}) {
      for (const std::string& name : parameters) {
        const StoredArray* bias = editor_.find(name);
        if (bias != nullptr && editor_.isEachRow(*bias, *editor_.find(held))) {
          return add(use, name, Form::Broadcast);
        }
      }
    }
    if (parameters.size() > 1) return lose(use, parameters, kFolded);
    const bool isOneStep = foldedFrom(editor_.graph(), held) == parameters;
    if (isOneStep && transposes(stemOf(held)) && editor_.find(held)->shape.size() == 2) {
      return add(use, parameters[0], Form::Transposed);
    }
    // Temperatures and rates are often learnt as logarithms.
    if (isOneStep && stemOf(held) == "exp") return add(use, parameters[0], Form::Exponential);
    // The other steps of a lookup in a module's own table made its indices.
    const bool isLookup = stemOf(held) == "embedding" && leafOf(parameters[0]) == "weight";
    if (isLookup || (stemOf(held) != "val" && llvm::all_of(steps, selects))) {
      return add(use, parameters[0], Form::Part);
    }
    lose(use, parameters, kFolded);
  }

  const Signature& signature_;
  const RecordedGraph& recorded_;
  const WeightEditor& editor_;
  std::vector<Use> uses_;
};

}  // namespace

RecordedGraph::RecordedGraph(const Signature& signature, const Graph& graph) : graph_(graph) {
  for (const Node& node : graph.nodes) {
    const TorchCall& call = calls_.emplace_back(torchCallOf(node));
    if (!call.name.empty()) groups_[call.name].push_back(&node);
    for (const std::string& read : call.reads) {
      if (const std::string* tensor = signature.tensorOf("%" + read)) read_.insert(*tensor);
    }
  }
  // A node that the optimizer made has no record, and is of its readers' module.
  std::map<std::string, const TorchCall*> firstReaders;
  for (auto [node, call] : llvm::reverse(llvm::zip(graph.nodes, calls_))) {
    for (const std::string& result : node.results) {
      if (call.modules.empty() && firstReaders.contains(result))
        call.modules = firstReaders.at(result)->modules;
    }
    for (const std::string& operand : node.operands) firstReaders[operand] = &call;
  }
}

RecordedGraph::Removals RecordedGraph::removals() const {
  Removals removals;
  for (const Node& node : graph_.nodes) {
    if (groupOf(node).front() != &node) continue;
    const Names others = standIns(node);
    for (const std::string& read : vanishedReads(node)) {
      const auto isAlike = [&](const std::string& other) { return stemOf(other) == stemOf(read); };
      if (!others.empty() && llvm::none_of(others, isAlike)) {
        removals.hasArithmetic |= isOneOf(stemOf(read), {"add", "sub", "mul", "div"});
        continue;
      }
      // Without a stand-in, the node reads one result in place of two.
      for (const std::string& operand : others.empty() ? node.operands : others) {
        if (isAlike(operand) && !graph_.initializers.contains(operand))
          removals.merged.insert(operand);
      }
    }
  }
  return removals;
}

std::vector<const Node*> RecordedGraph::groupOf(const Node& node) const {
  const std::string& name = callOf(node).name;
  return name.empty() ? std::vector{&node} : groups_.at(name);
}

Names RecordedGraph::vanishedReads(const Node& node) const {
  Names reads = callOf(node).reads;
  for (const Node* member : groupOf(node)) {
    for (const std::string& operand : member->operands) std::erase(reads, operand);
  }
  return reads;
}

Names RecordedGraph::standIns(const Node& node) const {
  std::set<std::string> others;
  const std::vector<const Node*> group = groupOf(node);
  for (const Node* member : group) {
    for (const std::string& operand : member->operands) {
      if (!operand.empty() && !graph_.initializers.contains(operand)) others.insert(operand);
    }
  }
  for (const Node* member : group) {
    for (const std::string& result : member->results) others.erase(result);
  }
  for (const std::string& read : callOf(node).reads) others.erase(read);
  return {others.begin(), others.end()};
}

std::optional<size_t> argumentAt(const TorchCall& call, const Node& node, size_t slot) {
  const llvm::StringRef op = call.op, type = node.op.type;
  const bool keepsOrder = (op == "linear" && isOneOf(type, {"MatMul", "Gemm"})) ||
                          (op.contains("conv") && isOneOf(type, {"Conv", "ConvTranspose"})) ||
                          (op.contains("batch_norm") && type == "BatchNormalization") ||
                          (op == "instance_norm" && type == "InstanceNormalization") ||
                          (op == "embedding" && type == "Gather") ||
                          (op.contains("prelu") && type == "PRelu");
  if (keepsOrder) return slot;
  if (op == "linear" && type == "Add") return 2;
  if (op == "addmm" && type == "Gemm") return (slot + 1) % 3;
  // These have the normalised shape, or the count of groups, before their weights.
  if (slot > 0 && isOneOf(type, {"LayerNormalization", "RMSNormalization"})) return slot + 1;
  if (op == "group_norm" && isOneOf(type, {"Mul", "Add"})) return type == "Mul" ? 2 : 3;
  if (op == "group_norm" && slot > 0) return type == "GroupNormalization" ? slot + 1 : 1;
  return std::nullopt;
}

std::set<std::string> stepsOf(const Signature& signature, const Graph& graph,
                              const std::string& initializer) {
  std::set<std::string> steps = {stemOf(initializer)};
  for (const std::string& source : foldedFrom(graph, initializer)) {
    if (!signature.tensors.contains(source)) steps.insert(stemOf(source));
  }
  return steps;
}

std::vector<Use> findUses(const Signature& signature, const RecordedGraph& recorded,
                          const WeightEditor& editor) {
  return UseFinder(signature, recorded, editor).run();
}

}  // namespace partita::onnx_import
