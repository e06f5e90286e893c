// Reading and writing at indices and under masks.

#include "compiler/import/arrays/indexing.h"

#include "base/support/text.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/ordering.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

// These ops take a single number for a row of one.
Array asRows(const Array& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
Array flat(const Array& x) { return reshape(x, {x.size()}); }
Array runningSums(const Array& row) { return row.with(row.builder->cumsum(row.held(), 0)); }

// 0, from an op that stops the program unless `count` is `expected`.
Array zeroIfEqual(const Array& count, int64_t expected) {
  return checked(count - static_cast<double>(expected), 1, Negative::IsError);
}

bool isMask(const std::optional<Array>& index) {
  return index && (index->type == DType::Bool || index->type == DType::U8);
}

// A known mask stands for the places where it is true.
OptionalArrays withoutMasks(Call& call, const OptionalArrays& given) {
  OptionalArrays indices;
  for (const std::optional<Array>& index : given) {
    if (!isMask(index)) {
      indices.push_back(index);
      continue;
    }
    if (index->rank() == 0) refuse("a single boolean is not supported as an index");
    const ir::Tensor mask = call.known().require(*index, "a mask beside other indices");
    for (const auto [size, stride] : llvm::zip(mask.shape, rowMajorStrides(mask.shape))) {
      Dims places;
      for (int64_t at = 0; at < mask.size(); ++at) {
        if (mask.integer(at) != 0) places.push_back(at / stride % size);
      }
      indices.emplace_back(integers(call.builder(), {std::ssize(places)}, places));
    }
  }
  return indices;
}

Array index(Call& call) {
  const Array x = call.tensor("self");
  const OptionalArrays indices = withoutMasks(call, call.optionalTensors("indices"));
  return Selection::advanced(call.known(), x.shape, indices).read(x);
}

// For each of the mask's elements, its number among the true ones, or else 0.
Array numbersOf(const Array& mask) {
  return replaced(reshape(runningSums(cast(flat(mask), DType::I64)), mask.shape) - 1, ~mask, 0);
}

// x[:, mask] = values, where `first` dimensions come before the mask's.
Array putUnderMask(const Array& x, int64_t first, const Array& mask, Array values, bool adds) {
  const int64_t after = x.rank() - first - mask.rank();
  if (after < 0 || !std::equal(mask.shape.begin(), mask.shape.end(), x.shape.begin() + first)) {
    refuse("a mask of shape ", toString(mask.shape), " does not fit ", toString(x.shape));
  }
  // The dimension of the values that counts the true elements.
  const int64_t counted = values.rank() - after - 1;
  if (counted >= 0 && values.shape[counted] != 1) {
    const Array count = reduce(Combiner::Sum, cast(mask, DType::I64), mask.dimsFrom(0));
    values = take(values, numbersOf(mask) + zeroIfEqual(count, values.shape[counted]), counted);
  } else if (counted >= 0) {
    Shape shape = values.shape;
    shape.insert(shape.erase(shape.begin() + counted), mask.rank(), 1);
    values = reshape(values, shape);
  }
  Shape spread = mask.shape;
  spread.insert(spread.end(), after, 1);
  if (adds) values = apply(x.type == DType::Bool ? Function::Or : Function::Add, {x, values});
  return where(reshape(mask, spread), values, x);
}

// PyTorch drops leading dimensions of size 1 that the values have too many.
Array fitted(Array values, size_t rank) {
  while (values.shape.size() > rank && values.shape.front() == 1) values = element(values, 0, 0);
  return values;
}

Array indexPut(Call& call) {
  call.ignore({"unsafe"});
  Array x = call.tensor("self"), values = call.operand("values", x.type);
  const OptionalArrays indices = call.optionalTensors("indices");
  const bool adds = call.flag("accumulate", false);
  const auto mask = llvm::find_if(indices, isMask);
  if (x.isEmpty() || values.isEmpty()) return x;
  const auto isGiven = [](const std::optional<Array>& index) { return index.has_value(); };
  if (mask != indices.end() && llvm::count_if(indices, isGiven) == 1) {
    return putUnderMask(x, mask - indices.begin(), cast(**mask, DType::Bool),
                        fitted(values, x.rank() - (*mask)->rank() + 1), adds);
  }
  const Selection named = Selection::advanced(call.known(), x.shape, withoutMasks(call, indices));
  const Array updates = fitted(values, named.shape().size());
  return adds ? named.combine(Combiner::Sum, x, updates) : named.overwrite(x, updates);
}

Array maskedScatter(Call& call) {
  const Array x = call.tensor("self"), source = call.tensor("source");
  const Array mask = broadcast(call.tensor("mask"), call.shape());
  if (mask.isEmpty() || source.isEmpty()) return broadcast(x, call.shape());
  return where(mask, take(flat(source), numbersOf(mask), 0), x);
}

// How `index_reduce` and `scatter_reduce` combine, and their simpler relatives.
class Writer {
 public:
  // An empty `reduction` overwrites.
  Writer(Call& call, std::string reduction)
      : reduction_(std::move(reduction)),
        includesSelf_(call.flag("include_self", true)),
        trains_(call.training().has_value()) {}

  Array write(const Selection& named, const Array& x, const Array& updates) const {
    if (reduction_.empty()) return named.overwrite(x, updates);
    const Combiner combiner = combinerOf();
    Array result =
        includesSelf_ ? named.combine(combiner, x, updates) : named.combine(combiner, updates);
    if (reduction_ == "mean") result = meanOf(result, named.counts() + (includesSelf_ ? 1 : 0));
    if (trains_ && isFloat(x.type) && (combiner == Combiner::Max || combiner == Combiner::Min)) {
      result = withSharedTies(withoutGradient(result), combiner, named, x, updates);
    }
    return includesSelf_ ? result : where(named.counts() > 0, result, x);
  }

 private:
  Combiner combinerOf() const {
    if (reduction_ == "sum" || reduction_ == "add" || reduction_ == "mean") return Combiner::Sum;
    if (reduction_ == "prod" || reduction_ == "multiply") return Combiner::Product;
    if (reduction_ == "amax" || reduction_ == "max") return Combiner::Max;
    if (reduction_ == "amin" || reduction_ == "min") return Combiner::Min;
    refuse("there is no reduction ", printable(reduction_));
  }

  // That of integers rounds down.
  static Array meanOf(const Array& sums, const Array& counts) {
    const Array divisor = cast(apply(Function::Max, {counts, counts.scalar(1)}), sums.type);
    return (isFloat(sums.type) ? sums : sums - apply(Function::Mod, {sums, divisor})) / divisor;
  }

  // An element of `x` that equals the result counts among the ties, even if it is not included.
  // Nothing is compared with `best`, which 16 bits may have rounded.
  Array withSharedTies(const Array& best, Combiner combiner, const Selection& named, const Array& x,
                       const Array& updates) const {
    const auto ifBest = [](const Array& values, const Array& isBest) {
      return replaced(values, ~isBest | apply(Function::IsInf, {values}), 0);
    };
    const Array ofUpdates = named.combine(combiner, updates);
    Array isOwnBest = equal(x, ofUpdates), isUpdateBest = equal(updates, named.read(ofUpdates));
    if (includesSelf_) {
      const Array beatsThem = combiner == Combiner::Max ? ofUpdates < x : x < ofUpdates;
      isOwnBest = isOwnBest | beatsThem;
      isUpdateBest = isUpdateBest & ~named.read(beatsThem);
    }
    const Array ties =
        named.combine(Combiner::Sum, cast(isOwnBest, DType::F32), cast(isUpdateBest, DType::F32));
    const Array tied =
        named.combine(Combiner::Sum, includesSelf_ ? ifBest(x, isOwnBest) : x.scalar(0),
                      ifBest(updates, isUpdateBest));
    return withSlope(best, tied, 1 / apply(Function::Max, {ties, ties.scalar(1)}));
  }

  std::string reduction_;
  bool includesSelf_, trains_;
};

// The slices of `x` that the arguments `dim` and `index` name.
Selection slicesOf(Call& call, const Array& x, Negative negative) {
  const Array indices = flat(call.tensor("index"));
  const int64_t dim = x.dim(call.integer("dim"));
  checkIndices(call.known(), indices, x.shape[dim], negative);
  return Selection::ofSlices(x.shape, indices, dim, negative);
}

Array indexSelect(Call& call) {
  const Array x = asRows(call.tensor("self"));
  return reshape(call.main(slicesOf(call, x, Negative::IsError).read(x)), call.shape());
}

Array writeSlices(Call& call, const std::string& reduction) {
  const Array x = asRows(call.tensor("self"));
  Array source = call.operand("source", x.type);
  if (call.has("alpha")) {
    const Function scale = x.type == DType::Bool ? Function::And : Function::Mul;
    source = apply(scale, {source, call.operand("alpha", x.type)});
  }
  return reshape(Writer(call, reduction).write(slicesOf(call, x, Negative::IsError), x, source),
                 call.shape());
}

Array indexFill(Call& call) {
  const Array x = asRows(call.tensor("self"));
  const Selection named = slicesOf(call, x, Negative::CountsFromEnd);
  return reshape(named.overwrite(x, call.operand("value", x.type)), call.shape());
}

// The argument `index`, for the dimension `dim` of `x`.
Array elementIndices(Call& call, const Array& x) {
  const Array indices = asRows(call.tensor("index"));
  checkIndices(call.known(), indices, x.shape[x.dim(call.integer("dim"))], Negative::IsError);
  return indices;
}

Array gather(Call& call) {
  call.ignore({"sparse_grad"});
  const Array x = asRows(call.tensor("self")), indices = elementIndices(call, x);
  if (indices.isEmpty()) return Array::empty(call.builder(), x.type, call.shape());
  return reshape(call.main(gatherElements(x, indices, call.integer("dim"), Negative::IsError)),
                 call.shape());
}

Array scatter(Call& call, const std::string& reduction) {
  const Array x = asRows(call.tensor("self")), indices = elementIndices(call, x);
  Array updates = call.operand(call.has("src") ? "src" : "value", x.type);
  if (updates.rank() == indices.rank()) {
    for (int64_t dim = 0; dim < updates.rank(); ++dim)
      updates = slice(updates, dim, 0, indices.shape[dim]);
  }
  const Writer writer(call, reduction);
  const auto write = [&](const Selection& named, const Array& corner) {
    return writer.write(named, corner, updates);
  };
  return reshape(scatterElements(x, indices, call.integer("dim"), Negative::IsError, write),
                 call.shape());
}

// The elements that the argument `index` names, counting through all of `x`.
Selection flatElements(Call& call, const Array& x) {
  const Array indices = call.tensor("index");
  checkIndices(call.known(), indices, x.size());
  return Selection::ofSlices({x.size()}, indices, 0, Negative::CountsFromEnd);
}

Array takeFlat(Call& call) {
  const Array x = call.tensor("self");
  return flatElements(call, x).read(flat(x));
}

Array putFlat(Call& call) {
  const Array x = call.tensor("self");
  const Selection named = flatElements(call, x);
  const Writer writer(call, call.flag("accumulate", false) ? "sum" : "");
  return reshape(writer.write(named, flat(x), reshape(call.tensor("source"), named.shape())),
                 x.shape);
}

Array takeAlongDim(Call& call) {
  Array x = call.tensor("self"), indices = call.tensor("indices");
  if (!call.has("dim")) std::tie(x, indices) = std::pair(flat(x), flat(indices));
  const Negative negative = call.has("dim") ? Negative::CountsFromEnd : Negative::IsError;
  const int64_t dim = x.dim(call.integer("dim", 0));
  checkIndices(call.known(), indices, x.shape[dim], negative);
  return Selection::along(x.shape, indices, dim, negative).read(x);
}

Array oneHot(Call& call) {
  const Array indices = call.tensor("self");
  const int64_t classes = call.integer("num_classes", -1);
  if (classes < 1) refuse("its shape depends on the data; give num_classes");
  checkIndices(call.known(), indices, classes, Negative::IsError);
  return equal(unsqueeze(checked(indices, classes, Negative::IsError), {-1}),
               positions(call.builder(), classes));
}

// Each index of `repeats` as often as that says, which makes `total` in all.
Array repeatedIndices(const Array& repeats, int64_t total) {
  Array places = positions(*repeats.builder, total);
  if (places.isEmpty()) return places;
  const Array ends = runningSums(checked(repeats, total + 1, Negative::IsError));
  return placesAmong(ends, places, /*isAfter=*/true) +
         zeroIfEqual(element(ends, 0, ends.size() - 1), total);
}

Array repeatInterleave(Call& call) {
  call.ignore({"output_size"});
  if (!call.has("self")) return repeatedIndices(call.tensor("repeats"), elementCount(call.shape()));
  const Array x = call.has("dim") ? asRows(call.tensor("self")) : flat(call.tensor("self"));
  const int64_t dim = x.dim(call.integer("dim", 0));
  if (std::ssize(call.shape()) != x.rank())
    refuse("cannot make the shape ", toString(call.shape()));
  if (call.hasTensor("repeats")) {
    const Array repeats = broadcast(call.tensor("repeats"), {x.shape[dim]});
    return take(x, repeatedIndices(repeats, call.shape()[dim]), dim);
  }
  Shape repeated = x.shape;
  repeated.insert(repeated.begin() + dim + 1, call.integer("repeats"));
  return reshape(broadcast(unsqueeze(x, {dim + 1}), repeated), call.shape());
}

}  // namespace

Translations indexingOps() {
  return {{"_index_put_impl", indexPut},
          {"_unsafe_index", index},
          {"_unsafe_index_put", indexPut},
          {"gather", gather},
          {"index", index},
          {"index_add", [](Call& call) { return writeSlices(call, "sum"); }},
          {"index_copy", [](Call& call) { return writeSlices(call, ""); }},
          {"index_fill", indexFill},
          {"index_put", indexPut},
          {"index_reduce", [](Call& call) { return writeSlices(call, call.text("reduce")); }},
          {"index_select", indexSelect},
          {"masked_scatter", maskedScatter},
          {"one_hot", oneHot},
          {"put", putFlat},
          {"repeat_interleave", repeatInterleave},
          {"scatter", [](Call& call) { return scatter(call, call.text("reduce", "")); }},
          {"scatter_add", [](Call& call) { return scatter(call, "sum"); }},
          {"scatter_reduce", [](Call& call) { return scatter(call, call.text("reduce")); }},
          {"take", takeFlat},
          {"take_along_dim", takeAlongDim}};
}

}  // namespace partita::torch_import
