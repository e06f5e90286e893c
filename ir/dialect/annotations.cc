#include "ir/dialect/annotations.h"

#include "llvm/ADT/StringExtras.h"

#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

llvm::StringRef textOf(mlir::Operation* op, llvm::StringRef attribute) {
  const auto text = op->getAttrOfType<mlir::StringAttr>(attribute);
  return text ? text.getValue() : "";
}

void setText(mlir::Operation* op, llvm::StringRef attribute, llvm::StringRef text) {
  op->setAttr(attribute, mlir::StringAttr::get(op->getContext(), text));
}

}  // namespace

std::string nameOf(mlir::Operation* op) {
  return textOf(op, llvm::isa<DeclaredOp>(op) ? "label" : kNameAttr).str();
}

void setName(mlir::Operation* op, llvm::StringRef name) { setText(op, kNameAttr, name); }

std::string kindOf(mlir::Operation* op) {
  if (auto map = llvm::dyn_cast<ElementwiseOp>(op)) return stringifyEnum(map.getFunction()).str();
  if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
    return "reduce_" + stringifyEnum(reduce.getCombiner()).str();
  }
  if (auto norm = llvm::dyn_cast<NormOp>(op)) return norm.getCentered() ? "layer_norm" : "rms_norm";
  return op->getName().stripDialect().str();
}

FactorMap factorMapOf(mlir::Operation* op) { return *FactorMap::parse(textOf(op, "factors")); }

void setFactorMap(mlir::Operation* op, const FactorMap& map) {
  setText(op, "factors", map.toString());
}

Factors axesOf(mlir::Operation* op) { return sorted(*parseLetters(textOf(op, "axes"))); }

std::vector<Term> termsOf(mlir::Operation* op) {
  std::vector<Term> terms;
  terms.reserve(op->getNumOperands());
  for (Factors& factors : factorMapOf(op).operands) {
    terms.push_back({op->getOperand(terms.size()), std::move(factors)});
  }
  return terms;
}

FactorRule plainRule(mlir::Operation* op) {
  FactorRule rule{factorMapOf(op)};
  rule.sizes.reserve(rule.result.size());
  const auto measure = [&](mlir::Value value, const Factors& factors) {
    for (auto [factor, size] : llvm::zip(factors, shapeOf(value))) {
      rule.sizes.resize(std::max<size_t>(rule.sizes.size(), factor + 1), 1);
      rule.sizes[factor] = size;
    }
  };
  measure(op->getResult(0), rule.result);
  for (auto [value, factors] : llvm::zip(op->getOperands(), rule.operands)) measure(value, factors);
  rule.kinds.assign(rule.sizes.size(), FactorKind::PassThrough);
  return rule;
}

std::optional<DeclaredDims> parseDeclaredDims(llvm::StringRef text) {
  DeclaredDims operands;
  for (llvm::StringRef operand : llvm::split(text, ',')) {
    std::vector<Factors>& dims = operands.emplace_back();
    while (!operand.empty()) {
      const bool isGroup = operand.consume_front("(");
      const size_t length = isGroup ? operand.find(')') : 1;
      const std::optional<Factors> factors = parseLetters(operand.take_front(length));
      if (length == llvm::StringRef::npos || !factors) return std::nullopt;
      dims.push_back(*factors);
      operand = operand.drop_front(length + (isGroup ? 1 : 0));
    }
  }
  return operands;
}

DeclaredDims declaredDimsOf(mlir::Operation* op) {
  if (op->hasAttr(kDeclaredAttr)) return *parseDeclaredDims(textOf(op, kDeclaredAttr));
  DeclaredDims declared;
  for (const Factors& operand : factorMapOf(op).operands) {
    std::vector<Factors>& dims = declared.emplace_back();
    for (int factor : operand) dims.push_back({factor});
  }
  return declared;
}

void setDeclaredDims(mlir::Operation* op, const DeclaredDims& dims) {
  std::vector<std::string> operands;
  for (const std::vector<Factors>& operand : dims) {
    std::string& text = operands.emplace_back();
    for (const Factors& dim : operand) {
      text += dim.size() == 1 ? toLetters(dim) : "(" + toLetters(dim) + ")";
    }
  }
  setText(op, kDeclaredAttr, llvm::join(operands, ","));
}

std::optional<Strategy> strategyOf(mlir::Operation* op) {
  const auto strategy = op->getAttrOfType<LayoutAttr>(kStrategyAttr);
  return strategy ? std::optional(toLayout(strategy).dims) : std::nullopt;
}

void setStrategy(mlir::Operation* op, const Strategy& strategy) {
  op->setAttr(kStrategyAttr, toAttribute(op->getContext(), plainRule(op).sizes, {strategy}));
}

std::optional<Layout> heldLayoutOf(mlir::Operation* op) {
  const auto held = op->getAttrOfType<LayoutAttr>(kHeldAttr);
  return held ? std::optional(toLayout(held)) : std::nullopt;
}

