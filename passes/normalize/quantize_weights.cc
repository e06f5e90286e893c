// Marks the frozen weights of products, so that loading rounds them. A weight's columns are the
// dimensions that its product sums over. This comes before planning, so no layout changes a value.

#include "llvm/ADT/MapVector.h"

#include "base/support/error.h"
#include "ir/analysis/weight_products.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/precision_notes.h"
#include "ir/dialect/types.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "passes/passes.h.inc"

namespace {

using Role = ir::WeightProduct::Role;

// Nothing unless the product sums over dimensions that follow each other, and leaves several rows.
std::optional<NarrowWeight> rowsFor(const ir::WeightProduct& product) {
  NarrowWeight narrow;
  const Shape shape = ir::shapeOf(product.weight->getResult(0));
  for (auto [size, isSummed] : llvm::zip(shape, product.isSummed)) {
    if (isSummed && size > 1 && narrow.inner > 1) return std::nullopt;
    if (isSummed) {
      narrow.columns *= size;
    } else if (narrow.columns > 1) {
      narrow.inner *= size;
    }
  }
  if (narrow.columns < 2 || elementCount(shape) <= narrow.columns) return std::nullopt;
  return narrow;
}

bool mayRound(ir::ParameterOp weight) {
  return weight.getRole() == WeightRole::Frozen && !weight->hasAttr(ir::kStaysWideAttr) &&
         !weight->hasAttr(ir::kKeepsF32Attr);
}

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    if (format == NarrowFormat::None) return markAllAnalysesPreserved();
    llvm::MapVector<ir::ParameterOp, NarrowWeight> chosen;
    for (const ir::WeightProduct& product : ir::findWeightProducts(graph)) {
      const std::optional<NarrowWeight> rows = rowsFor(product);
      if (!rows || product.role == Role::Router || !mayRound(product.weight)) continue;
      NarrowWeight& narrow = chosen.try_emplace(product.weight, *rows).first->second;
      // Of several ways to read a weight, the one along its file's rows wins.
      if (rows->inner < narrow.inner)
        std::tie(narrow.columns, narrow.inner) = std::pair(rows->columns, rows->inner);
      if (product.role == Role::Head) narrow.rounding = NarrowFormat::Int8;
    }
    if (chosen.empty()) {
      refuse("--quantize ", nameOf(format), ": no product reads a frozen weight; to train with ",
             "it, add an adapter (--lora-rank R) or --freeze some weights");
    }
    for (auto& [weight, narrow] : chosen) {
      if (narrow.rounding == NarrowFormat::None) narrow.rounding = format;
      if (std::optional<NarrowWeight> stored = ir::narrowOf(weight); stored && stored->file) {
        // Rounding again would only lose more, unless it saves bits.
        if (codeBits(stored->format()) <= codeBits(narrow.rounding)) continue;
        stored->rounding = narrow.rounding;
        narrow = std::move(*stored);
      }
      ir::setNarrow(weight, narrow);
    }
  }
};

}  // namespace
}  // namespace partita::passes
