#pragma once

// What convolutions and pools cost. The step and the planner both ask here.

#include "backend/graph/work.h"
#include "ir/dialect/windows.h"

namespace partita::backend {

// At one rank's sizes.
struct ConvolutionSizes {
  ir::Convolved gives = ir::Convolved::Output;
  int64_t batch = 1, groups = 1, channels = 1, filters = 1;
  Windows windows;
  DType type = DType::F32, outType = DType::F32;
};

// The product that it would be if its windows were stored. But it moves only its own tensors.
inline Work convolutionWork(const ConvolutionSizes& of) {
  const int64_t rows = of.batch * of.windows.outputs(), depth = of.channels * of.windows.taps();
  const auto input = static_cast<double>(of.batch * of.groups * of.channels * of.windows.inputs());
  const auto output = static_cast<double>(rows * of.groups * of.filters);
  const auto weight = static_cast<double>(of.groups * of.filters * depth);
  Work work{.kind = Work::Kind::Product,
            .batch = of.groups,
            .m = rows,
            .n = of.filters,
            .k = depth,
            .isHalf = of.type != DType::F32};
  double written = output;
  if (of.gives == ir::Convolved::Input) {
    std::swap(work.n, work.k);
    written = input;
  } else if (of.gives == ir::Convolved::Weight) {
    std::swap(work.m, work.k);
    written = weight;
  }
  // Such a convolution has too few sums for tensor cores.
  if (of.channels == 1) work = {.kind = Work::Kind::Kernel, .instructions = work.flops() / 2};
  work.readBytes = (input + output + weight - written) * static_cast<double>(byteWidth(of.type));
  work.writtenBytes = written * static_cast<double>(byteWidth(of.outType));
  return work;
}

inline Work poolWork(ir::Pooling pooling, int64_t count, const Windows& windows, DType type) {
  const auto inputs = static_cast<double>(count * windows.inputs());
  const auto outputs = static_cast<double>(count * windows.outputs());
  const auto width = static_cast<double>(byteWidth(type));
  Work work{Work::Kind::Kernel, inputs * width, outputs * width,
            std::max(inputs, outputs * static_cast<double>(windows.taps()))};
  if (ir::spreads(pooling)) std::swap(work.readBytes, work.writtenBytes);
  if (pooling == ir::Pooling::MaxSpread) work.readBytes += inputs * width;
  return work;
}

}  // namespace partita::backend