void setHeldLayout(mlir::Operation* op, const Layout& layout) {
  const mlir::Value value = llvm::isa<OutputOp>(op) ? op->getOperand(0) : op->getResult(0);
  op->setAttr(kHeldAttr, toAttribute(op->getContext(), shapeOf(value), layout));
}

std::optional<Layout> optimizerLayoutOf(mlir::Operation* op) {
  const auto layout = op->getAttrOfType<LayoutAttr>(kOptimizerAttr);
  return layout ? std::optional(toLayout(layout)) : heldLayoutOf(op);
}

void setOptimizerLayout(mlir::Operation* op, const Layout& layout) {
  op->setAttr(kOptimizerAttr, toAttribute(op->getContext(), shapeOf(op->getResult(0)), layout));
}

void detach(mlir::Operation* op) {
  op->setAttr(kDetachedAttr, mlir::UnitAttr::get(op->getContext()));
}

std::optional<int64_t> blockOf(mlir::Operation* op) {
  const auto block = op->getAttrOfType<mlir::IntegerAttr>(kBlockAttr);
  return block ? std::optional(block.getValue().getSExtValue()) : std::nullopt;
}

void setBlock(mlir::Operation* op, int64_t block) {
  op->setAttr(kBlockAttr, mlir::Builder(op->getContext()).getI64IntegerAttr(block));
}

std::optional<int64_t> chunkOf(mlir::Operation* op) {
  const auto chunk = op->getAttrOfType<mlir::IntegerAttr>(kChunkAttr);
  return chunk ? std::optional(chunk.getInt()) : std::nullopt;
}

void setChunk(mlir::Operation* op, int64_t chunk) {
  op->setAttr(kChunkAttr, mlir::Builder(op->getContext()).getI64IntegerAttr(chunk));
}

std::optional<int64_t> lossChunkOf(mlir::Operation* op) {
  const auto chunk = op->getAttrOfType<mlir::IntegerAttr>(kLossChunkAttr);
  return chunk ? std::optional(chunk.getInt()) : std::nullopt;
}

void setLossChunk(mlir::Operation* op, int64_t chunk) {
  op->setAttr(kLossChunkAttr, mlir::Builder(op->getContext()).getI64IntegerAttr(chunk));
}

Pipeline pipelineOf(mlir::ModuleOp graph) {
  const auto counts = graph->getAttrOfType<mlir::DenseI64ArrayAttr>(kPipelineAttr);
  if (!counts || counts.size() != 3) return {};
  return {counts[0], counts[1], counts[2],
          graph->hasAttr(kZeroBubbleAttr) ? ScheduleKind::ZeroBubble
                                          : ScheduleKind::OneForwardOneBackward};
}

void setPipeline(mlir::ModuleOp graph, const Pipeline& pipeline) {
  graph->setAttr(kPipelineAttr, mlir::DenseI64ArrayAttr::get(
                                    graph.getContext(), {pipeline.stages, pipeline.virtualStages,
                                                         pipeline.microbatches}));
  graph->removeAttr(kZeroBubbleAttr);
  if (pipeline.splitsBackward()) {
    graph->setAttr(kZeroBubbleAttr, mlir::UnitAttr::get(graph.getContext()));
  }
}

void inheritOrigin(mlir::Operation* op, mlir::Operation* origin) {
  setName(op, nameOf(origin));
  if (const std::optional<int64_t> block = blockOf(origin)) setBlock(op, *block);
  if (const std::optional<int64_t> chunk = chunkOf(origin)) setChunk(op, *chunk);
  if (const std::optional<int64_t> chunk = lossChunkOf(origin)) setLossChunk(op, *chunk);
}

std::vector<std::string> pinsOf(mlir::ModuleOp graph) {
  std::vector<std::string> pins;
  if (const auto listed = graph->getAttrOfType<mlir::ArrayAttr>(kPinsAttr)) {
    for (mlir::Attribute pin : listed) {
      const auto text = llvm::dyn_cast<mlir::StringAttr>(pin);
      pins.push_back(text ? text.str() : "");
    }
  }
  return pins;
}

void addPin(mlir::ModuleOp graph, llvm::StringRef pin) {
  const std::vector<std::string> pins = pinsOf(graph);
  llvm::SmallVector<llvm::StringRef> all(pins.begin(), pins.end());
  all.push_back(pin);
  graph->setAttr(kPinsAttr, mlir::Builder(graph).getStrArrayAttr(all));
}

Mesh meshOf(mlir::Operation* op) {
  // The nearest module, since MLIR's parser verifies a graph inside another one.
  while (!llvm::isa<mlir::ModuleOp>(op) && op->getParentOp() != nullptr) op = op->getParentOp();
  const auto sizes = op->getAttrOfType<mlir::DenseI64ArrayAttr>(kMeshAttr);
  return sizes ? Mesh{sizes.asArrayRef().vec()} : Mesh{};
}

void setMesh(mlir::ModuleOp graph, const Mesh& mesh) {
  graph->setAttr(kMeshAttr, mlir::DenseI64ArrayAttr::get(graph.getContext(), mesh.sizes));
}

}  // namespace partita::ir
