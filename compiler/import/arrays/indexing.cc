#include "compiler/import/arrays/indexing.h"

#include "compiler/import/arrays/elementwise.h"
#include "ir/dialect/types.h"

namespace partita::arrays {
namespace {

using ir::Factors;
using ir::firstFactors;

Array asIndices(const Array& indices) {
  if (isFloat(indices.type) || indices.type == DType::Bool) {
    refuse("the indices are ", nameOf(indices.type), ", not integers");
  }
  return indices;
}

Array withRank(const Array& x, size_t rank) {
  Shape shape = x.shape;
  if (shape.size() > rank) refuse("the shape ", toString(shape), " has too many dimensions");
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return reshape(x, shape);
}

Array lookUp(const ir::FactorMap& map, const Array& table, const Array& indices, bool wraps) {
  return table.with(table.builder->gather(map.toString(), table.held(), indices.held(), wraps));
}

Function functionOf(Combiner combiner, DType type) {
  if (type == DType::Bool) {
    return combiner == Combiner::Sum || combiner == Combiner::Max ? Function::Or : Function::And;
  }
  constexpr Function kFunctions[] = {Function::Add, Function::Max, Function::Min, Function::Mul};
  return kFunctions[static_cast<size_t>(combiner)];
}

// The dimension along which the indices are known to be 0, 1... size - 1, whatever the others are.
std::optional<int64_t> countingDim(KnownValues& known, const Array& indices, int64_t size) {
  const ir::Tensor* values = known.find(indices.held(), KnownValues::kCheap);
  if (values == nullptr) return std::nullopt;
  const Shape strides = rowMajorStrides(indices.shape);
  for (int64_t dim = 0; dim < indices.rank(); ++dim) {
    const auto counts = [&](int64_t at) { return values->integer(at) == at / strides[dim] % size; };
    if (indices.shape[dim] == size && llvm::all_of(llvm::seq(indices.size()), counts)) return dim;
  }
  return std::nullopt;
}

void expectCorner(const Array& table, const Array& indices, int64_t dim) {
  const auto fits = [&](int64_t at) { return at == dim || indices.shape[at] <= table.shape[at]; };
  if (indices.rank() != table.rank() || !llvm::all_of(llvm::seq(table.rank()), fits)) {
    refuse("indices of shape ", toString(indices.shape), " do not fit ", toString(table.shape));
  }
}

}  // namespace

void checkIndex(int64_t index, int64_t size, Negative negative) {
  if (index < (negative == Negative::IsError ? 0 : -size) || index >= size) {
    refuse("the index ", index, " is outside a table of ", size, " entries");
  }
}

void checkIndices(KnownValues& known, const Array& indices, int64_t size, Negative negative) {
  if (asIndices(indices).isEmpty()) return;
  if (const ir::Tensor* values = known.find(indices.value, KnownValues::kCheap)) {
    const auto [lowest, highest] = std::ranges::minmax(values->integers());
    checkIndex(highest, size, negative);
    checkIndex(lowest, size, negative);
  }
}

Array checked(const Array& indices, int64_t size, Negative negative) {
  return Selection::ofSlices({size}, indices, 0, negative).read(positions(*indices.builder, size));
}

Selection::Selection(Shape table, Factors ofTable, Shape shape, Factors selected,
                     const Array& indices, Factors ofIndices, Negative negative)
    : table_(std::move(table)),
      shape_(checkedShape(std::move(shape))),
      ofTable_(std::move(ofTable)),
      selected_(std::move(selected)),
      ofIndices_(std::move(ofIndices)),
      indices_(asIndices(indices)),
      wraps_(negative == Negative::CountsFromEnd) {}

Selection Selection::ofSlices(const Shape& table, const Array& indices, int64_t dim,
                              Negative negative) {
  dim = checkedDim(dim, std::ssize(table));
  const Factors ofTable = firstFactors(table.size());
  const Factors ofIndices = firstFactors(indices.rank(), static_cast<int>(table.size()));
  const auto replaced = [&](auto all, const auto& inserted) {
    all.insert(all.erase(all.begin() + dim), inserted.begin(), inserted.end());
    return all;
  };
  return {table,     ofTable, replaced(table, indices.shape), replaced(ofTable, ofIndices), indices,
          ofIndices, negative};
}

Selection Selection::along(const Shape& table, const Array& indices, int64_t dim,
                           Negative negative) {
  if (indices.shape.size() != table.size()) {
    refuse("indices of shape ", toString(indices.shape), " do not fit ", toString(table));
  }
  dim = checkedDim(dim, indices.rank());
  const Factors selected = firstFactors(table.size());
  Factors ofTable = selected;
  ofTable[dim] = static_cast<int>(table.size());
  Shape rest = table;
  rest[dim] = 1;
  return {table,    ofTable, broadcastShapes(rest, indices.shape), selected, indices,
          selected, negative};
}

Selection Selection::advanced(KnownValues& known, const Shape& table,
                              const std::vector<std::optional<Array>>& indices) {
  if (indices.size() > table.size()) refuse("too many indices for the shape ", toString(table));
  std::vector<size_t> dims;
  Shape common;
  for (const auto& [dim, index] : llvm::enumerate(indices)) {
    if (!index) continue;
    dims.push_back(dim);
    common = broadcastShapes(common, index->shape);
  }
  if (dims.empty()) refuse("there are no indices");

  const Factors ofIndices = firstFactors(common.size(), static_cast<int>(table.size()));
  Factors ofTable = firstFactors(table.size());
  std::vector<std::pair<Array, int64_t>> lookedUp;
  for (const size_t dim : dims) {
    const Array index = withRank(asIndices(*indices[dim]), common.size());
    if (elementCount(common) > 0) checkIndices(known, index, table[dim]);
    const auto counted = index.isEmpty() ? std::nullopt : countingDim(known, index, table[dim]);
    if (counted && !ir::has(ofTable, ofIndices[*counted])) {
      ofTable[dim] = ofIndices[*counted];
    } else {
      lookedUp.emplace_back(index, table[dim]);
    }
  }
  Array flat = lookedUp.size() == 1
                   ? lookedUp.front().first
                   : integers(*indices[dims.front()]->builder, Shape(common.size(), 1), {0});
  if (lookedUp.size() > 1) {
    // Each part is checked by itself: too large a column would pass for a later row.
    for (const auto& [index, size] : lookedUp) {
      flat = flat * static_cast<double>(size) + checked(index, size, Negative::CountsFromEnd);
    }
  }

  // The indices' dimensions take the place of neighbouring ones, and otherwise come first.
  const size_t place = dims.back() - dims.front() + 1 == dims.size() ? dims.front() : 0;
  Factors selected;
  Shape shape;
  for (size_t dim = 0; dim < table.size(); ++dim) {
    if (dim == place) {
      llvm::append_range(selected, ofIndices);
      llvm::append_range(shape, common);
    }
    if (llvm::is_contained(dims, dim)) continue;
    selected.push_back(ofTable[dim]);
    shape.push_back(table[dim]);
  }
  return {table, ofTable, shape, selected, flat, ofIndices, Negative::CountsFromEnd};
}

Array Selection::read(const Array& table) const {
  if (elementCount(shape_) == 0) return Array::empty(*table.builder, table.type, shape_);
  return broadcast(lookUp({{ofTable_, ofIndices_}, selected_}, table, indices_, wraps_), shape_);
}

Shape Selection::spanOf(const Shape& updates) const {
  Shape span = broadcastShapes(Shape(shape_.size(), 1), updates);
  if (broadcastShapes(span, shape_) != shape_) {
    refuse("updates of shape ", toString(updates), " do not fit ", toString(shape_));
  }
  for (const auto [factor, size] : llvm::zip(ofIndices_, indices_.shape)) {
    const size_t dim = llvm::find(selected_, factor) - selected_.begin();
    if (size > 1 || !ir::has(ofTable_, factor)) span[dim] = shape_[dim];
  }
  return span;
}

Array Selection::scatter(Combiner combiner, const Array& updates) const {
  if (updates.type == DType::Bool) {
    const bool isAny = functionOf(combiner, DType::Bool) == Function::Or;
    return scatter(isAny ? Combiner::Max : Combiner::Min, cast(updates, DType::I32)) > 0;
  }
  const Shape span = spanOf(updates.shape);
  Shape lookups = indices_.shape;
  Factors ofLookups = ofIndices_;
  for (auto [factor, size] : llvm::zip(ofLookups, lookups)) {
    const int64_t spanned = span[llvm::find(selected_, factor) - selected_.begin()];
    if (!ir::has(ofTable_, factor)) size = spanned;
    // A dimension that broadcasts is a factor of its own.
    if (size != spanned) factor += static_cast<int>(table_.size() + shape_.size()) + 1;
  }
  ir::Builder& builder = *updates.builder;
  const std::vector<ir::Term> operands = {{broadcast(updates, span).held(), selected_},
                                          {broadcast(indices_, lookups).held(), ofLookups}};
  ir::TermBuilder::OpSpec spec{.type = ir::dtypeOf(updates.value), .result = ofTable_};
  for (const auto [factor, size] : llvm::zip(ofTable_, table_)) spec.newSizes[factor] = size;
  builder.addFlag(spec, "wrap", wraps_);
  if (combiner == Combiner::Sum && isFloat(updates.type)) {
    return updates.with(builder.create<ir::ScatterAddOp>(operands, spec).value);
  }
  spec.attributes.push_back(builder.attribute(combiner));
  return updates.with(builder.create<ir::ScatterOp>(operands, spec).value);
}

Array Selection::combine(Combiner combiner, const Array& updates) const {
  if (elementCount(shape_) == 0) {
    return broadcast(reduce(combiner, Array::empty(*updates.builder, updates.type, {0}), {0}),
                     table_);
  }
  return broadcast(scatter(combiner, updates), table_);
}

Array Selection::combine(Combiner combiner, const Array& table, const Array& updates) const {
  if (elementCount(shape_) == 0) return table;
  return apply(functionOf(combiner, table.type), {table, scatter(combiner, updates)});
}

Array Selection::counts() const {
  const bool isEmpty = elementCount(shape_) == 0;
  const Array each = integers(*indices_.builder, {}, {isEmpty ? 0 : 1});
  return isEmpty ? each : scatter(Combiner::Sum, each);
}

Array Selection::overwrite(const Array& table, const Array& updates) const {
  if (elementCount(shape_) == 0) return table;
  const Shape span = spanOf(updates.shape);
  if (updates.size() == 1) return where(counts() > 0, reshape(updates, {}), table);
  Shape lookups = span;
  for (auto [factor, size] : llvm::zip(selected_, lookups))
    size = ir::has(ofTable_, factor) ? 1 : size;
  const Array numbers = reshape(positions(*table.builder, elementCount(lookups)), lookups);
  const Array writers = scatter(Combiner::Max, numbers);
  const Array isKept = writers < 0;
  return where(isKept, table,
               lookUp({{selected_, ofTable_}, ofTable_}, broadcast(updates, span),
                      replaced(writers, isKept, 0), /*wraps=*/false));
}

Array gatherElements(const Array& table, const Array& indices, int64_t dim, Negative negative) {
  dim = table.dim(dim);
  expectCorner(table, indices, dim);
  if (indices.isEmpty()) return Array::empty(*table.builder, table.type, indices.shape);
  Array corner = table;
  for (int64_t other = 0; other < table.rank(); ++other) {
    if (other != dim) corner = slice(corner, other, 0, indices.shape[other]);
  }
  return Selection::along(corner.shape, indices, dim, negative).read(corner);
}

Array scatterElements(const Array& table, const Array& indices, int64_t dim, Negative negative,
                      llvm::function_ref<Array(const Selection&, const Array& corner)> write) {
  dim = table.dim(dim);
  if (indices.isEmpty()) return table;
  expectCorner(table, indices, dim);
  for (int64_t other = 0; other < table.rank(); ++other) {
    const int64_t covered = indices.shape[other], rest = table.shape[other] - covered;
    if (other == dim || rest == 0) continue;
    return concatenate(
        {scatterElements(slice(table, other, 0, covered), indices, dim, negative, write),
         slice(table, other, covered, rest)},
        other);
  }
  return write(Selection::along(table.shape, indices, dim, negative), table);
}

Array embed(const Array& table, const Array& indices, std::optional<int64_t> padding) {
  if (table.rank() != 2) refuse("the table has the shape ", toString(table.shape));
  if (padding) checkIndex(*padding, table.shape[0], Negative::IsError);
  const Array rows = Selection::ofSlices(table.shape, indices, 0, Negative::IsError).read(table);
  if (padding && !rows.isEmpty()) rows.value.getDefiningOp<ir::GatherOp>().setPadding(*padding);
  return rows;
}

}  // namespace partita::arrays
