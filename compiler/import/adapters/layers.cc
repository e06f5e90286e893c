#include "compiler/import/adapters/layers.h"

#include <set>

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::adapters {
namespace {

using Kind = Layer::Kind;

// One reader, and which of the weight's last two dimensions it sums or looks up along.
struct Reading {
  Reader reader;
  Kind kind;
  bool takesRows;
};

std::optional<Kind> kindOfReader(mlir::OpOperand& use) {
  mlir::Operation* op = use.getOwner();
  const unsigned index = use.getOperandNumber();
  if (llvm::isa<ir::DotOp>(op)) return Kind::Linear;
  if (llvm::isa<ir::GatherOp>(op) && index == ir::GatherOp::kTable) return Kind::Embedding;
  if (llvm::isa<ir::GroupedDotOp>(op) && index == ir::GroupedDotOp::kRhs) return Kind::Experts;
  return std::nullopt;
}

class Tracer {
 public:
  // Only Partita's own families are known to reshape and slice the weights of linear layers.
  Tracer(int columns, bool followsRegrouping)
      : columns_(columns), followsRegrouping_(followsRegrouping) {}

  std::vector<Reading> readings;

  // `origins` are the parameter's dimensions that those of the used value come from. False if the
  // weight meets an op that a layer does not have.
  bool follow(mlir::OpOperand& use, const ir::Factors& origins,
              std::vector<mlir::Operation*> views) {
    if (const std::optional<Kind> kind = kindOfReader(use)) {
      return add({&use, std::move(views)}, *kind, origins);
    }
    mlir::Operation* view = use.getOwner();
    const std::optional<ir::Factors> sources = sourceDimensionsOf(view);
    if (!sources || (!followsRegrouping_ && !llvm::isa<ir::ElementwiseOp>(view))) return false;
    views.push_back(view);
    return llvm::all_of(view->getUses(), [&](mlir::OpOperand& next) {
      return follow(next, ir::pick(origins, *sources), views);
    });
  }

 private:
  bool add(Reader reader, Kind kind, const ir::Factors& origins) {
    mlir::Operation* op = reader.operand->getOwner();
    const ir::FactorMap map = ir::factorMapOf(op);
    const ir::Factors kept =
        kind == Kind::Experts ? ir::joined(map.result, ir::axesOf(op)) : map.result;
    std::set<bool> areRows;
    for (auto [factor, origin] :
         llvm::zip(map.operands[reader.operand->getOperandNumber()], origins)) {
      if (!ir::has(kept, factor)) areRows.insert(origin != columns_);
    }
    if (areRows.size() != 1) return false;
    readings.push_back({std::move(reader), kind, *areRows.begin()});
    return true;
  }

  int columns_;
  bool followsRegrouping_;
};

std::optional<Layer> layerOf(const Holder& holder, const ModelNames& names) {
  ir::ParameterOp parameter = holder.parameter;
  const Shape shape = ir::shapeOf(parameter);
  if (holder.isAmbiguous || shape.size() < 2 || !isFloat(parameter.getFileType()) ||
      moduleOf(holder.name).empty()) {
    return std::nullopt;
  }
  Tracer tracer(static_cast<int>(shape.size()) - 1, names.isHuggingFace());
  for (mlir::OpOperand* use : holder.uses) {
    if (!tracer.follow(*use, ir::firstFactors(shape.size()), {})) return std::nullopt;
  }
  const std::vector<Reading>& readings = tracer.readings;
  if (readings.empty() ||
      !llvm::all_equal(llvm::map_range(readings, std::mem_fn(&Reading::kind)))) {
    return std::nullopt;
  }
  const Kind kind = readings.front().kind;
  const bool isMatrix = shape.size() == 2 && holder.name.ends_with(".weight");
  if (kind == Kind::Experts ? shape.size() == 2 : !isMatrix) return std::nullopt;
  // Latent attention reads its [out, in] both ways when it generates.
  const bool isTransposed = llvm::all_of(readings, std::mem_fn(&Reading::takesRows));
  const bool isReadBothWays =
      !isTransposed && llvm::any_of(readings, std::mem_fn(&Reading::takesRows));
  if (isReadBothWays && !names.isHuggingFace()) return std::nullopt;

  const int64_t experts = kind == Kind::Experts ? shape.front() : 1, columns = shape.back();
  const int64_t rows = elementCount(shape) / experts / columns;
  Layer layer{.holder = &holder,
              .kind = kind,
              .experts = experts,
              .in = isTransposed ? rows : columns,
              .out = isTransposed ? columns : rows,
              .isTransposed = isTransposed};
  for (const Reading& reading : readings) layer.readers.push_back(reading.reader);
  return layer;
}

}  // namespace

Shape Layer::shape() const {
  Shape shape = isTransposed ? Shape{in, out} : Shape{out, in};
  if (kind == Kind::Experts) shape.insert(shape.begin(), experts);
  return shape;
}

std::optional<ir::Factors> dimensionsSplitFrom(const Shape& from, const Shape& to) {
  ir::Factors sources;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    const auto takesOne = [&] {
      return to[sources.size()] == 1 && (dim + 1 == from.size() || from[dim + 1] != 1);
    };
    int64_t size = 0;
    while (sources.size() < to.size() && (size < from[dim] || takesOne())) {
      size = std::max<int64_t>(size, 1) * to[sources.size()];
      sources.push_back(static_cast<int>(dim));
    }
    if (size != from[dim]) return std::nullopt;
  }
  return sources;
}

std::optional<ir::Factors> sourceDimensionsOf(mlir::Operation* view) {
  if (view->getNumOperands() != 1 || view->getNumResults() != 1 ||
      view->hasAttr(ir::kDetachedAttr)) {
    return std::nullopt;
  }
  const Shape from = ir::shapeOf(view->getOperand(0)), to = ir::shapeOf(view->getResult(0));
  if (llvm::isa<ir::ReshapeOp>(view)) return dimensionsSplitFrom(from, to);
  if (from.size() != to.size()) return std::nullopt;
  if (llvm::isa<ir::SliceOp>(view)) return ir::firstFactors(to.size());
  auto copy = llvm::dyn_cast<ir::ElementwiseOp>(view);
  if (!copy || !isFloat(ir::dtypeOf(view->getResult(0))) ||
      (copy.getFunction() != ir::Function::Copy && copy.getFunction() != ir::Function::Cast)) {
    return std::nullopt;
  }
  const ir::FactorMap map = ir::factorMapOf(view);
  if (!map.onlyInResult().empty()) return std::nullopt;
  ir::Factors sources;
  for (const int factor : map.result) {
    sources.push_back(
        static_cast<int>(llvm::find(map.operands[0], factor) - map.operands[0].begin()));
  }
  return sources;
}

std::vector<Layer> findLayers(const std::vector<Holder>& holders, const ModelNames& names) {
  std::set<std::string> all;
  for (const Holder& holder : holders) all.insert(holder.name);
  // nn.MultiheadAttention reads this module's weight without calling it, so PEFT's adapter on it
  // would do nothing.
  const auto isNeverCalled = [&](const Holder& holder) {
    llvm::StringRef parent = holder.name;
    return parent.consume_back("out_proj.weight") &&
           (all.contains(parent.str() + "in_proj_weight") ||
            all.contains(parent.str() + "q_proj_weight"));
  };
  std::vector<Layer> layers;
  for (const Holder& holder : holders) {
    std::optional<Layer> layer = layerOf(holder, names);
    if (layer && !isNeverCalled(holder)) layers.push_back(std::move(*layer));
  }
  return layers;
}

}  // namespace partita::adapters
