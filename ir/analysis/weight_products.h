#pragma once

// The products of a model with its weights, and what each is for.

#include "ir/dialect/dialect.h"

namespace partita::ir {

// A dot or a grouped dot, one of whose operands is a parameter, or a copy, a cast or a slice of it.
struct WeightProduct {
  enum class Role {
    Layer,
    Head,    // Outside the repeated blocks, with no other such product between it and an output.
    Router,  // It scores the experts, or weighs their biases by those scores.
  };

  mlir::Operation* op = nullptr;
  size_t operand = 0;
  ParameterOp weight;
  std::vector<bool> isSummed;  // For each of the weight's dimensions.
  Role role = Role::Layer;
};

// In the graph's order. It must have its blocks, and no gradients yet.
std::vector<WeightProduct> findWeightProducts(mlir::ModuleOp graph);

}  // namespace partita::ir
