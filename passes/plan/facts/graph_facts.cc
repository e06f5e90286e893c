#include "passes/plan/facts/graph_facts.h"

#include <map>

#include "base/checkpoints/narrow_weight.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"

namespace partita::passes {
namespace {

// Sums of a graph's bytes must stay far from overflowing.
constexpr double kMostBytes = 0x1p56;

int64_t bytesOf(mlir::Value value) { return byteWidth(ir::dtypeOf(value)); }

std::optional<PairFacts> pairsOf(const OpFacts& op, const ValueFacts& result) {
  if (auto routing = llvm::dyn_cast<ir::RoutingOp>(op.op)) {
    const auto [experts, tokens, slots] = ir::routingFactorsOf(routing);
    return PairFacts{experts, tokens, op.rule.sizeOf(slots)};
  }
  if (!result.routed) return std::nullopt;
  return PairFacts{ir::pick(op.rule.result, result.routed->experts),
                   ir::pick(op.rule.result, result.routed->tokens), result.routed->slots};
}

class Gatherer {
 public:
  explicit Gatherer(mlir::ModuleOp graph) : graph_(graph), classes_(graph), routed_(graph) {}

  GraphFacts gather(const std::optional<TrainingJob>& job) {
    facts_.batch = classes_.batch();
    facts_.rows = rowsToCut(graph_);
    for (int id = 0; id < classes_.count(); ++id) facts_.classes.push_back({classes_.sizeOf(id)});
    for (mlir::Operation& op : ir::bodyOf(graph_).without_terminator()) add(&op);
    for (ValueFacts& value : facts_.values) value.isSideTable = isSideTable(value);
    for (OpFacts& op : facts_.ops) op.kernel = kernelOf(op);
    findExpertLayers(facts_);
    if (job) addGradientFacts(graph_, *job, facts_);
    using Type = std::tuple<std::string, Shape, std::vector<ir::FactorKind>, double, KernelFacts,
                            GradientFacts, std::vector<bool>, std::optional<PairFacts>>;
    std::map<Type, int> types;
    for (OpFacts& op : facts_.ops) {
      const ir::FactorRule& rule = op.rule;
      // Microbatches change the sizes of the batch's factors alone.
      std::vector<bool> isOfBatch;
      isOfBatch.reserve(op.classes.size());
      for (int id : op.classes) isOfBatch.push_back(ir::has(facts_.batch, id));
      const Type type{op.kind + rule.toString(),
                      rule.sizes,
                      rule.kinds,
                      rule.productShare,
                      op.kernel,
                      op.gradient,
                      isOfBatch,
                      op.pairs};
      op.type = types.try_emplace(type, types.size()).first->second;
    }
    return std::move(facts_);
  }

 private:
  int indexOf(mlir::Value value) const { return indices_.lookup_or(value, kMadeInPlace); }

  void add(mlir::Operation* op) {
    if (llvm::isa<ir::InputOp>(op)) {
      addValue(op, ValueFacts::Kind::Input).dependsOnInputs = true;
    } else if (auto parameter = llvm::dyn_cast<ir::ParameterOp>(op)) {
      ValueFacts& value = addValue(op, ValueFacts::Kind::Parameter);
      value.dependsOnParameters = true;
      if (const std::optional<NarrowWeight> narrow = ir::heldNarrowOf(parameter)) {
        value.narrowBytes = static_cast<double>(wholeRowsOf(*narrow).rowBytes()) /
                            static_cast<double>(narrow->columns);
      }
    } else if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) {
      const int value = indexOf(output.getValue());
      facts_.outputs.emplace_back(output, value);
      if (value != kMadeInPlace) facts_.values[value].isOutput = true;
    } else if (auto factorOp = llvm::dyn_cast<ir::FactorOp>(op)) {
      addOp(factorOp);
      // A lookup has a slot in which to report a bad index.
      if (llvm::isa<ir::GatherOp>(op)) facts_.constantBytes += kBufferAlignment;
    } else if (auto constant = llvm::dyn_cast<ir::ConstantOp>(op)) {
      if (ir::splatOf(constant)) return;
      facts_.constantBytes +=
          roundUp(elementCount(ir::shapeOf(constant)) * bytesOf(constant), kBufferAlignment);
    } else if (!llvm::isa<ir::IotaOp>(op)) {
      refuse("the graph holds a ", ir::kindOf(op), " op; only a one-device graph can be planned");
    }
  }

  ValueFacts& addValue(mlir::Operation* op, ValueFacts::Kind kind) {
    const mlir::Value value = op->getResult(0);
    const Shape shape = ir::shapeOf(value);
    auto bytes = static_cast<double>(bytesOf(value));
    for (int64_t size : shape) bytes *= static_cast<double>(size);
    const ir::RoutedValue* routed = routed_.of(value);
    // One that is spread out takes its whole size, but only for a moment.
    totalBytes_ += routed == nullptr || bytes > kMostBytes
                       ? bytes
                       : static_cast<double>(routed->mostElementsAt(shape) * bytesOf(value));
    if (totalBytes_ > kMostBytes) {
      refuse(printable(ir::nameOf(op)), ": with its shape ", toString(shape),
             " the model is too large to plan; use smaller dimensions");
    }
    indices_[value] = static_cast<int>(facts_.values.size());
    ValueFacts& added = facts_.values.emplace_back(
        ValueFacts{op, kind, ir::nameOf(op), shape, bytesOf(value), classes_.ofValue(value)});
    if (routed != nullptr) added.routed = *routed;
    return added;
  }

