#pragma once

// A router is the top_k that makes an expert layer's choices. A training step logs how even its
// load is, and may add transformers' load-balancing loss; see passes/autodiff/balance.h.

#include "ir/dialect/dialect.h"

namespace partita::ir {

constexpr llvm::StringLiteral kRouterAttr = "partita.router";
constexpr llvm::StringLiteral kRouterLossAttr = "partita.router_loss";

// What the operand of the top_k is.
enum class RouterScores {
  Logits,         // The loss takes their softmax over the experts.
  Probabilities,  // That softmax itself.
  Other,          // Sigmoids, or scores with a bias or a mask. The loss is not defined for them.
};

struct Router {
  TopKOp op;
  RouterScores scores = RouterScores::Other;
  double lossWeight = 0;  // All of a model's routers share one loss, and so one weight.
};

// `choices` is the result of a top_k.
void markRouter(mlir::Value choices, RouterScores scores, double lossWeight = 0);
// In the graph's order.
std::vector<Router> routersOf(mlir::ModuleOp graph);

}  // namespace partita::ir
