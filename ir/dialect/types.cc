#include "ir/dialect/types.h"

#include <cstring>

#include "base/support/error.h"
#include "base/tensors/storage_types.h"

namespace partita::ir {
namespace {

mlir::RankedTensorType typeOf(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}

LayoutAttr encodingOf(mlir::Value value) {
  return llvm::dyn_cast_or_null<LayoutAttr>(typeOf(value).getEncoding());
}

mlir::Type elementType(mlir::MLIRContext* context, DType type) {
  mlir::Builder builder(context);
  if (type == DType::F16) return builder.getF16Type();
  if (type == DType::BF16) return builder.getBF16Type();
  if (type == DType::F8E4M3) return builder.getType<mlir::Float8E4M3FNType>();
  if (type == DType::F8E5M2) return builder.getType<mlir::Float8E5M2Type>();
  if (type == DType::F32 || type == DType::F64) return builder.getF32Type();
  if (isFloat(type)) fail("internal error: ", nameOf(type), " has no MLIR type");
  return builder.getIntegerType(type == DType::Bool ? 1 : factsOf(type).bits);
}

// Partita_Tensor of ops.td admits no other type.
DType toDType(mlir::Type element) {
  if (element.isF32()) return DType::F32;
  if (element.isBF16()) return DType::BF16;
  if (element.isF16()) return DType::F16;
  if (llvm::isa<mlir::Float8E4M3FNType>(element)) return DType::F8E4M3;
  if (llvm::isa<mlir::Float8E5M2Type>(element)) return DType::F8E5M2;
  return element.isInteger(1) ? DType::Bool : element.isInteger(32) ? DType::I32 : DType::I64;
}

template <class Stored, class Number>
Stored as(Number number) {
  return Stored(static_cast<std::conditional_t<kIsNarrowFloat<Stored>, float, Stored>>(number));
}

double toDouble(llvm::APFloat value) {
  bool losesInfo = false;
  value.convert(llvm::APFloat::IEEEdouble(), llvm::APFloat::rmNearestTiesToEven, &losesInfo);
  return value.convertToDouble();
}

int64_t toInteger(const llvm::APInt& value) {
  return value.getBitWidth() == 1 ? value.getBoolValue() : value.getSExtValue();
}

}  // namespace

DType computeTypeFor(DType fileType) {
  if (isFloat(fileType)) return DType::F32;
  if (fileType == DType::Bool) return DType::Bool;
  return byteWidth(fileType) < 4 || fileType == DType::I32 ? DType::I32 : DType::I64;
}

mlir::RankedTensorType tensorType(mlir::MLIRContext* context, DType type, const Shape& shape) {
  return mlir::RankedTensorType::get(shape, elementType(context, type));
}

mlir::RankedTensorType partitionedType(mlir::MLIRContext* context, DType type, const Shape& shape,
                                       const Mesh& mesh, const Layout& layout) {
  return mlir::RankedTensorType::get(largestLocalShape(mesh, layout, shape),
                                     elementType(context, type),
                                     toAttribute(context, shape, layout));
}

DType dtypeOf(mlir::Value value) { return toDType(typeOf(value).getElementType()); }

Shape shapeOf(mlir::Value value) {
  const LayoutAttr layout = encodingOf(value);
  return (layout ? layout.getGlobalShape() : typeOf(value).getShape()).vec();
}

Shape largestLocalShapeOf(mlir::Value value) { return typeOf(value).getShape().vec(); }

size_t rankOf(mlir::Value value) { return typeOf(value).getRank(); }

bool isPartitioned(mlir::Value value) { return static_cast<bool>(encodingOf(value)); }

Layout layoutOf(mlir::Value value) {
  const LayoutAttr layout = encodingOf(value);
  return layout ? toLayout(layout) : Layout::whole(rankOf(value));
}

LayoutAttr toAttribute(mlir::MLIRContext* context, const Shape& shape, const Layout& layout) {
  llvm::SmallVector<mlir::DenseI32ArrayAttr> dims;
  for (const Axes& axes : layout.dims) dims.push_back(mlir::DenseI32ArrayAttr::get(context, axes));
  return LayoutAttr::get(context, shape, dims,
                         mlir::DenseI32ArrayAttr::get(context, layout.partial),
                         static_cast<unsigned>(layout.reduction));
}

Layout toLayout(LayoutAttr attribute) {
  Layout layout{{},
                attribute.getPartial().asArrayRef().vec(),
                static_cast<Reduction>(attribute.getReduction())};
  for (mlir::DenseI32ArrayAttr axes : attribute.getDims()) {
    layout.dims.push_back(axes.asArrayRef().vec());
  }
  return layout;
}

mlir::DenseElementsAttr toAttribute(mlir::MLIRContext* context, const Tensor& tensor) {
  const mlir::RankedTensorType type = tensorType(context, tensor.type, tensor.shape);
  if (tensor.type == DType::Bool) {
    llvm::SmallVector<bool> bits;
    for (Scalar value : tensor.values) bits.push_back(value.integer != 0);
    return mlir::DenseElementsAttr::get(type, bits);
  }
  std::vector<char> bytes;
  // A tensor of f64 is stored as its type says, in f32.
  visitStorageType(toDType(type.getElementType()), [&]<class Stored>(Stored) {
    bytes.resize(tensor.size() * sizeof(Stored));
    for (auto [at, value] : llvm::enumerate(tensor.values)) {
      const Stored stored =
          std::is_integral_v<Stored> ? as<Stored>(value.integer) : as<Stored>(value.real);
      std::memcpy(&bytes[at * sizeof stored], &stored, sizeof stored);
    }
  });
  return mlir::DenseElementsAttr::getFromRawBuffer(type, bytes);
}

Tensor toTensor(ConstantOp constant) {
  const auto stored = llvm::cast<mlir::DenseElementsAttr>(constant.getValue());
  Tensor tensor{dtypeOf(constant), shapeOf(constant), {}};
  tensor.values.reserve(stored.size());
  if (tensor.type == DType::F32) {
    for (float value : stored.getValues<float>()) tensor.values.push_back({.real = value});
  } else if (isFloat(tensor.type)) {
    for (const llvm::APFloat& value : stored.getValues<llvm::APFloat>()) {
      tensor.values.push_back({.real = toDouble(value)});
    }
  } else {
    for (const llvm::APInt& value : stored.getValues<llvm::APInt>()) {
      tensor.values.push_back({.integer = toInteger(value)});
    }
  }
  return tensor;
}

std::optional<double> splatOf(mlir::Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  if (!constant || !constant.getValue().isSplat()) return std::nullopt;
  const auto stored = llvm::cast<mlir::DenseElementsAttr>(constant.getValue());
  if (isFloat(dtypeOf(value))) return toDouble(stored.getSplatValue<llvm::APFloat>());
  return static_cast<double>(toInteger(stored.getSplatValue<llvm::APInt>()));
}

}  // namespace partita::ir
