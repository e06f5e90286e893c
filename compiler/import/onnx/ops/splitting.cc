// Split, and the sequences that PyTorch's exporters make of `split`, `chunk` and `unbind`.

#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

std::vector<Array> cut(const Array& x, int64_t dim, const Dims& sizes) {
  const auto cannot = [&] {
    refuse("cannot split axis ", dim, " of ", toString(x.shape), " into ", toString(sizes));
  };
  std::vector<Array> parts;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > x.shape[dim] - start) cannot();
    parts.push_back(slice(x, dim, start, size));
    start += size;
  }
  if (start != x.shape[dim]) cannot();
  return parts;
}

// The last takes what is left.
Dims chunksOf(int64_t total, int64_t size, int64_t count) {
  constexpr int64_t kMostParts = 1 << 16;
  if (count > kMostParts) refuse("makes ", count, " parts; at most ", kMostParts, " are supported");
  Dims sizes(count, size);
  if (count > 0) sizes.back() = total - size * (count - 1);
  return sizes;
}

Array split(Call& call) {
  const Array x = call.operand(0);
  const int64_t dim = x.dim(call.integer("axis", 0));
  const int64_t total = x.shape[dim];
  const auto count = static_cast<int64_t>(call.resultCount());
  if (count == 0) refuse("has no results");
  std::optional<Dims> sizes = call.integersOf("split", 1);
  if (!sizes || sizes->empty()) {
    sizes = call.opset() < 18 ? Dims(count, total / count)
                              : chunksOf(total, ceilDiv(total, count), count);
  }
  if (std::ssize(*sizes) != count || call.integer("num_outputs", count) != count) {
    refuse("has ", count, " results, but another number of parts");
  }
  const std::vector<Array> parts = cut(x, dim, *sizes);
  for (auto [index, part] : llvm::enumerate(parts)) call.give(index, part);
  return parts.front();
}

Array sequenceOf(std::vector<Array> items) {
  return {.items = std::make_shared<const std::vector<Array>>(std::move(items))};
}

Array splitToSequence(Call& call) {
  const Array x = call.operand(0);
  const int64_t dim = x.dim(call.integer("axis", 0));
  const bool keepsDim = call.flag("keepdims", true) || call.has(1);
  if (call.has(1) && call.operand(1).rank() > 0) return sequenceOf(cut(x, dim, call.integersOf(1)));
  const int64_t total = x.shape[dim];
  const int64_t size = call.has(1) ? call.integersOf(1).front() : 1;
  if (size < 1) refuse("cannot make parts of size ", size);
  std::vector<Array> parts =
      cut(x, dim, chunksOf(total, size, total == 0 ? 0 : (total - 1) / size + 1));
  if (!keepsDim) {
    for (Array& part : parts) part = element(part, dim, 0);
  }
  return sequenceOf(std::move(parts));
}

Array sequenceConstruct(Call& call) { return sequenceOf(call.operands()); }

Array sequenceAt(Call& call) {
  const std::vector<Array>& items = call.sequence(0);
  const int64_t count = std::ssize(items);
  const int64_t at = call.scalarOf(1).integer(0);
  if (at < -count || at >= count) refuse("a sequence of ", count, " has no item ", at);
  return items[at < 0 ? at + count : at];
}

Array sequenceLength(Call& call) {
  return integers(call.builder(), {}, {std::ssize(call.sequence(0))});
}

Array concatFromSequence(Call& call) {
  std::vector<Array> parts = call.sequence(0);
  const int64_t axis = call.required<int64_t>("axis");
  if (call.flag("new_axis")) {
    for (Array& part : parts) part = unsqueeze(part, {axis});
  }
  return concatenate(parts, axis);
}

}  // namespace

Translations splittingOps() {
  return {{"Split", split},
          {"SplitToSequence", splitToSequence},
          {"SequenceConstruct", sequenceConstruct},
          {"SequenceAt", sequenceAt},
          {"SequenceLength", sequenceLength},
          {"ConcatFromSequence", concatFromSequence}};
}

}  // namespace partita::onnx_import
