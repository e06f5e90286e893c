#include "backend/graph/narrow_rows.h"

#include <numeric>

#include "base/checkpoints/narrow_weight.h"
#include "base/tensors/rounding.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

// A slice's columns are runs of the whole row: one for each index of the dimensions outside `dim`.
struct Runs {
  Dim dim;  // The innermost that is split.
  int64_t inner = 1;
  bool areSeveral = false;

  explicit Runs(const Dims& columns) {
    for (const Dim& each : llvm::reverse(columns)) {
      if (dim.parts > 1) {
        areSeveral |= each.size > 1;
      } else if (each.parts > 1) {
        dim = each;
      } else {
        inner *= each.size;
      }
    }
  }

  Range of(int64_t part) const {
    const Range slice = sliceOf(dim.size, dim.parts, part);
    return {slice.begin * inner, slice.end * inner};
  }

  // The largest divisor of `group` at which every run begins.
  int64_t alignmentWithin(int64_t group) const {
    if (areSeveral) group = std::gcd(group, dim.size * inner);
    for (int64_t part = 1; part < dim.parts; ++part) group = std::gcd(group, of(part).begin);
    return group;
  }
};

NarrowRows heldRowsOf(const NarrowRows& whole, const Dims& columns) {
  const NarrowRows own = narrowRowsOf(whole.format, countOf(columns).largest());
  if (whole.groups() == 1) return own;
  const Runs runs(columns);
  const int64_t aligned = runs.alignmentWithin(whole.group);
  if (aligned % kNarrowGroup == 0 || runs.areSeveral)
    return {whole.format, own.columns, std::min(aligned, own.columns)};
  int64_t widest = 0;
  for (int64_t part = 0; part < runs.dim.parts; ++part)
    widest = std::max(widest, runs.of(part).begin % whole.group + runs.of(part).size());
  const int64_t padded = roundUp(widest, kNarrowGroup);
  return {whole.format, padded, std::min(whole.group, padded)};
}

}  // namespace

void readNarrowRows(ir::ParameterOp op, Node& weight) {
  const std::optional<NarrowWeight> narrow = ir::heldNarrowOf(op);
  if (!narrow) return;
  const Range columns = *columnFactorsOf(*narrow, ir::shapeOf(op));
  weight.indexed = ir::firstFactors(columns.size(), static_cast<int>(columns.begin));
  weight.narrow = heldRowsOf(wholeRowsOf(*narrow), ir::pick(weight.dims, weight.indexed));
}

std::optional<Size> beginWithinGroup(const Dims& columns, const NarrowRows& rows) {
  const Runs runs(columns);
  if (rows.groups() == 1 || runs.alignmentWithin(rows.group) == rows.group) return std::nullopt;
  return runs.dim.begin() * runs.inner;
}

}  // namespace partita::backend
