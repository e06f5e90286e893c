#include "compiler/import/onnx/translator.h"

#include "base/support/text.h"
#include "compiler/import/arrays/doubles.h"
#include "compiler/import/arrays/settled.h"
#include "compiler/import/arrays/unique_names.h"
#include "compiler/import/onnx/supported_ops.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/weight_notes.h"

namespace partita::onnx_import {
namespace {

using Operands = std::vector<std::optional<Array>>;

// These bound what a few functions that call each other can expand to.
constexpr int kMaxDepth = 100;
constexpr int64_t kMaxNodes = 500'000;

Doubles::Work workOf(llvm::StringRef type) {
  if (type == "Cast" || type == "CastLike") return Doubles::Work::Casts;
  const bool onlyMoves = llvm::is_contained<llvm::StringRef>(
      {"Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity",
       "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"},
      type);
  return onlyMoves ? Doubles::Work::Moves : Doubles::Work::Computes;
}

// The names that one graph, branch or function call can see.
struct Frame {
  const Graph& graph;
  int64_t opset = 0;
  std::string prefix;            // Of its nodes' names.
  Attributes attributes;         // Of the call that it runs in.
  const Frame* outer = nullptr;  // Set for a branch.
  int depth = 0;
  std::map<std::string, std::optional<Array>> values;  // Nothing for an operand left out.
};

class Translator {
 public:
  Translator(const Model& model, const ModelWeights& weights, Storage& storage,
             const BoundDims& dims, const std::optional<TrainingJob>& training,
             mlir::ModuleOp graph)
      : model_(model),
        weights_(weights),
        storage_(storage),
        dims_(dims),
        graph_(graph),
        builder_(graph),
        known_(graph),
        doubles_(known_),
        context_{builder_, known_, storage, training, model.producer, statistics_} {}

  void run() {
    Frame frame{model_.graph, model_.opset};
    for (const Port& port : model_.graph.inputs) {
      about("input " + printable(port.name), [&] { define(frame, port.name, input(port)); });
    }
    translateNodes(frame);
    if (model_.graph.outputs.empty()) refuse("the model has no outputs");
    std::set<std::string> names;
    for (const Port& port : model_.graph.outputs) {
      if (!names.insert(port.name).second) refuse("two outputs are named ", printable(port.name));
      const std::optional<Array> array = lookUp(frame, port.name, "the model's outputs");
      if (!array) refuse("the output ", printable(port.name), " is an operand that was left out");
      about("output " + printable(port.name), [&] { output(port, *array); });
    }
    for (const auto& [statistic, next] : statistics_) {
      builder_.output(ir::kNextPrefix.str() + ir::nameOf(statistic), next.value, DType::F32);
    }
    ir::eraseUnusedOps(graph_);
    for (mlir::Operation& op : ir::bodyOf(graph_)) {
      if (const auto why = op.getAttrOfType<mlir::StringAttr>(kRefusalAttr)) refuse(why.str());
    }
    makeNamesUnique(graph_, favoured_);
    doubles_.mark(graph_);
  }

 private:
  // Starts a refusal from within `work` with its subject.
  void about(const std::string& subject, llvm::function_ref<void()> work) const {
    try {
      work();
    } catch (const Error& error) {
      llvm::StringRef message = error.what();
      message.consume_front(builder_.scope() + ": ");
      throw Error(error.kind(), concat(subject, ": ", message.str()));
    }
  }

  Array input(const Port& port) {
    const DType type = elementTypeOf(port.elementType);
    const Array empty = Array::empty(builder_, type, boundShape(port, dims_));
    return empty.size() == 0 ? empty : empty.with(builder_.input(port.name, empty.shape, type));
  }

  void output(const Port& port, const Array& array) {
    if (array.items) refuse("is a sequence; only tensors can be returned");
    if (array.isEmpty()) refuse("is empty, with the shape ", toString(array.shape));
    const DType type = port.elementType == 0 ? array.type : elementTypeOf(port.elementType);
    if (type != array.type) refuse("is ", nameOf(array.type), ", but declared ", nameOf(type));
    doubles_.seeOutput(port.name, array);
    builder_.output(port.name, array.value, type);
  }

