// Sorts, order statistics and searches.

#include "compiler/import/arrays/ordering.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

// A single number counts as a row of one.
Array rowsOf(Call& call) {
  const Array x = call.tensor("self");
  return x.rank() == 0 ? reshape(x, {1}) : x;
}

// Gives the indices as the second result, and returns their values.
Array withIndices(Call& call, const Array& x, const Array& indices, int64_t dim) {
  call.ignore({"keepdim", "sorted", "stable"});
  if (call.resultCount() > 1) call.give(1, reshape(indices, call.shape(1)));
  return reshape(takeAlong(x, indices, dim), call.shape());
}

Array allRanked(Call& call, const Array& x, int64_t dim) {
  const Order order = call.flag("descending", false) ? Order::Descending : Order::Ascending;
  return call.main(ranked(x, dim, x.shape[x.dim(dim)], order));
}

Array sort(Call& call) {
  const Array x = rowsOf(call);
  const int64_t dim = call.integer("dim", -1);
  return withIndices(call, x, allRanked(call, x, dim), dim);
}

Array msort(Call& call) {
  const Array x = rowsOf(call);
  return withIndices(call, x, allRanked(call, x, 0), 0);
}

Array argsort(Call& call) {
  call.ignore({"stable"});
  return reshape(allRanked(call, rowsOf(call), call.integer("dim", -1)), call.shape());
}

Array topk(Call& call) {
  const Array x = rowsOf(call);
  const int64_t dim = call.integer("dim", -1);
  const Order order = call.flag("largest", true) ? Order::Descending : Order::Ascending;
  return withIndices(call, x, call.main(ranked(x, dim, call.integer("k"), order)), dim);
}

Array kthvalue(Call& call) {
  const Array x = rowsOf(call);
  const int64_t dim = call.integer("dim", -1), count = call.integer("k");
  if (count < 1) refuse("k is ", count, "; the least is 1");
  const Array least = call.main(ranked(x, dim, count, Order::Ascending));
  return withIndices(call, x, slice(least, dim, count - 1, 1), dim);
}

// Of the lower middle number. Unless NaNs are skipped, the first of them is the median.
Array medianIndex(Call& call, const Array& x, int64_t dim, bool skipsNan) {
  const int64_t size = x.shape[dim];
  const Array order = call.main(ranked(x, dim, size, Order::Ascending));
  if (!isFloat(x.type)) return slice(order, dim, (size - 1) / 2, 1);
  const Array isNumber = ~apply(Function::IsNan, {x});
  const Array numbers = unsqueeze(reduce(Combiner::Sum, cast(isNumber, DType::I64), {dim}), {dim});
  const Array middle = (numbers - 1) / 2;
  return takeAlong(
      order, skipsNan ? middle : where(numbers < static_cast<double>(size), numbers, middle), dim);
}

template <bool kSkipsNan>
Array median(Call& call) {
  const Array rows = rowsOf(call);
  if (call.has("dim")) {
    const int64_t dim = rows.dim(call.integer("dim"));
    return withIndices(call, rows, medianIndex(call, rows, dim, kSkipsNan), dim);
  }
  const Array x = reshape(rows, {rows.size()});
  const Array value = takeAlong(x, medianIndex(call, x, 0, kSkipsNan), 0);
  if (!isFloat(x.type) || !call.training()) return reshape(value, {});
  // All elements that equal it share the gradient, as those of a maximum do.
  const Array isMedian = equal(x, value) | apply(Function::IsNan, {value});
  return reduce(Combiner::Max, replaced(x, ~isMedian, -HUGE_VAL), {0});
}

Array search(Call& call, const std::string& among) {
  call.ignore({"out_int32"});
  const DType type = call.promoted({among, "self"});
  Array sorted = call.operand(among, type);
  if (const std::optional<Array> sorter = call.optionalTensor("sorter")) {
    sorted = takeAlong(sorted, *sorter, -1);
  }
  const bool isRight = call.flag("right", false);
  return placesAmong(sorted, call.operand("self", type),
                     call.text("side", "") == "right" || isRight);
}

}  // namespace

Translations orderingOps() {
  return {{"argsort", argsort},
          {"bucketize", [](Call& call) { return search(call, "boundaries"); }},
          {"kthvalue", kthvalue},
          {"median", median<false>},
          {"msort", msort},
          {"nanmedian", median<true>},
          {"searchsorted", [](Call& call) { return search(call, "sorted_sequence"); }},
          {"sort", sort},
          {"topk", topk}};
}

}  // namespace partita::torch_import
