// Walks the nodes, and decides which refusals matter.

#include "compiler/import/torch/translator/translator.h"

#include "base/support/text.h"
#include "compiler/import/arrays/unique_names.h"
#include "ir/builder/unused_ops.h"

namespace partita::torch_import {
namespace {

using Kind = Treatment::Kind;

constexpr const char* kStandIn = "partita.refused";

void forEachNamed(const Operand& operand, llvm::function_ref<void(const Operand&)> visit) {
  if (operand.isNamed()) visit(operand);
  for (const Operand& item : operand.items) forEachNamed(item, visit);
}

bool readsAny(const Node& node, const Frame& frame, llvm::function_ref<bool(const Value&)> test) {
  bool found = false;
  for (const auto& [name, operand] : node.arguments) {
    forEachNamed(operand, [&](const Operand& one) { found |= test(frame.valueOf(one.text)); });
  }
  return found;
}

[[noreturn]] void refuseMissing(const Node& node) {
  refuse("is not supported", node.isComplex ? " for complex numbers" : "");
}

// Whether an op that was not translated might change more than its results and its first argument.
bool mayHaveEffects(const Node& node, const Treatment& treatment, const Frame& frame) {
  if (treatment.kind == Kind::Arithmetic) return false;
  return node.op.space != "aten" || node.results.empty() || node.op.overload.ends_with("out") ||
         node.find("running_mean") != nullptr || readsAny(node, frame, [](const Value& value) {
           return value.tensor != nullptr && value.tensor->owner->isOfModule;
         });
}

}  // namespace

const Value& Frame::valueOf(const std::string& name) const {
  const auto found = values.find(name);
  if (found == values.end()) refuse("nothing before it is named ", printable(name));
  return found->second;
}

const Operand& firstTensorOf(const Node& node) {
  if (node.arguments.empty() || node.arguments.front().second.kind != Operand::Kind::Tensor) {
    refuse("its first argument is not a tensor");
  }
  return node.arguments.front().second;
}

Translator::Translator(const Program& program, const std::vector<StoredTensor>& tensors,
                       const std::set<size_t>& changing, const ImportRequest& options,
                       mlir::ModuleOp graph)
    : program_(program),
      graph_(graph),
      builder_(graph),
      known_(graph),
      context_{builder_, known_, options.training},
      symbols_(program, options),
      gradients_(graph, options.training.has_value()),
      memory_(gradients_),
      module_(tensors, changing, context_, memory_),
      doubles_(known_),
      names_(program.graph) {}

std::set<size_t> Translator::run(TorchImport& result) {
  Frame frame{program_.graph};
  for (auto [input, role] : llvm::zip(program_.graph.inputs, program_.inputs)) {
    const Value value = addInput(input, role, result);
    if (input.isNamed()) frame.values[input.text] = value;
  }
  const Values outputs = translateGraph(frame);
  addOutputs(outputs, result);
  writeOutputs(outputs);
  if (std::set<size_t> mistaken = module_.findMistaken(); !mistaken.empty()) return mistaken;
  module_.addState();
  ir::eraseUnusedOps(graph_);
  raiseLiveRefusals();
  if (llvm::none_of(result.outputs, [](const ImportedPort& port) {
        return port.kind == ImportedPort::Kind::Tensor;
      })) {
    refuse("the model returns no tensor that has elements");
  }
  module_.finish(graph_, result);
  makeNamesUnique(graph_, mainOps_);
  doubles_.mark(graph_);
  result.dims = symbols_.dims();
  return {};
}

void Translator::raiseLiveRefusals() {
  if (mustRefuse_ || llvm::any_of(standIns_, [](mlir::Value one) { return !one.use_empty(); })) {
    refusals_.raise();
  }
  for (const mlir::Value standIn : standIns_) standIn.getDefiningOp()->erase();
}

Values Translator::translateGraph(Frame& frame) {
  const auto noteRead = [&](const Operand& operand) { frame.read.insert(operand.text); };
  for (const Node& node : frame.graph.nodes) {
    for (const auto& [name, operand] : node.arguments) forEachNamed(operand, noteRead);
  }
  for (const Operand& output : frame.graph.outputs) forEachNamed(output, noteRead);

  for (const Node& node : frame.graph.nodes) {
    const Values values = translateNode(node, frame);
    for (auto [at, result] : llvm::enumerate(node.results)) {
      if (result.isNamed()) frame.values[result.text] = at < values.size() ? values[at] : Value();
    }
  }
  Values outputs;
  for (const Operand& output : frame.graph.outputs) outputs.push_back(valueOf(output, frame));
  return outputs;
}

Values Translator::translateNode(const Node& node, Frame& frame) {
  const Treatment treatment = treatmentOf(node);
  builder_.setScope(names_.next(node, treatment));
  // What follows from a refused op is no fault of its own.
  const bool followsFault = readsAny(node, frame, [](const Value& one) { return one.isLost(); });
  if (followsFault && treatment.kind == Kind::Assertion) return {};
  try {
    if (!followsFault) return dispatch(node, treatment, frame);
    if (treatment.kind == Kind::Missing) refuseMissing(node);
    mustRefuse_ |= treatment.kind == Kind::Region || treatment.isInPlace;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Refused) throw;
    llvm::StringRef reason = error.what();
    reason.consume_front(builder_.scope() + ": ");
    if (refusals_.empty() || !reason.contains(kStandIn)) refusals_.add(node, reason.str());
  }
  mustRefuse_ |= mayHaveEffects(node, treatment, frame);
  return standInFor(node, treatment, frame);
}

Values Translator::dispatch(const Node& node, const Treatment& treatment, Frame& frame) {
  switch (treatment.kind) {
    case Kind::Translation:
      return translateOp(node, treatment, frame);
    case Kind::View:
      return translateView(node, treatment, frame);
    case Kind::Region:
      return translateRegion(node, frame);
    case Kind::Arithmetic:
      return {calculate(node, frame)};
    case Kind::Query:
      return {query(node, frame)};
    case Kind::Assertion:
      checkAssertion(node, frame);
      return {};
    case Kind::Missing:
      break;
  }
  resultTypesOf(node, frame);
  refuseMissing(node);
}

Values Translator::standInFor(const Node& node, const Treatment& treatment, const Frame& frame) {
  Values values(node.results.size());
  try {
    for (auto [result, value] : llvm::zip(node.results, values)) {
      const std::optional<ResultType> type = recordedTypeOf(result, frame);
      if (!type) continue;
      Array array = Array::empty(builder_, type->type, type->shape);
      if (array.size() > 0) {
        array.value = standIns_.emplace_back(builder_.input(kStandIn, array.shape, array.type));
      }
      value.tensor = memory_.own(array, &frame.graph.typeOf(result.text));
    }
    // Aliases of a tensor would miss a write through a view that was refused.
    mustRefuse_ |= treatment.kind == Kind::View;
    if (!treatment.isInPlace) return values;
    Tensor* target = frame.valueOf(firstTensorOf(node).text).tensor;
    if (target == nullptr || values.empty() || values.front().isLost()) refuse("has no target");
    memory_.write(target, values.front().tensor->value, true);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Refused) throw;
    mustRefuse_ = true;
  }
  return values;
}

}  // namespace partita::torch_import