  Array initializer(const StoredArray& stored, bool isOutermost) {
    const DType type = elementTypeOf(stored.elementType);
    const auto known = isOutermost ? weights_.roles.find(stored.name) : weights_.roles.end();
    const bool isKnown = known != weights_.roles.end();
    const Role role = isKnown ? known->second : weights_.otherRole;
    const bool isWeight = isKnown && role != Role::Fixed;
    const bool isArray = storage_.locate(stored) && elementCount(stored.shape) > 1;
    if (!isFloat(type) || !(isWeight || isArray)) {
      return Array::of(builder_, type, storage_.read(stored));
    }
    const Storage::Place place = storage_.place(stored);
    const mlir::Value parameter = builder_.parameter({.name = stored.name,
                                                      .shape = stored.shape,
                                                      .fileType = type,
                                                      .file = place.file.string(),
                                                      .offset = place.offset});
    if (context_.training) noteRole(parameter.getDefiningOp<ir::ParameterOp>(), role, isKnown);
    known_.addParameter(parameter, [this, &stored] { return storage_.read(stored); });
    if (isOutermost) favoured_.insert(parameter.getDefiningOp());
    return {&builder_, type, stored.shape, parameter};
  }

  void noteRole(ir::ParameterOp op, Role role, bool isKnown) const {
    if (role == Role::Fixed || role == Role::Statistic) ir::detach(op);
    if (role == Role::Unsettled)
      op->setAttr(ir::kUnsettledAttr, mlir::UnitAttr::get(op.getContext()));
    const auto inModule = weights_.names.find(op.getLabel().str());
    if (isKnown && inModule != weights_.names.end()) ir::setModuleNames(op, inModule->second.names);
  }

  void restoreTraining(const Node& node, Operands& operands) {
    if (node.dropoutRate > 0 && !operands.empty() && operands[0] && !operands[0]->isEmpty() &&
        isFloat(operands[0]->type)) {
      operands[0] = operands[0]->with(builder_.dropout(operands[0]->value, node.dropoutRate));
    }
    for (const size_t slot : node.detachedOperands) {
      if (slot >= operands.size()) continue;
      std::optional<Array>& operand = operands[slot];
      if (!operand || operand->isEmpty() || !isFloat(operand->type)) continue;
      operand = apply(Function::Copy, {*operand});
      ir::detach(operand->value.getDefiningOp());
    }
  }

  static void define(Frame& frame, const std::string& name, const std::optional<Array>& array) {
    if (name.empty()) return;
    if (frame.graph.initializers.contains(name) || !frame.values.emplace(name, array).second) {
      refuse("the name ", printable(name), " is defined twice");
    }
  }

  // An initializer is made when it is first read, so that unused ones cost nothing.
  std::optional<Array> lookUp(const Frame& start, const std::string& name,
                              const std::string& reader) {
    for (const Frame* frame = &start; frame != nullptr; frame = frame->outer) {
      if (frame->values.contains(name)) return frame->values.at(name);
      if (!frame->graph.initializers.contains(name)) continue;
      const StoredArray& stored = frame->graph.initializers.at(name);
      if (!initializers_.contains(&stored)) {
        about("initializer " + printable(name),
              [&] { initializers_[&stored] = initializer(stored, frame->depth == 0); });
      }
      return initializers_.at(&stored);
    }
    refuse(reader, ": \"", printable(name),
           "\" is no input, initializer or result of an earlier node");
  }

  static Attributes attributesOf(const Node& node, const Frame& frame) {
    Attributes attributes;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr) {
        attributes[name] = &attribute;
      } else if (frame.attributes.contains(reference->name)) {
        attributes[name] = frame.attributes.at(reference->name);
      }
    }
    return attributes;
  }

  void translateNodes(Frame& frame) {
    for (const Node& node : frame.graph.nodes) {
      const std::string name = frame.prefix + node.name;
      const std::string subject =
          concat("node ", printable(name), " (", printable(node.op.toString()),
                 dims_.empty() ? "" : ", with " + asFlags(dims_), ")");
      if (frame.depth > kMaxDepth || ++nodeCount_ > kMaxNodes) {
        refuse("functions call each other without end, or expand to more than ", kMaxNodes,
               " nodes, at ", printable(node.name));
      }
      Operands operands;
      for (const std::string& operand : node.operands) {
        operands.push_back(operand.empty() ? std::nullopt : lookUp(frame, operand, subject));
      }
      Operands results;
      builder_.setScope(name);
      restoreTraining(node, operands);
      if (const Translation translation = findTranslation(node.op)) {
        about(subject, [&] { results = translateOp(translation, node, frame, operands); });
        doubles_.see(workOf(node.op.type), operands, results,
                     [&] { return concat("the node ", printable(name), " (", node.op.type, ")"); });
      } else {
        std::optional<Frame> inner;
        about(subject, [&] {
          inner.emplace(isIf(node.op) ? enterBranch(node, frame, operands)
                                      : enterFunction(node, frame, operands));
          if (node.results.size() > inner->graph.outputs.size()) refuse("has too many results");
        });
        translateNodes(*inner);
        for (const Port& port : inner->graph.outputs) {
          results.push_back(lookUp(*inner, port.name, subject));
        }
      }
      about(subject, [&] {
        for (auto [result, array] : llvm::zip(node.results, results)) define(frame, result, array);
      });
    }
  }