  void addOp(ir::FactorOp factorOp) {
    mlir::Operation* op = factorOp;
    const int index = static_cast<int>(facts_.ops.size());
    OpFacts& added =
        facts_.ops.emplace_back(OpFacts{op, ir::nameOf(op), ir::kindOf(op), factorOp.factorRule(),
                                        ir::declaredDimsOf(op), classes_.ofFactors(op)});
    added.block = static_cast<int>(ir::blockOf(op).value_or(kNoBlock));
    added.normalized = added.rule.ofKind(ir::FactorKind::Normalized);
    if (llvm::isa<ir::ArgMaxOp>(op)) {
      // Its last statistic is its result, which is resharded like any other partial value.
      added.rule.mark(added.normalized, ir::FactorKind::Reduced);
      --added.rule.statistics;
    }
    added.result = static_cast<int>(facts_.values.size());
    ValueFacts& result = addValue(op, ValueFacts::Kind::Result);
    result.producer = index;
    added.pairs = pairsOf(added, result);
    for (mlir::Value operand : op->getOperands()) {
      const int position = static_cast<int>(added.operands.size());
      added.operands.push_back(indexOf(operand));
      if (added.operands.back() == kMadeInPlace) continue;
      ValueFacts& value = facts_.values[added.operands.back()];
      result.dependsOnInputs |= value.dependsOnInputs;
      result.dependsOnParameters |= value.dependsOnParameters;
      if (!added.repeats(position)) value.uses.push_back({index, position});
      const ValueFacts* parameter = parameterBehind(value);
      if (parameter && !llvm::is_contained(added.parameters, parameter->name)) {
        added.parameters.push_back(parameter->name);
      }
    }
    for (int factor : added.rule.ofKind(ir::FactorKind::Whole)) {
      ClassFacts& whole = facts_.classes[added.classes[factor]];
      whole.isEverWhole = true;
      whole.isCut |= llvm::isa<ir::SliceOp, ir::ConcatOp>(op);
    }
  }

  const ValueFacts* parameterBehind(const ValueFacts& value) const {
    const ValueFacts* source = &value;
    while (source->kind == ValueFacts::Kind::Result) {
      const OpFacts& op = facts_.ops[source->producer];
      const bool keepsValues = op.kind == "copy" || op.kind == "cast" || op.kind == "reshape";
      if (!keepsValues || op.operands.front() == kMadeInPlace) return nullptr;
      source = &facts_.values[op.operands.front()];
    }
    return source->kind == ValueFacts::Kind::Parameter ? source : nullptr;
  }

  bool isSideTable(const ValueFacts& value) const {
    if (value.uses.size() < 2 || value.dependsOnParameters) return false;
    const auto looksUp = [&](const Use& use) {
      mlir::Operation* reader = facts_.ops[use.op].op;
      return llvm::isa<ir::ElementwiseOp>(reader) ||
             (llvm::isa<ir::AttentionOp>(reader) && use.operand >= ir::AttentionOp::kMask) ||
             (llvm::isa<ir::PagedAttentionOp>(reader) && use.operand >= ir::kSequences);
    };
    // A table of rotations is small beside the queries, though the keys may have a single head.
    const auto isFarLarger = [&](const Use& use) {
      const ValueFacts& result = facts_.values[facts_.ops[use.op].result];
      return elementCount(value.shape) <= elementCount(result.shape) / 4;
    };
    return !value.dependsOnInputs ||
           (llvm::all_of(value.uses, looksUp) &&
            2 * llvm::count_if(value.uses, isFarLarger) >= std::ssize(value.uses));
  }

  KernelFacts kernelOf(const OpFacts& op) const {
    const ValueFacts& result = facts_.values[op.result];
    const DType type = ir::dtypeOf(op.op->getOperand(0));
    KernelFacts kernel{.kind = llvm::cast<ir::FactorOp>(op.op).kernelKind(),
                       .isHalf = isNarrowFloat(type)};
    kernel.mayPadRows = kernel.kind == ir::KernelKind::Product && result.uses.empty();
    kernel.statisticBytes.assign(op.rule.statistics, isFloat(type) ? 4 : byteWidth(type));
    if (kernel.kind != ir::KernelKind::Product && !op.isGroupedDot()) return kernel;
    for (const int operand : op.operands) {
      const ValueFacts* weight =
          operand == kMadeInPlace ? nullptr : parameterBehind(facts_.values[operand]);
      if (weight != nullptr) kernel.narrowBytes = std::max(kernel.narrowBytes, weight->narrowBytes);
    }
    return kernel;
  }

  mlir::ModuleOp graph_;
  const ir::DimensionClasses classes_;
  const ir::RoutedValues routed_;
  llvm::DenseMap<mlir::Value, int> indices_;
  double totalBytes_ = 0;
  GraphFacts facts_;
};

}  // namespace

bool OpFacts::repeats(size_t operand) const {
  return llvm::any_of(llvm::seq(operand), [&](size_t earlier) {
    return operands[earlier] == operands[operand] &&
           rule.operands[earlier] == rule.operands[operand];
  });
}

int64_t GraphFacts::sizeOf(const std::vector<int>& someClasses) const {
  int64_t size = 1;
  for (int id : someClasses) size *= classes[id].size;
  return size;
}

std::vector<PlannedOp> keysOf(const GraphFacts& graph) {
  std::vector<PlannedOp> keys;
  keys.reserve(graph.ops.size());
  for (const OpFacts& op : graph.ops)
    keys.push_back({.name = op.name, .kind = op.kind, .parameters = op.parameters});
  return keys;
}

GraphFacts gatherFacts(mlir::ModuleOp graph, const std::optional<TrainingJob>& job) {
  return Gatherer(graph).gather(job);
}

}  // namespace partita::passes
