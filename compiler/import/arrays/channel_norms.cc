#include "compiler/import/arrays/channel_norms.h"

#include "base/program/training.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"

namespace partita::arrays {

Array alongChannels(const Array& values, const Array& x) {
  x.held();
  if (x.rank() < 2 || values.shape != Shape{x.shape[1]}) {
    refuse("the shape ", toString(values.shape), " is not that of the channels of ",
           toString(x.shape));
  }
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.shape[1];
  return reshape(values, shape);
}

Array Affine::operator()(const Array& x) const {
  const Array scaled = scale ? x * alongChannels(*scale, x) : x;
  return bias ? scaled + alongChannels(*bias, x) : scaled;
}

Moments momentsOf(const Array& x) {
  x.held();
  Dims others = x.dimsFrom(0);
  std::erase(others, x.dim(1));
  const Array mean = meanOver(x, others);
  // The variance's slope by the mean is 0, which would take a sum over the batch to find.
  const Array centered = x - alongChannels(withoutGradient(mean), x);
  return {mean, meanOver(centered * centered, others)};
}

Array normalized(const Array& x, const Moments& moments, double epsilon, const Affine& affine) {
  Array factor = alongChannels(apply(Function::Rsqrt, {moments.variance + epsilon}), x);
  if (affine.scale) factor = factor * alongChannels(*affine.scale, x);
  return Affine{.bias = affine.bias}((x - alongChannels(moments.mean, x)) * factor);
}

Array whileTraining(const Array& now, const Array& stored) {
  mlir::Block& body = *now.held().getParentBlock();
  auto input = llvm::dyn_cast<ir::InputOp>(body.front());
  if (!input || input.getLabel() != training::kDrops) {
    input = now.builder->input(training::kDrops, {}, DType::Bool, 1).getDefiningOp<ir::InputOp>();
    input->moveBefore(&body.front());
  }
  return where({now.builder, DType::Bool, {}, input}, now, stored);
}

Array inGroups(const Array& x, int64_t groups) {
  if (x.rank() < 2 || groups < 1 || x.shape[1] % groups != 0) {
    refuse("the shape ", toString(x.shape), " has no ", groups, " equal groups of channels");
  }
  Shape shape = x.shape;
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  return reshape(x, shape);
}

Array standardized(const Array& x, double epsilon) {
  if (x.rank() < 3) refuse("the shape ", toString(x.shape), " has nothing to normalise");
  return x.with(x.builder->norm({x.held()}, x.dimsFrom(2), epsilon, /*centered=*/true));
}

}  // namespace partita::arrays
