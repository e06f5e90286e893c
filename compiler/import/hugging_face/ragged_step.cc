#include "compiler/import/hugging_face/ragged_step.h"

#include "ir/dialect/decoding.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {
namespace {

constexpr int64_t kDefaultContext = 8192;

}  // namespace

RaggedStep::RaggedStep(ir::Builder& builder, const v1::GenerationJob& job)
    : builder_(builder),
      isContextOpen_(!job.maxContext),
      generation_{.maxBatchTokens = *job.maxBatchTokens,
                  .maxSequences = *job.maxSequences,
                  .maxContext = job.maxContext.value_or(kDefaultContext),
                  .cachePages = pagesFor(job.kvCacheTokens.value_or(0))} {
  const auto section = [&](llvm::StringRef label, int64_t words = 1) {
    builder.setScope(label.str());
    return builder.input(label.str(), {kOpenSize * words}, DType::I32);
  };
  tokens_ = builder.reshape(section(ir::kTokenIdsInput), {1, kOpenSize});
  positions_ = section(ir::kPositionsInput);
  lastTokens_ = section(ir::kLastTokensInput);
  sequences_ = section(ir::kSequencesInput, kSequenceWords);
  pages_ = section(ir::kPagesInput);
}

mlir::Value RaggedStep::lastTokensOf(mlir::Value hidden) {
  const mlir::Value rows = builder_.reshape(hidden, {kOpenSize, ir::shapeOf(hidden).back()});
  return builder_.take(rows, lastTokens_, 0, /*wrap=*/false);
}

mlir::Value RaggedStep::attend(mlir::Value query, mlir::Value key, mlir::Value value, double scale,
                               int64_t window) {
  enum : int { kRow, kToken, kHead, kGroup, kKeyWidth, kValueWidth, kPage, kSlot, kWord, kListed };
  const Shape shape = ir::shapeOf(key);
  const auto cache = [&](const char* name, int width) {
    return ir::Term{builder_.input(builder_.scope() + name,
                                   {kOpenSize, shape[2], kPageTokens, shape[3]}, DType::F32),
                    {kPage, kHead, kSlot, width}};
  };
  const auto factorsOf = [](mlir::Value rows, int width) {
    return ir::rankOf(rows) == 5 ? ir::Factors{kRow, kToken, kHead, kGroup, width}
                                 : ir::Factors{kRow, kToken, kHead, width};
  };
  windows_.push_back(window);
  return builder_
      .create<ir::PagedAttentionOp>({{query, factorsOf(query, kKeyWidth)},
                                     {key, factorsOf(key, kKeyWidth)},
                                     {value, factorsOf(value, kValueWidth)},
                                     cache(".key_cache", kKeyWidth),
                                     cache(".value_cache", kValueWidth),
                                     {sequences_, {kWord}},
                                     {pages_, {kListed}}},
                                    {.result = factorsOf(query, kValueWidth),
                                     .axes = ir::Factors{kRow, kToken},
                                     .attributes = {builder_.attribute("scale", scale),
                                                    builder_.attribute("window", window)}})
      .value;
}

bool RaggedStep::limitContext(int64_t limit) {
  if (isContextOpen_) generation_.maxContext = std::min(generation_.maxContext, limit);
  return generation_.maxContext <= limit;
}

void RaggedStep::describe(mlir::ModuleOp graph, int64_t vocabulary,
                          const GenerationConfig& config) {
  generation_.vocabulary = vocabulary;
  generation_.stopIds = config.stopIds;
  if (!windows_.empty() && !llvm::is_contained(windows_, 0)) {
    generation_.window = std::ranges::max(windows_);
  }
  ir::setGeneration(graph, generation_);
  graph->setAttr(ir::kDecodingAttr,
                 mlir::StringAttr::get(graph.getContext(), toJson(config.rules)));
}

}  // namespace partita::hugging_face
