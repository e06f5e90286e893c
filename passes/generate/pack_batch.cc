#include "base/support/error.h"
#include "ir/builder/builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"
#include "passes/generate/generate.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_PACKBATCH
#include "passes/passes.h.inc"

namespace {

// Each section becomes a slice of the one input, which its readers see through.
void packBatch(mlir::ModuleOp graph, const BatchLayout& layout) {
  const std::map<llvm::StringRef, std::pair<int64_t, ir::Count>> sections = {
      {ir::kTokenIdsInput, {layout.tokenIds, ir::Count::Tokens}},
      {ir::kPositionsInput, {layout.positions, ir::Count::Tokens}},
      {ir::kLastTokensInput, {layout.lastTokens, ir::Count::Sequences}},
      {ir::kSequencesInput, {layout.sequences, ir::Count::Fixed}},
      {ir::kPagesInput, {layout.pages, ir::Count::Fixed}}};
  mlir::Block& body = ir::bodyOf(graph);
  const mlir::Value batch =
      ir::Builder(graph).input(ir::kBatchInput.str(), {layout.words}, DType::I32);
  batch.getDefiningOp()->moveBefore(&body.front());
  for (ir::InputOp input : llvm::make_early_inc_range(body.getOps<ir::InputOp>())) {
    const auto section = sections.find(input.getLabel());
    if (section == sections.end()) continue;
    const auto [start, count] = section->second;
    ir::TermBuilder builder(input.getOperation());
    const ir::Term slice = builder.create<ir::SliceOp>(
        {{batch, {0}}},
        {.type = DType::I32,
         .result = {1},
         .newSizes = {{1, ir::shapeOf(input).front()}},
         .attributes = {builder.attribute("start", start), builder.attribute("step", int64_t{1})}});
    ir::setCount(slice.value.getDefiningOp(), count);
    input.replaceAllUsesWith(slice.value);
    input.erase();
  }
}

struct PackBatch : impl::PackBatchBase<PackBatch> {
  void run(mlir::ModuleOp graph) override {
    const std::optional<ProgramGeneration> generation = ir::generationOf(graph);
    if (!generation) refuse("the graph is no generation step");
    holdCachesInPlace(graph);
    packBatch(graph, generation->batchLayout());
    for (ir::OutputOp logits : ir::bodyOf(graph).getOps<ir::OutputOp>()) {
      ir::setHeldLayout(logits, Layout::whole(ir::rankOf(logits.getValue())));
    }
  }
};

}  // namespace

void holdCachesInPlace(mlir::ModuleOp graph) {
  for (ir::PagedAttentionOp op : ir::bodyOf(graph).getOps<ir::PagedAttentionOp>()) {
    const ir::FactorRule rule = op.factorRule();
    const ir::Strategy strategy = ir::strategyOf(op).value_or(ir::Strategy(rule.sizes.size()));
    for (const size_t cache : {ir::kKeyCache, ir::kValueCache}) {
      ir::setHeldLayout(op->getOperand(cache).getDefiningOp(), rule.operandLayout(cache, strategy));
    }
  }
}

}  // namespace partita::passes