  Operands translateOp(Translation translation, const Node& node, const Frame& frame,
                       const Operands& operands) {
    if (const int64_t first = firstOpsetOf(node.op); frame.opset < first) {
      refuse("the opset is ", frame.opset, "; export the model with ", first, " or later");
    }
    mlir::Operation* const end = ir::bodyOf(graph_).getTerminator();
    mlir::Operation* const previous = end->getPrevNode();
    Call call(context_, node, frame.opset, operands, attributesOf(node, frame));
    const std::vector<Array> results = call.finish(translation(call));
    // An op that changes nothing returns an earlier node's value, which keeps its name.
    for (mlir::Operation* op = end->getPrevNode(); op != previous; op = op->getPrevNode()) {
      if (op->getResult(0) == call.mainValue() && llvm::isa<ir::FactorOp>(op)) {
        ir::setName(op, builder_.scope());
        favoured_.insert(op);
      }
      if (auto lookup = llvm::dyn_cast<ir::GatherOp>(op); lookup && node.paddingRow) {
        lookup.setPadding(*node.paddingRow);
      }
    }
    Operands all;
    for (const Array& result : results) all.emplace_back(settled(known_, result, operands));
    return all;
  }

  Frame enterBranch(const Node& node, const Frame& frame, const Operands& operands) {
    Call call(context_, node, frame.opset, operands, attributesOf(node, frame));
    const Graph& then = *call.required<std::shared_ptr<const Graph>>("then_branch");
    const Graph& otherwise = *call.required<std::shared_ptr<const Graph>>("else_branch");
    const Graph& branch = call.scalarOf(0).integer(0) != 0 ? then : otherwise;
    call.expectAllRead();
    return {branch, frame.opset, frame.prefix, frame.attributes, &frame, frame.depth + 1};
  }

  Frame enterFunction(const Node& node, const Frame& frame, Operands operands) const {
    const LocalFunction& function = model_.functions.at(node.op);
    Frame inner{.graph = function.body,
                .opset = function.opset.value_or(frame.opset),
                .prefix = frame.prefix + node.name + "/",
                .attributes = attributesOf(node, frame),
                .depth = frame.depth + 1};
    for (const auto& [name, attribute] : function.defaults) {
      inner.attributes.emplace(name, &attribute);
    }
    for (const auto& [name, attribute] : inner.attributes) {
      if (std::holds_alternative<std::shared_ptr<const Graph>>(*attribute)) {
        refuse("the attribute ", printable(name), " is a graph, which a function cannot take");
      }
    }
    if (operands.size() > function.body.inputs.size()) refuse("has too many operands");
    operands.resize(function.body.inputs.size());
    for (auto [port, operand] : llvm::zip(function.body.inputs, operands)) {
      define(inner, port.name, operand);
    }
    return inner;
  }

  const Model& model_;
  const ModelWeights& weights_;
  Storage& storage_;
  const BoundDims& dims_;
  mlir::ModuleOp graph_;
  ir::Builder builder_;
  KnownValues known_;
  Doubles doubles_;
  Statistics statistics_;
  Call::Context context_;
  std::map<const StoredArray*, Array> initializers_;
  llvm::DenseSet<mlir::Operation*> favoured_;  // Those whose names are the model's own.
  int64_t nodeCount_ = 0;
};

}  // namespace

void translate(const Model& model, const ModelWeights& weights, Storage& storage,
               const BoundDims& dims, const std::optional<TrainingJob>& training,
               mlir::ModuleOp graph) {
  Translator(model, weights, storage, dims, training, graph).run();
}

}  // namespace partita::onnx_import
