// Reductions, and the ops that scan or normalise along a dimension.

#include <cmath>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/arrays/scan.h"
#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

// An operand with the dimensions to reduce. Whether they are kept shows in the recorded shape.
struct Rows {
  Array x;
  Dims dims;
};

// Where `dim` is absent or empty, all are reduced.
Rows rowsOf(Call& call, DType type) {
  call.ignore({"keepdim"});
  const Array x = withADimension(call.operand("self", type));
  const Dims dims = x.dims(call.integers("dim"));
  return {x, dims.empty() ? x.dimsFrom(0) : dims};
}

Rows rowsOf(Call& call) { return rowsOf(call, call.tensor("self").type); }

Array asRecorded(Call& call, const Array& result) { return reshape(result, call.shape()); }

Array combined(Call& call, Combiner combiner, const Rows& rows) {
  if (rows.x.type == DType::Bool && combiner == Combiner::Sum) combiner = Combiner::Max;
  if (rows.x.type == DType::Bool && combiner == Combiner::Product) combiner = Combiner::Min;
  return asRecorded(call, call.main(reduce(combiner, rows.x, rows.dims)));
}

template <Combiner combiner>
Array reduction(Call& call) {
  return combined(call, combiner, rowsOf(call, call.type()));
}

Array mean(Call& call) {
  const Rows rows = rowsOf(call, call.type());
  return combined(call, Combiner::Sum, rows) / sizeAlong(rows.x, rows.dims);
}

template <bool isMean>
Array sumOfNumbers(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  if (!isFloat(x.type)) return reduction<Combiner::Sum>(call);
  const Array isNan = apply(Function::IsNan, {x});
  const Array sum = combined(call, Combiner::Sum, {replaced(x, isNan, 0), dims});
  return isMean ? sum / asRecorded(call, sumOver(cast(~isNan, DType::F32), dims)) : sum;
}

Array countNonzero(Call& call) {
  const auto [x, dims] = rowsOf(call, DType::Bool);
  return combined(call, Combiner::Sum, {cast(x, DType::I64), dims});
}

// For these an empty list of dimensions means none.
template <Combiner combiner>
Array truth(Call& call) {
  Rows rows = rowsOf(call, DType::Bool);
  if (call.has("dim") && call.integers("dim").empty()) rows.dims.clear();
  return combined(call, combiner, rows);
}

template <Combiner combiner>
Array indexOfExtreme(Call& call) {
  auto [x, dims] = rowsOf(call);
  if (elementCount(call.shape()) == 0) {
    return Array::empty(call.builder(), DType::I64, call.shape());
  }
  if (dims.size() > 1) x = reshape(x, {x.size()});
  const mlir::Value index =
      call.builder().argmax(x.held(), dims.front(), combiner == Combiner::Min, /*last=*/false);
  return asRecorded(call, call.main(x.with(index, DType::I64)));
}

// The first of equal elements gets the gradient.
template <Combiner combiner>
Array extremeWithIndex(Call& call) {
  if (call.wants(1)) call.give(1, indexOfExtreme<combiner>(call));
  const auto [x, dims] = rowsOf(call);
  return asRecorded(call, call.main(withUnsharedTies(reduce(combiner, x, dims))));
}

Array bothExtremes(Call& call) {
  call.give(1, reduction<Combiner::Max>(call));
  return reduction<Combiner::Min>(call);
}

// Gives the mean too, to the ops that return it.
Array variance(Call& call) {
  const auto [x, dims] = rowsOf(call);
  const double correction = call.real("correction", call.flag("unbiased", true) ? 1 : 0);
  const Array average = meanOver(x, dims);
  call.give(1, asRecorded(call, average));
  const Array deviation = x - unsqueeze(average, dims);
  const double freedom = std::max(static_cast<double>(sizeAlong(x, dims)) - correction, 0.0);
  return combined(call, Combiner::Sum, {deviation * deviation, dims}) / freedom;
}

Array deviation(Call& call) { return rootOfSquares(variance(call), call.training().has_value()); }

Array norm(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  const double order = call.real(call.has("p") ? "p" : "ord", 2);
  return asRecorded(call, vectorNorm(x, dims, order, call.training().has_value()));
}

// Equal bounds stand for those of the elements. The last bin holds its upper edge.
Array histogram(Call& call) {
  const Array given = withoutGradient(realOperand(call));
  const Array x = reshape(given, {given.size()});
  const int64_t bins = call.integer("bins", 100);
  Array low = x.scalar(call.real("min", 0));
  Array high = x.scalar(call.real("max", 0));
  if (call.real("min", 0) == call.real("max", 0)) {
    low = reduce(Combiner::Min, x, {0});
    high = reduce(Combiner::Max, x, {0});
    const Array margin = cast(equal(low, high), x.type);
    low = low - margin;
    high = high + margin;
  }
  const Array isInside = (low <= x) & (x <= high);
  const Array scaled = (x - low) * bins;
  const Array bin = atMost(cast(scaled / (high - low), DType::I64), bins - 1);
  const Array isInBin = equal(replaced(bin, ~isInside, -1), positions(call.builder(), bins, 1));
  return sumOver(cast(isInBin, DType::I64), {1});
}

