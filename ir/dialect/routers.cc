#include "ir/dialect/routers.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

// In the order of RouterScores.
constexpr llvm::StringLiteral kScoreNames[] = {"logits", "probabilities", "other"};

}  // namespace

void markRouter(mlir::Value choices, RouterScores scores, double lossWeight) {
  auto op = llvm::cast<TopKOp>(choices.getDefiningOp());
  mlir::OpBuilder builder(op);
  op->setAttr(kRouterAttr, builder.getStringAttr(kScoreNames[static_cast<size_t>(scores)]));
  op->removeAttr(kRouterLossAttr);
  if (lossWeight != 0) op->setAttr(kRouterLossAttr, builder.getF64FloatAttr(lossWeight));
}

std::vector<Router> routersOf(mlir::ModuleOp graph) {
  std::vector<Router> routers;
  for (TopKOp op : bodyOf(graph).getOps<TopKOp>()) {
    if (!op->hasAttr(kRouterAttr)) continue;
    const auto name = op->getAttrOfType<mlir::StringAttr>(kRouterAttr);
    const auto* found = llvm::find(kScoreNames, name ? name.getValue() : "");
    const auto weight = op->getAttrOfType<mlir::FloatAttr>(kRouterLossAttr);
    if (found == std::end(kScoreNames) || (!weight && op->hasAttr(kRouterLossAttr))) {
      refuse(printable(nameOf(op)), ": give ", kRouterAttr.str(), R"( as "logits", )",
             R"("probabilities" or "other", and any )", kRouterLossAttr.str(), " as a float");
    }
    routers.push_back({op, static_cast<RouterScores>(found - std::begin(kScoreNames)),
                       weight ? weight.getValueAsDouble() : 0});
  }
  return routers;
}

}  // namespace partita::ir
