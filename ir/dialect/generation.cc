#include "ir/dialect/generation.h"

namespace partita::ir {
namespace {

constexpr llvm::StringLiteral kGenerationAttr = "partita.generation";
constexpr llvm::StringLiteral kCountAttr = "partita.count";

// The attribute lists these, and then the stop tokens.
constexpr std::array kFields = {
    &ProgramGeneration::maxBatchTokens, &ProgramGeneration::maxSequences,
    &ProgramGeneration::maxContext,     &ProgramGeneration::cachePages,
    &ProgramGeneration::window,         &ProgramGeneration::vocabulary};

}  // namespace

std::optional<ProgramGeneration> generationOf(mlir::ModuleOp graph) {
  const auto attribute = graph->getAttrOfType<mlir::DenseI64ArrayAttr>(kGenerationAttr);
  if (!attribute || attribute.size() < std::ssize(kFields)) return std::nullopt;
  const llvm::ArrayRef<int64_t> numbers = attribute;
  ProgramGeneration generation{.stopIds = numbers.drop_front(kFields.size()).vec()};
  for (auto [field, number] : llvm::zip(kFields, numbers)) generation.*field = number;
  return generation;
}

void setGeneration(mlir::ModuleOp graph, const ProgramGeneration& generation) {
  Shape numbers;
  for (const auto field : kFields) numbers.push_back(generation.*field);
  llvm::append_range(numbers, generation.stopIds);
  graph->setAttr(kGenerationAttr, mlir::DenseI64ArrayAttr::get(graph.getContext(), numbers));
}

Count countOf(mlir::Operation* op) {
  const auto name = op->getAttrOfType<mlir::StringAttr>(kCountAttr);
  return !name ? Count::Fixed : name == "tokens" ? Count::Tokens : Count::Sequences;
}

void setCount(mlir::Operation* op, Count count) {
  if (count == Count::Fixed) return;
  op->setAttr(kCountAttr, mlir::StringAttr::get(op->getContext(),
                                                count == Count::Tokens ? "tokens" : "sequences"));
}

}  // namespace partita::ir
