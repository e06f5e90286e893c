#include "compiler/import/onnx/dimensions.h"

#include "llvm/ADT/STLExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::onnx_import {
namespace {

// In the order that the inputs have them.
std::vector<std::string> symbolsOf(const std::vector<Port>& inputs) {
  std::vector<std::string> symbols;
  for (const Port& input : inputs) {
    if (!input.shape) {
      refuse("the input ", printable(input.name),
             " is not declared as a tensor with a shape; export the model with one");
    }
    for (const Port::Dimension& dimension : *input.shape) {
      const auto* symbol = std::get_if<std::string>(&dimension);
      if (symbol != nullptr && !llvm::is_contained(symbols, *symbol)) symbols.push_back(*symbol);
    }
  }
  return symbols;
}

}  // namespace

BoundDims bindDimensions(const std::vector<Port>& inputs, const ImportRequest& options) {
  return arrays::bindSymbols(symbolsOf(inputs), options.dims, options.fallbackDims);
}

Shape boundShape(const Port& input, const BoundDims& dims) {
  Shape shape;
  for (const Port::Dimension& dimension : *input.shape) {
    const auto* symbol = std::get_if<std::string>(&dimension);
    shape.push_back(symbol != nullptr ? dims.at(*symbol) : std::get<int64_t>(dimension));
  }
  return shape;
}

}  // namespace partita::onnx_import
