// Views, and the ops that copy a tensor with one of its views replaced.

#include "compiler/import/torch/ops/views.h"

#include "base/support/text.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

using Views = std::vector<View>;

Views same(Call&, const Array&) { return {View()}; }

Views reshaped(Call& call, const Array& x) {
  if (call.type() != x.type) refuse("reading bits as another type is not supported");
  return {{Reshaped{call.shape()}}};
}

Views expanded(Call& call, const Array&) { return {{Expanded{call.shape()}}}; }

Views permuted(Call& call, const Array&) { return {{Transposed{call.integers("dims")}}}; }

Views swapped(const Array& x, int64_t first, int64_t second) {
  Dims order = x.dimsFrom(0);
  if (x.rank() > 1) std::swap(order[x.dim(first)], order[x.dim(second)]);
  return {{Transposed{order}}};
}

Views reversed(Call&, const Array& x) {
  Dims order = x.dimsFrom(0);
  std::ranges::reverse(order);
  return {{Transposed{order}}};
}

Transposed moving(const Array& x, const Dims& from, const Dims& to) {
  Dims order(x.rank(), -1), others = x.dimsFrom(0);
  if (from.size() != to.size()) refuse("has not one destination for each source");
  for (auto [source, destination] : llvm::zip(x.dims(from), x.dims(to))) {
    order[destination] = source;
    std::erase(others, source);
  }
  for (const int64_t other : others) *llvm::find(order, -1) = other;
  return {order};
}

Views moved(Call& call, const Array& x) {
  if (x.rank() == 0) return {View()};
  return {{moving(x, call.integers("source"), call.integers("destination"))}};
}

// As Python takes the bounds of a slice.
int64_t bound(int64_t given, int64_t size) {
  return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
}

Sliced sliceOf(const Array& x, int64_t dim, int64_t start, int64_t end, int64_t step = 1) {
  if (step < 1) refuse("the step ", step, " is not positive");
  dim = x.dim(dim);
  start = bound(start, x.shape[dim]);
  const int64_t span = bound(end, x.shape[dim]) - start;
  const int64_t count = span > 0 ? (span - 1) / step + 1 : 0;
  return {dim, start, count, count > 1 ? step : 1};
}

Views sliced(Call& call, const Array& x) {
  return {{sliceOf(x, call.integer("dim", 0), call.integer("start", 0),
                   call.integer("end", INT64_MAX), call.integer("step", 1))}};
}

// A number that `item` read comes as a tensor.
Views narrowed(Call& call, const Array& x) {
  const int64_t dim = x.dim(call.integer("dim")), length = call.integer("length");
  if (!call.hasTensor("start")) {
    return {{Sliced{dim, bound(call.integer("start"), x.shape[dim]), length}}};
  }
  const Array start = reshape(call.operand("start", DType::I64), {});
  const Array first = where(start < start.scalar(0), plus(start, x.shape[dim]), start);
  return {{Picked{dim, first + positions(call.builder(), length)}}};
}

View selection(const Array& x, int64_t dim, int64_t index) {
  dim = x.dim(dim);
  if (index < -x.shape[dim] || index >= x.shape[dim]) {
    refuse("the index ", index, " is outside a dimension of size ", x.shape[dim]);
  }
  Shape shape = x.shape;
  shape.erase(shape.begin() + dim);
  return {Sliced{dim, bound(index, x.shape[dim]), 1}, Reshaped{shape}};
}

Views selected(Call& call, const Array& x) {
  if (call.hasTensor("index")) {
    return {
        {Picked{call.integer("dim"), call.operand("index", DType::I64), Negative::CountsFromEnd}}};
  }
  return {selection(x, call.integer("dim"), call.integer("index"))};
}

Views unbound(Call& call, const Array& x) {
  Views views;
  for (size_t at = 0; at < call.resultCount(); ++at) {
    views.push_back(selection(x, call.integer("dim", 0), at));
  }
  return views;
}

