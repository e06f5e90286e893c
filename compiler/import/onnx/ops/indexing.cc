// Gathers, scatters and TopK.

#include "compiler/import/arrays/indexing.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/ordering.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/types.h"

namespace partita::onnx_import {
namespace {

Array indicesOf(Call& call) {
  const Array indices = call.operand(1);
  if (indices.type != DType::I32 && indices.type != DType::I64) {
    refuse("the indices are ", nameOf(indices.type), ", not i32 or i64");
  }
  return indices;
}

Array gather(Call& call) {
  const Array table = call.operand(0);
  const Array indices = indicesOf(call);
  const int64_t dim = table.dim(call.integer("axis", 0));
  checkIndices(call.known(), indices, table.shape[dim]);
  return take(table, indices, dim);
}

Array gatherAlong(Call& call) {
  const Array table = call.operand(0);
  const Array indices = indicesOf(call);
  const int64_t dim = table.dim(call.integer("axis", 0));
  checkIndices(call.known(), indices, table.shape[dim]);
  return gatherElements(table, indices, dim, Negative::CountsFromEnd);
}

// The sizes of the dimensions that the tuples along the indices' last dimension address.
Shape addressedSizes(const Array& table, const Array& tuples, int64_t batchRank) {
  const bool fits =
      batchRank >= 0 && batchRank < tuples.rank() && tuples.shape.back() > 0 &&
      batchRank + tuples.shape.back() <= table.rank() &&
      std::equal(table.shape.begin(), table.shape.begin() + batchRank, tuples.shape.begin());
  if (!fits) {
    refuse("indices of shape ", toString(tuples.shape), " do not fit ", toString(table.shape),
           batchRank == 0 ? "" : concat(" with ", batchRank, " batch dimensions"));
  }
  const auto first = table.shape.begin() + batchRank;
  return {first, first + tuples.shape.back()};
}

// Each tuple's row-major position among `sizes`.
Dims knownPositions(const ir::Tensor& tuples, const Shape& sizes) {
  Dims flat(tuples.size() / sizes.size());
  int64_t at = 0;
  for (int64_t& position : flat) {
    for (int64_t size : sizes) {
      const int64_t index = tuples.integer(at++);
      checkIndex(index, size);
      position = position * size + (index < 0 ? index + size : index);
    }
  }
  return flat;
}

bool countsUpTo(const Dims& flat, int64_t count) {
  return llvm::equal(flat, llvm::seq<int64_t>(0, count));
}

Array flatPositions(Call& call, const Array& tuples, const Shape& sizes) {
  if (const ir::Tensor* known = call.known().find(tuples.held(), KnownValues::kCheap)) {
    const Shape shape(tuples.shape.begin(), tuples.shape.end() - 1);
    const Dims flat = knownPositions(*known, sizes);
    return countsUpTo(flat, std::ssize(flat))
               ? reshape(positions(call.builder(), std::ssize(flat)), shape)
               : integers(call.builder(), shape, flat);
  }
  std::optional<Array> flat;
  for (auto [index, size] : llvm::enumerate(sizes)) {
    // Looking each part up checks it by itself: too large a column would pass for a later row.
    const Array part = checked(element(tuples, -1, index), size, Negative::CountsFromEnd);
    flat = flat ? times(*flat, size) + part : part;
  }
  return *flat;
}

Array gatherNd(Call& call) {
  const Array table = call.operand(0);
  const Array tuples = indicesOf(call);
  const int64_t batchRank = call.integer("batch_dims", 0);
  const Shape sizes = addressedSizes(table, tuples, batchRank);
  const ir::Factors all = ir::firstFactors(table.rank());
  const ir::Factors ofIndices = ir::joined(
      ir::firstFactors(batchRank), ir::firstFactors(tuples.rank() - 1 - batchRank, table.rank()));
  const ir::Factors rest(all.begin() + batchRank + std::ssize(sizes), all.end());
  const ir::FactorMap map{{all, ofIndices}, ir::joined(ofIndices, rest)};
  const Array flat = flatPositions(call, tuples, sizes);
  return table.with(
      call.builder().gather(map.toString(), table.held(), flat.held(), /*wrap=*/false));
}

// None if the updates overwrite.
std::optional<Combiner> combinerOf(Call& call) {
  const std::string reduction = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (reduction == "none") return std::nullopt;
  return reduction == "add"   ? Combiner::Sum
         : reduction == "mul" ? Combiner::Product
         : reduction == "max" ? Combiner::Max
                              : Combiner::Min;
}

Array write(const Selection& named, std::optional<Combiner> combiner, const Array& table,
            const Array& updates) {
  return combiner ? named.combine(*combiner, table, updates) : named.overwrite(table, updates);
}

Array updatesOf(Call& call, size_t operand, const Shape& expected) {
  const Array updates = call.operand(operand);
  if (updates.shape != expected) {
    refuse("the updates have the shape ", toString(updates.shape), ", not ", toString(expected));
  }
  return updates;
}

Array scatterAlong(Call& call) {
  const Array table = call.operand(0);
  const Array indices = indicesOf(call);
  const Array updates = updatesOf(call, 2, indices.shape);
  const std::optional<Combiner> combiner = combinerOf(call);
  const int64_t dim = table.dim(call.integer("axis", 0));
  checkIndices(call.known(), indices, table.shape[dim]);
  return scatterElements(table, indices, dim, Negative::CountsFromEnd,
                         [&](const Selection& named, const Array& corner) {
                           return write(named, combiner, corner, updates);
                         });
}

Array scatterNd(Call& call) {
  Array data = call.operand(0);
  const Array tuples = indicesOf(call);
  const std::optional<Combiner> combiner = combinerOf(call);
  const Shape sizes = addressedSizes(data, tuples, 0);
  Shape table(data.shape.begin() + std::ssize(sizes), data.shape.end());
  Shape selected = table;
  selected.insert(selected.begin(), tuples.shape.begin(), tuples.shape.end() - 1);
  const Array updates = updatesOf(call, 2, selected);
  if (updates.isEmpty()) return data;

  // Exporters write an assignment to a whole slice so.
  const int64_t slots = elementCount(sizes);
  const ir::Tensor* known =
      combiner ? nullptr : call.known().find(tuples.value, KnownValues::kAffordable);
  if (known != nullptr && countsUpTo(knownPositions(*known, sizes), slots)) {
    return reshape(updates, data.shape);
  }
  table.insert(table.begin(), slots);
  const Selection named =
      Selection::ofSlices(table, flatPositions(call, tuples, sizes), 0, Negative::IsError);
  return reshape(call.main(write(named, combiner, reshape(data, table), updates)), data.shape);
}

// One number for each index of the dimension `dim` of `x`, shaped to broadcast against it.
Array alongDim(const Array& numbers, const Array& x, int64_t dim) {
  if (numbers.shape != Shape{x.shape[dim]}) {
    refuse("a list of shape ", toString(numbers.shape), " does not fit axis ", dim, " of ",
           toString(x.shape));
  }
  Shape shape(x.rank(), 1);
  shape[dim] = x.shape[dim];
  return reshape(cast(numbers, DType::I64), shape);
}

Array positionsAlong(const Array& x, int64_t dim) {
  return alongDim(positions(*x.builder, x.shape[dim]), x, dim);
}

Array tensorScatter(Call& call) {
  const Array cache = call.operand(0);
  const int64_t dim = cache.dim(call.integer("axis", -2));
  Shape shape = cache.shape;
  if (call.operand(1).rank() == cache.rank()) shape[dim] = call.operand(1).shape[dim];
  const Array updates = updatesOf(call, 1, shape);
  Array places = positionsAlong(updates, dim);
  if (call.has(2)) places = places + alongDim(call.operand(2), updates, 0);
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    places = apply(Function::Mod, {places, places.scalar(static_cast<double>(cache.shape[dim]))});
  }
  return Selection::along(cache.shape, places, dim, Negative::IsError).overwrite(cache, updates);
}

Array reverseSequence(Call& call) {
  const Array x = call.operand(0);
  const int64_t steps = x.dim(call.flag("time_axis", false)),
                rows = x.dim(call.flag("batch_axis", true));
  if (steps == rows) refuse("time_axis and batch_axis are both ", steps);
  const Array lengths = alongDim(indicesOf(call), x, rows), places = positionsAlong(x, steps);
  return takeAlong(x, where(lengths <= places, places, lengths - places - 1), steps);
}

Array topK(Call& call) {
  const Array x = call.operand(0);
  const int64_t dim = x.dim(call.integer("axis", -1));
  const int64_t count =
      call.opset() < 10 ? call.required<int64_t>("k") : call.scalarOf(1).integer(0);
  call.flag("sorted");  // They always are.
  const Order order = call.flag("largest", true) ? Order::Descending : Order::Ascending;
  const Array indices = call.main(ranked(x, dim, count, order));
  call.give(1, indices);
  return takeAlong(x, indices, dim);
}

}  // namespace

Translations indexingOps() {
  return {{"Gather", gather},
          {"GatherElements", gatherAlong},
          {"GatherND", gatherNd},
          {"ReverseSequence", reverseSequence},
          {"Scatter", scatterAlong},
          {"ScatterElements", scatterAlong},
          {"ScatterND", scatterNd},
          {"TensorScatter", tensorScatter},
          {"TopK", topK}};
}

}  // namespace partita::onnx_import
