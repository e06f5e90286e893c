#include "ir/dialect/windows.h"

#include "base/support/error.h"

namespace partita::ir {
namespace {

// So that no product of two of an axis's numbers overflows.
constexpr int64_t kLargest = int64_t{1} << 31;

llvm::ArrayRef<int64_t> numbersOf(mlir::Operation* op, const WindowAttribute& attribute) {
  const auto numbers = op->getAttrOfType<mlir::DenseI64ArrayAttr>(attribute.name);
  return numbers ? numbers.asArrayRef() : llvm::ArrayRef<int64_t>();
}

}  // namespace

std::string findWindowsFault(mlir::Operation* op) {
  const size_t count = numbersOf(op, kWindowAttributes[0]).size();
  if (count < 1 || count > kWindowAxes) return concat("has ", count, " dimensions, not 1 to 3");
  for (const WindowAttribute& attribute : kWindowAttributes) {
    const Shape numbers = numbersOf(op, attribute).vec();
    const bool isPad = attribute.member == &WindowAxis::pad;
    const auto isFit = [&](int64_t n) { return n > (isPad ? -kLargest : 0) && n < kLargest; };
    if (numbers.size() != count || !llvm::all_of(numbers, isFit)) {
      return concat("`", attribute.name, "` is ", toString(numbers), ", not ", count,
                    isPad ? "" : " positive", " numbers below 2^31");
    }
    double product = 1;
    for (const int64_t number : numbers) product *= static_cast<double>(number);
    if (product > 0x1p62) return concat("`", attribute.name, "` is too large");
  }
  return "";
}

Windows windowsOf(mlir::Operation* op) {
  Windows windows;
  for (const WindowAttribute& attribute : kWindowAttributes) {
    const llvm::ArrayRef<int64_t> numbers = numbersOf(op, attribute);
    for (auto [at, number] : llvm::enumerate(numbers))
      windows.axes[kWindowAxes - numbers.size() + at].*attribute.member = number;
  }
  return windows;
}

llvm::SmallVector<mlir::NamedAttribute> windowAttributes(mlir::MLIRContext* context,
                                                         llvm::ArrayRef<WindowAxis> axes) {
  mlir::Builder builder(context);
  llvm::SmallVector<mlir::NamedAttribute> attributes;
  for (const WindowAttribute& attribute : kWindowAttributes) {
    Shape numbers;
    for (const WindowAxis& axis : axes) numbers.push_back(axis.*attribute.member);
    attributes.emplace_back(attribute.name, builder.getDenseI64ArrayAttr(numbers));
  }
  return attributes;
}

llvm::SmallVector<mlir::NamedAttribute> windowAttributes(mlir::Operation* op) {
  llvm::SmallVector<mlir::NamedAttribute> attributes;
  for (const WindowAttribute& attribute : kWindowAttributes)
    attributes.emplace_back(attribute.name, op->getAttr(attribute.name));
  return attributes;
}

ConvolutionFactors::ConvolutionFactors(const FactorMap& map, Convolved gives) {
  // The verifier asks for the rule before it counts the operands.
  const auto operand = [&](size_t at) {
    return at < map.operands.size() ? sorted(map.operands[at]) : Factors();
  };
  const Factors result = sorted(map.result);
  const Factors input = gives == Convolved::Input ? result : operand(0);
  const Factors weight = gives == Convolved::Weight ? result : operand(1);
  const Factors output =
      gives == Convolved::Output ? result : operand(gives == Convolved::Input ? 0 : 1);
  groups = common(common(input, weight), output);
  batch = without(common(input, output), groups);
  channels = without(common(input, weight), groups);
  filters = without(common(weight, output), groups);
  inputs = without(without(input, weight), output);
  outputs = without(without(output, weight), input);
  taps = without(without(weight, input), output);
}

PoolFactors::PoolFactors(const FactorMap& map, Pooling pooling) {
  const Factors values = map.operands.empty() ? Factors() : sorted(map.operands[0]);
  shared = common(values, map.result);
  inputs = without(values, shared);
  outputs = without(sorted(map.result), shared);
  if (spreads(pooling)) std::swap(inputs, outputs);
}

}  // namespace partita::ir
