#pragma once

// Between MLIR's types and attributes and the plain ones of base/.

#include "ir/dialect/dialect.h"

namespace partita::ir {

// The type that a program holds a file's type in: floats are f32 until the precision is set.
DType computeTypeFor(DType fileType);

mlir::RankedTensorType tensorType(mlir::MLIRContext* context, DType type, const Shape& shape);
mlir::RankedTensorType partitionedType(mlir::MLIRContext* context, DType type, const Shape& shape,
                                       const Mesh& mesh, const Layout& layout);

DType dtypeOf(mlir::Value value);
// The shape of the whole tensor, partitioned or not.
Shape shapeOf(mlir::Value value);
Shape largestLocalShapeOf(mlir::Value value);
size_t rankOf(mlir::Value value);
bool isPartitioned(mlir::Value value);
// Whole before partitioning.
Layout layoutOf(mlir::Value value);

LayoutAttr toAttribute(mlir::MLIRContext* context, const Shape& shape, const Layout& layout);
Layout toLayout(LayoutAttr attribute);

mlir::DenseElementsAttr toAttribute(mlir::MLIRContext* context, const Tensor& tensor);
Tensor toTensor(ConstantOp constant);
// The one value of a constant whose elements are all the same.
std::optional<double> splatOf(mlir::Value value);

using partita::shapeOf;

}  // namespace partita::ir