// The recorded results give the parts' sizes. They follow each other unless `indices` starts them.
Views splitAlong(Call& call, const Array& x, int64_t dim) {
  dim = x.dim(dim);
  const Dims starts = call.integers("indices");
  Views views;
  for (size_t at = 0, start = 0; at < call.resultCount(); ++at) {
    if (call.shape(at).size() != x.shape.size()) refuse("a part has another rank than the whole");
    const int64_t count = call.shape(at)[dim];
    views.push_back({Sliced{dim, bound(start, x.shape[dim]), count}});
    start = at < starts.size() ? bound(starts[at], x.shape[dim]) : start + count;
  }
  return views;
}

Views split(Call& call, const Array& x) { return splitAlong(call, x, call.integer("dim", 0)); }

template <int dim>
Views splitAt(Call& call, const Array& x) {
  return splitAlong(call, x, x.rank() == 1 ? 0 : dim);
}

// With the matrices flattened, a diagonal is a slice whose step is one more than a row.
View diagonalOf(const Array& x, int64_t offset, int64_t first, int64_t second) {
  const Transposed last = moving(x, {first, second}, {-2, -1});
  const int64_t rows = x.shape[x.dim(first)], columns = x.shape[x.dim(second)];
  offset = std::clamp(offset, -rows, columns);
  Shape flat;
  for (const int64_t dim : llvm::drop_end(last.order, 2)) flat.push_back(x.shape[dim]);
  flat.push_back(rows * columns);
  const int64_t count =
      offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset);
  return {last, Reshaped{flat},
          Sliced{-1, offset < 0 ? -offset * columns : offset, count, columns + 1}};
}

template <int first, int second>
Views diagonal(Call& call, const Array& x) {
  return {diagonalOf(x, call.integer("offset", 0), call.integer("dim1", first),
                     call.integer("dim2", second))};
}

Picked stepping(const Array& x, int64_t dim, int64_t start, const Shape& shape,
                const Dims& strides) {
  if (shape.size() != strides.size()) refuse("has not one stride for each size");
  ir::Builder& builder = *x.builder;
  Array indices = integers(builder, {}, {start});
  __int128_t last = start;
  int64_t trailing = std::ssize(shape);
  for (auto [size, stride] : llvm::zip(shape, strides)) {
    if (stride < 0) refuse("has a negative stride");
    last += __int128_t{size - 1} * stride;
    indices = indices + positions(builder, size, --trailing) * integers(builder, {}, {stride});
  }
  if (start < 0 || last >= x.shape[x.dim(dim)]) refuse("reaches beyond its tensor");
  return {dim, indices};
}

Views windows(Call& call, const Array& x) {
  if (x.rank() == 0) return {{Reshaped{call.shape()}}};
  const int64_t dim = x.dim(call.integer("dimension"));
  const int64_t size = call.integer("size"), step = call.integer("step");
  if (size < 1 || size > x.shape[dim] || step < 1) refuse("its windows do not fit the tensor");
  const int64_t count = (x.shape[dim] - size) / step + 1;
  Array apart{.shape = x.shape};
  apart.shape[dim] = size;
  apart.shape.insert(apart.shape.begin() + dim, count);
  const Transposed last = moving(apart, {dim + 1}, {-1});
  if (step == size || count == 1) {
    return {{Sliced{dim, 0, count * size}, Reshaped{apart.shape}, last}};
  }
  return {{stepping(x, dim, 0, {count, size}, {step, 1}), last}};
}

Views strided(Call& call, const Array& memory) {
  return {{stepping(memory, 0, call.integer("storage_offset", 0), call.shape(),
                    call.integers("stride"))}};
}

Views resized(Call& call, const Array& memory) {
  const int64_t start = call.integer("storage_offset", 0), count = elementCount(call.shape());
  if (count > memory.size() - start) refuse("growing a tensor is not supported");
  return {{Sliced{0, start, count}, Reshaped{call.shape()}}};
}

template <Views (*viewsOf)(Call&, const Array&)>
Array scattered(Call& call) {
  const Array x = call.tensor("self");
  return writeThrough(viewsOf(call, x).front(), x, call.operand("src", x.type));
}

