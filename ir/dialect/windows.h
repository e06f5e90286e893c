#pragma once

// The attributes of ir/dialect/convolution_ops.td, which the step's statements have too.

#include <array>

#include "base/program/windows.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

struct WindowAttribute {
  const char* name;
  int64_t WindowAxis::* member;
};

constexpr std::array<WindowAttribute, 6> kWindowAttributes{{{"input_size", &WindowAxis::input},
                                                            {"output_size", &WindowAxis::output},
                                                            {"kernel", &WindowAxis::taps},
                                                            {"strides", &WindowAxis::stride},
                                                            {"dilations", &WindowAxis::dilation},
                                                            {"pads", &WindowAxis::pad}}};

// Says what is wrong with the op's attributes, or nothing. The next needs them to be right.
std::string findWindowsFault(mlir::Operation* op);
Windows windowsOf(mlir::Operation* op);

llvm::SmallVector<mlir::NamedAttribute> windowAttributes(mlir::MLIRContext* context,
                                                         llvm::ArrayRef<WindowAxis> axes);
// Those that the op has.
llvm::SmallVector<mlir::NamedAttribute> windowAttributes(mlir::Operation* op);

// What each factor of a convolution is. All are ascending.
struct ConvolutionFactors {
  ConvolutionFactors(const FactorMap& map, Convolved gives);

  Factors batch, groups, channels, filters;
  Factors inputs, outputs, taps;  // The three tensors' spaces.
};

// Likewise for a pool.
struct PoolFactors {
  PoolFactors(const FactorMap& map, Pooling pooling);

  Factors shared, inputs, outputs;
};

// Whether the result lies in the input's space.
inline bool spreads(Pooling pooling) {
  return pooling == Pooling::Spread || pooling == Pooling::MaxSpread;
}

}  // namespace partita::ir
