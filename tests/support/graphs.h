#pragma once

#include <filesystem>
#include <random>

#include "gtest/gtest.h"

#include "ir/builder/builder.h"
#include "ir/interpreter/interpreter.h"

namespace partita::testing {

// An empty graph in a context of its own.
struct Graph {
  std::unique_ptr<mlir::MLIRContext> context = ir::createContext();
  mlir::OwningOpRef<mlir::ModuleOp> owner = ir::createGraph(*context);
  mlir::ModuleOp module = *owner;
  ir::Builder builder{module};
};

std::filesystem::path casePath(const std::string& name);  // Under tests/cases.
ir::NamedTensors readNamedTensors(const std::filesystem::path& file);

// Floats in [-2, 2]; integers in [0, limit).
ir::Tensor randomTensor(DType type, const Shape& shape, std::mt19937& random, int64_t limit = 5);

// Every tensor of `want` is in `have`, floats within `tolerance` times the largest finite value.
// Where `mask` is 0, the rows of a three-dimensional tensor need only be finite.
::testing::AssertionResult areClose(const ir::NamedTensors& have, const ir::NamedTensors& want,
                                    double tolerance = 2e-4, const ir::Tensor* mask = nullptr);

// Against the case's expected.safetensors, with its attention mask.
::testing::AssertionResult matchesCase(const ir::NamedTensors& have, const std::string& name,
                                       double tolerance = 2e-4);

// How many ops are of a kind that ir::kindOf names.
int countOps(mlir::ModuleOp graph, const std::string& kind);

}  // namespace partita::testing
