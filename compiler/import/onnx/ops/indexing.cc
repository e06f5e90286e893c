// Gathers and scatters.

#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/types.h"

namespace partita::onnx_import {
namespace {

void checkIndex(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    refuse("the index ", index, " is outside a table of ", size, " entries");
  }
}

Array indicesOf(Call& call) {
  const Array indices = call.operand(1);
  if (indices.type != DType::I32 && indices.type != DType::I64) {
    refuse("the indices are ", nameOf(indices.type), ", not i32 or i64");
  }
  return indices;
}

Array lookUp(const ir::FactorMap& map, const Array& table, const Array& indices, bool wrap) {
  return table.with(table.builder->gather(map.toString(), table.held(), indices.held(), wrap));
}

Array gather(Call& call) {
  const Array table = call.operand(0);
  const Array indices = indicesOf(call);
  const int64_t dim = table.dim(call.integer("axis", 0));
  checkIndices(call, indices, table.shape[dim]);
  return take(table, indices, dim);
}

Array gatherElements(Call& call) {
  Array table = call.operand(0);
  const Array indices = indicesOf(call);
  const int64_t indexed = table.dim(call.integer("axis", 0));
  const auto cannot = [&, shape = table.shape] {
    refuse("indices of shape ", toString(indices.shape), " do not fit ", toString(shape));
  };
  if (indices.rank() != table.rank()) cannot();
  for (int64_t dim = 0; dim < table.rank(); ++dim) {
    if (dim == indexed) continue;
    if (indices.shape[dim] > table.shape[dim]) cannot();
    table = slice(table, dim, 0, indices.shape[dim]);
  }
  if (indices.isEmpty()) return Array::empty(call.builder(), table.type, indices.shape);
  checkIndices(call, indices, table.shape[indexed]);
  const ir::Factors all = ir::firstFactors(table.rank());
  ir::FactorMap map{{all, all}, all};
  map.operands[0][indexed] = table.rank();
  return lookUp(map, table, indices, /*wrap=*/true);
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
    const Array part = take(positions(call.builder(), size), element(tuples, -1, index), 0);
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
  return lookUp({{all, ofIndices}, ir::joined(ofIndices, rest)}, table,
                flatPositions(call, tuples, sizes), /*wrap=*/false);
}

// For each of the slots, the last update that goes to it, or -1.
Dims lastWriters(const Dims& targets, int64_t slots) {
  Dims writers(slots, -1);
  for (auto [update, slot] : llvm::enumerate(targets)) writers[slot] = update;
  return writers;
}

// rows[slots, width] and updates[count, width]
Array overwrite(const Array& rows, const Array& updates, const Array& writers) {
  const Array isKept = unsqueeze(writers < writers.scalar(0), {1});
  return where(isKept, rows, take(updates, writers, 0));
}

// rows[slots, width], updates[count, width] and hits[slots, count]
Array accumulate(const Array& rows, const Array& updates, const Array& hits,
                 const std::string& reduction) {
  const auto [combiner, function] = reduction == "add" ? std::pair(Combiner::Sum, Function::Add)
                                    : reduction == "mul"
                                        ? std::pair(Combiner::Product, Function::Mul)
                                    : reduction == "max" ? std::pair(Combiner::Max, Function::Max)
                                                         : std::pair(Combiner::Min, Function::Min);
  const DType held = ir::computeTypeFor(rows.type);
  const Array identity =
      Array::of(*rows.builder, rows.type,
                {held, {}, {ir::identityOf(static_cast<Reduction>(combiner), held)}});
  return apply(function,
               {rows, reduce(combiner, where(unsqueeze(hits, {2}), updates, identity), {1})});
}

// A graph has no scatter, so each slot of the result gathers its updates.
Array scatterNd(Call& call) {
  Array data = call.operand(0);
  const Array tuples = indicesOf(call);
  const Array given = call.operand(2);
  const std::string reduction = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  const Shape sizes = addressedSizes(data, tuples, 0);
  Shape expected(tuples.shape.begin(), tuples.shape.end() - 1);
  const int64_t count = elementCount(expected);
  expected.insert(expected.end(), data.shape.begin() + std::ssize(sizes), data.shape.end());
  if (given.shape != expected) {
    refuse("the updates have the shape ", toString(given.shape), ", not ", toString(expected));
  }
  if (given.isEmpty()) return data;

  const int64_t slots = elementCount(sizes);
  const int64_t width = given.size() / count;
  const Array rows = reshape(data, {slots, width});
  const Array updates = reshape(given, {count, width});
  const ir::Tensor* known = reduction == "none" && slots <= KnownValues::kAffordable
                                ? call.known().find(tuples.value, KnownValues::kAffordable)
                                : nullptr;
  if (known != nullptr) {
    const Dims targets = knownPositions(*known, sizes);
    if (countsUpTo(targets, slots)) return reshape(given, data.shape);
    const Array writers = integers(call.builder(), {slots}, lastWriters(targets, slots));
    return reshape(call.main(overwrite(rows, updates, writers)), data.shape);
  }
  const Array hits = apply(Function::Equal, {positions(call.builder(), slots, 1),
                                             reshape(flatPositions(call, tuples, sizes), {count})});
  if (reduction != "none") {
    return reshape(call.main(accumulate(rows, updates, hits, reduction)), data.shape);
  }
  const Array update = positions(call.builder(), count);
  const Array writers = reduce(Combiner::Max, where(hits, update, update.scalar(-1)), {1});
  return reshape(call.main(overwrite(rows, updates, writers)), data.shape);
}

}  // namespace

void checkIndices(Call& call, const Array& indices, int64_t size) {
  if (indices.isEmpty()) return;
  if (const ir::Tensor* known = call.known().find(indices.value, KnownValues::kCheap)) {
    const auto [lowest, highest] = std::ranges::minmax(known->integers());
    checkIndex(highest, size);
    checkIndex(lowest, size);
  }
}

Translations indexingOps() {
  return {{"Gather", gather},
          {"GatherElements", gatherElements},
          {"GatherND", gatherNd},
          {"ScatterND", scatterNd}};
}

}  // namespace partita::onnx_import
