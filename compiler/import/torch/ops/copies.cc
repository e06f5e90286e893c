// Ops that copy elements to other places or types.

#include "base/support/text.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Array converted(Call& call) {
  call.ignore({"copy", "other"});
  return call.operand("self", call.type());
}

Array copy(Call& call) {
  call.ignore({"self"});
  Array source = call.operand("src", call.type());
  // A source may have more leading dimensions, of size 1.
  while (source.shape.size() > call.shape().size()) source = element(source, 0, 0);
  return broadcast(source, call.shape());
}

std::vector<Array> partsOf(Call& call) {
  std::vector<Array> parts = call.tensors("tensors");
  for (Array& part : parts) part = cast(part, call.type());
  return parts;
}

Array joined(Call& call) { return concatenate(partsOf(call), call.integer("dim", 0)); }

Array stacked(Call& call) {
  const int64_t dim = call.integer("dim", 0);
  std::vector<Array> parts = partsOf(call);
  for (Array& part : parts) part = unsqueeze(part, {dim});
  return concatenate(parts, dim);
}

// A vector becomes a column where `isColumn`, and otherwise a row.
template <int dim, int leastRank, bool isColumn = false>
Array stackedAt(Call& call) {
  std::vector<Array> parts = partsOf(call);
  for (Array& part : parts) {
    while (part.rank() < leastRank) part = unsqueeze(part, {isColumn || part.rank() == 2 ? -1 : 0});
  }
  return concatenate(parts, call.shape().size() == 1 ? 0 : dim);
}

Array flipped(Array x, const Dims& dims) {
  if (x.rank() == 0) return x;
  for (const int64_t dim : x.dims(dims)) x = slice(x, dim, x.shape[dim] - 1, x.shape[dim], -1);
  return x;
}

Array rolled(Call& call) {
  const Dims shifts = call.integers("shifts");
  Dims dims = call.integers("dims");
  Array x = call.tensor("self");
  if (dims.empty()) {
    x = reshape(x, {x.size()});
    dims = {0};
  }
  if (shifts.size() != dims.size()) refuse("has not one shift for each dimension");
  for (auto [shift, dim] : llvm::zip(shifts, dims)) {
    const int64_t size = std::max<int64_t>(x.shape[x.dim(dim)], 1);
    const int64_t moved = (shift % size + size) % size;
    x = concatenate({slice(x, dim, size - moved, moved), slice(x, dim, 0, size - moved)}, dim);
  }
  return reshape(x, call.shape());
}

Array rotated(Call& call) {
  const Array x = call.tensor("self");
  const Dims plane = x.dims(call.has("dims") ? call.integers("dims", 2) : Dims{0, 1});
  const int64_t turns = (call.integer("k", 1) % 4 + 4) % 4;
  if (turns % 2 == 0) return turns == 0 ? x : flipped(x, plane);
  Dims order = x.dimsFrom(0);
  std::swap(order[plane[0]], order[plane[1]]);
  return transpose(flipped(x, {plane[turns == 1 ? 1 : 0]}), order);
}

Array repeated(Call& call) {
  call.ignore({"repeats", "dims"});
  const Array x = call.tensor("self");
  if (x.isEmpty() || x.shape.size() > call.shape().size()) refuse("its result has a wrong shape");
  Shape sizes(call.shape().size() - x.rank(), 1), once, all;
  llvm::append_range(sizes, x.shape);
  // A repeat is a dimension of its own, before the one that it joins.
  for (auto [size, total] : llvm::zip(sizes, call.shape())) {
    if (size > 1 && total > size) {
      once.push_back(1);
      all.push_back(total / size);
    }
    once.push_back(size);
    all.push_back(size > 1 ? size : total);
  }
  return reshape(call.main(broadcast(reshape(x, once), all)), call.shape());
}

Array broadcastTogether(Call& call) {
  std::vector<Array> all = call.tensors("tensors");
  for (auto [at, x] : llvm::enumerate(all)) call.give(at, x = broadcast(x, call.shape(at)));
  if (all.empty()) refuse("has no tensors");
  return all.front();
}

Array grid(Call& call) {
  std::vector<Array> all = call.tensors("tensors");
  const bool swaps = call.text("indexing", "ij") == "xy" && all.size() > 1;
  for (auto [at, line] : llvm::enumerate(all)) {
    Shape shape(all.size(), 1);
    shape[swaps && at < 2 ? 1 - at : at] = line.size();
    call.give(at, line = broadcast(reshape(line, shape), call.shape(at)));
  }
  if (all.empty()) refuse("has no tensors");
  return all.front();
}

template <bool isUpper>
Array triangle(Call& call) {
  const Array x = call.tensor("self");
  const int64_t rows = x.shape[x.dim(-2)], columns = x.shape.back();
  const Array edge = plus(positions(call.builder(), rows, 1),
                          std::clamp(call.integer("diagonal", 0), -rows, columns));
  const Array column = positions(call.builder(), columns);
  return where(isUpper ? edge <= column : column <= edge, x, x.scalar(0));
}

}  // namespace

Translations copyOps() {
  return {
      {"clone", converted},
      {"lift_fresh_copy", converted},
      {"to", converted},
      {"_to_copy", converted},
      {"type_as", converted},
      {"copy", copy},
      {"cat", joined},
      {"concat", joined},
      {"concatenate", joined},
      {"stack", stacked},
      {"hstack", stackedAt<1, 1>},
      {"vstack", stackedAt<0, 2>},
      {"row_stack", stackedAt<0, 2>},
      {"dstack", stackedAt<2, 3>},
      {"column_stack", stackedAt<1, 2, true>},
      {"flip", [](Call& call) { return flipped(call.tensor("self"), call.integers("dims")); }},
      {"flipud", [](Call& call) { return flipped(call.tensor("self"), {0}); }},
      {"fliplr", [](Call& call) { return flipped(call.tensor("self"), {1}); }},
      {"roll", rolled},
      {"rot90", rotated},
      {"repeat", repeated},
      {"tile", repeated},
      {"broadcast_tensors", broadcastTogether},
      {"meshgrid", grid},
      {"tril", triangle<false>},
      {"triu", triangle<true>},
  };
}

}  // namespace partita::torch_import
