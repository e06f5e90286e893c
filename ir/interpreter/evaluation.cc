#include "ir/interpreter/evaluation.h"

namespace partita::ir {
namespace {

std::vector<int64_t> offsetsIn(const Box& ranges, const Factors& tensor, const Factors& walked) {
  const Shape dense = rowMajorStrides(shapeOf(pick(ranges, tensor)));
  Shape strides(ranges.size(), 0);
  for (size_t dim = 0; dim < tensor.size(); ++dim) strides[tensor[dim]] = dense[dim];
  return stridedOffsets(shapeOf(pick(ranges, walked)), pick(strides, walked));
}

}  // namespace

Tensor Evaluation::zeroResult() const {
  return Tensor::zeros(resultType, shapeOf(pick(ranges, rule.result)));
}

std::vector<int64_t> Evaluation::inOperand(size_t index, const Factors& walked) const {
  return offsetsIn(ranges, rule.operands[index], walked);
}

std::vector<int64_t> Evaluation::inResult(const Factors& walked) const {
  return offsetsIn(ranges, rule.result, walked);
}

std::vector<int64_t> Evaluation::positions(const Factors& walked) const {
  return offsetsOf(pick(ranges, walked), wholeBox(pick(rule.sizes, walked)));
}

}  // namespace partita::ir