Array logSumExp(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  const auto [powers, shift] = shiftedPowers(x, dims);
  return asRecorded(call, apply(Function::Log, {call.main(sumOver(powers, dims))}) + shift);
}

template <bool isLog>
Array softmaxCall(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  call.ignore({"half_to_float"});
  return asRecorded(call, call.main(softmax(x, dims, isLog)));
}

Array safeSoftmax(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  return asRecorded(call, softmaxOfVisible(x, dims.at(0)));
}

Array runningSum(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type() == DType::Bool ? DType::I64 : call.type());
  if (x.isEmpty()) return x;
  return asRecorded(call, call.main(x.with(call.builder().cumsum(x.value, dims.at(0)))));
}

template <Array (*join)(const Array&, const Array&)>
Array running(Call& call) {
  const auto [x, dims] = rowsOf(call, call.type());
  return asRecorded(call, scan(x, dims.at(0), join));
}

// The last of equal elements wins, and NaN beats every number.
template <bool isLargest>
Array runningExtreme(Call& call) {
  const auto [x, dims] = rowsOf(call);
  const int64_t dim = dims.at(0);
  const Array places = positions(call.builder(), x.shape[dim], x.rank() - dim - 1);
  const auto join = [](const Arrays& earlier, const Arrays& later) {
    Array wins = isLargest ? earlier[0] <= later[0] : later[0] <= earlier[0];
    if (isFloat(later[0].type)) wins = wins | apply(Function::IsNan, {later[0]});
    return Arrays{where(wins, later[0], earlier[0]), where(wins, later[1], earlier[1])};
  };
  const Arrays best = scanTogether({x, broadcast(places, x.shape)}, dim, join);
  call.give(1, asRecorded(call, best[1]));
  return asRecorded(call, best[0]);
}

Array differences(Call& call) {
  Arrays parts;
  for (const char* name : {"prepend", "self", "append"}) {
    if (call.has(name)) parts.push_back(call.operand(name, call.type()));
  }
  const int64_t order = call.integer("n", 1);
  const int64_t dim = call.tensor("self").dim(call.integer("dim", -1));
  if (order == 0) return call.tensor("self");
  Array x = concatenate(parts, dim);
  for (int64_t round = 0; round < order && x.shape[dim] > 0; ++round) {
    const int64_t count = x.shape[dim] - 1;
    x = apply(x.type == DType::Bool ? Function::Xor : Function::Sub,
              {slice(x, dim, 1, count), slice(x, dim, 0, count)});
  }
  return x;
}

}  // namespace

Translations reducingOps() {
  using enum Combiner;
  // clang-format off
  return {
      {"sum", reduction<Sum>}, {"mean", mean}, {"prod", reduction<Product>},
      {"nansum", sumOfNumbers<false>}, {"nanmean", sumOfNumbers<true>},
      {"count_nonzero", countNonzero}, {"any", truth<Max>}, {"all", truth<Min>},
      {"amax", reduction<Max>}, {"max", reduction<Max>}, {"max.dim", extremeWithIndex<Max>},
      {"amin", reduction<Min>}, {"min", reduction<Min>}, {"min.dim", extremeWithIndex<Min>},
      {"aminmax", bothExtremes}, {"argmax", indexOfExtreme<Max>}, {"argmin", indexOfExtreme<Min>},
      {"var", variance}, {"var_mean", variance}, {"std", deviation}, {"std_mean", deviation},
      {"linalg_vector_norm", norm}, {"norm", norm}, {"frobenius_norm", norm},
      {"histc", histogram}, {"logsumexp", logSumExp}, {"special_logsumexp", logSumExp},

      {"softmax", softmaxCall<false>}, {"_softmax", softmaxCall<false>},
      {"special_softmax", softmaxCall<false>}, {"_safe_softmax", safeSoftmax},
      {"log_softmax", softmaxCall<true>}, {"_log_softmax", softmaxCall<true>},
      {"special_log_softmax", softmaxCall<true>},

      {"cumsum", runningSum}, {"cumprod", running<operator*>}, {"logcumsumexp", running<logAddExp>},
      {"cummax", runningExtreme<true>}, {"cummin", runningExtreme<false>}, {"diff", differences},
  };
  // clang-format on
}

}  // namespace partita::torch_import