Array onDiagonal(Call& call, const Array& values, int64_t first, int64_t second) {
  const Array zeros = broadcast(values.scalar(0), call.shape());
  const int64_t offset = call.integer(call.has("diagonal") ? "diagonal" : "offset", 0);
  return writeThrough(diagonalOf(zeros, offset, first, second), zeros, values);
}

Array embeddedDiagonal(Call& call) {
  return onDiagonal(call, call.tensor("self"), call.integer("dim1", -2), call.integer("dim2", -1));
}

Array flatDiagonal(Call& call) {
  const Array x = call.tensor("self");
  return onDiagonal(call, reshape(x, {x.size()}), 0, 1);
}

Array toOrFromDiagonal(Call& call) {
  const Array x = call.tensor("self");
  if (x.rank() == 1) return onDiagonal(call, x, 0, 1);
  return look(diagonalOf(x, call.integer("diagonal", 0), 0, 1), x);
}

}  // namespace

const std::map<std::string, ViewOp>& aliasingOps() {
  using enum ViewOp::Shares;
  static const std::map<std::string, ViewOp> kOps = [] {
    const std::vector<std::pair<std::vector<std::string>, ViewOp>> rows = {
        {{"alias", "lift_fresh", "real", "imag", "conj", "_conj", "resolve_conj", "resolve_neg",
          "requires_grad"},
         {same}},
        {{"contiguous"}, {same, IfLaidAlike}},
        {{"detach", "data"}, {.views = same, .detaches = true}},
        {{"view", "view_as", "_unsafe_view", "_reshape_alias", "unflatten", "squeeze", "unsqueeze",
          "atleast_1d.default", "atleast_2d.default", "atleast_3d.default"},
         {reshaped}},
        {{"reshape", "reshape_as", "flatten", "ravel"}, {reshaped, IfStridesAllow}},
        {{"expand", "expand_as", "broadcast_to"}, {expanded}},
        {{"permute"}, {permuted}},
        {{"transpose", "swapdims"}, {[](Call& call, const Array& x) {
           return swapped(x, call.integer("dim0"), call.integer("dim1"));
         }}},
        {{"swapaxes"}, {[](Call& call, const Array& x) {
           return swapped(x, call.integer("axis0"), call.integer("axis1"));
         }}},
        {{"mT", "mH", "adjoint"}, {[](Call&, const Array& x) { return swapped(x, -2, -1); }}},
        {{"t", "numpy_T", "matrix_H"}, {reversed}},
        {{"movedim", "moveaxis"}, {moved}},
        {{"slice"}, {sliced}},
        {{"narrow"}, {narrowed}},
        {{"select"}, {selected}},
        {{"unbind"}, {unbound}},
        {{"view_as_complex"},
         {[](Call&, const Array& x) { return Views{selection(x, -1, 0), selection(x, -1, 1)}; }}},
        {{"split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_split_with_sizes",
          "unsafe_chunk", "tensor_split.sections", "tensor_split.indices"},
         {split}},
        {{"vsplit"}, {splitAt<0>}},
        {{"hsplit"}, {splitAt<1>}},
        {{"dsplit"}, {splitAt<2>}},
        {{"diagonal"}, {diagonal<0, 1>}},
        {{"linalg_diagonal"}, {diagonal<-2, -1>}},
        {{"unfold"}, {windows}},
        {{"as_strided"}, {.views = strided, .seesMemory = true}},
        {{"resize", "resize_as"}, {.views = resized, .seesMemory = true}}};
    std::map<std::string, ViewOp> ops;
    for (const auto& [names, op] : rows) {
      for (const std::string& name : names) ops[name] = op;
    }
    return ops;
  }();
  return kOps;
}

Translations viewOps() {
  return {{"slice_scatter", scattered<sliced>},
          {"select_scatter", scattered<selected>},
          {"diagonal_scatter", scattered<diagonal<0, 1>>},
          {"diag_embed", embeddedDiagonal},
          {"diagflat", flatDiagonal},
          {"diag", toOrFromDiagonal}};
}

}  // namespace partita::torch_import
