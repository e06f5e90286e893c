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

mlir::Value RaggedStep::attend(mlir::Value query, mlir::Value key, mlir::Value value,
                               mlir::Value sinks, const ir::AttentionSpec& spec) {
  enum : int { kRow, kToken, kHead, kGroup, kKeyWidth, kValueWidth, kPage, kSlot, kWord, kListed };
  const Shape shape = ir::shapeOf(key);
  const auto cache = [&](const char* name) {
    return builder_.input(builder_.scope() + name, {kOpenSize, shape[2], kPageTokens, shape[3]},
                          DType::F32);
  };
  const auto factorsOf = [](mlir::Value rows, int width) {
    return ir::rankOf(rows) == 5 ? ir::Factors{kRow, kToken, kHead, kGroup, width}
                                 : ir::Factors{kRow, kToken, kHead, width};
  };
  windows_.push_back(spec.window);
  const mlir::Value keyCache = cache(value == key ? ".latent_cache" : ".key_cache");
  const mlir::Value valueCache = value == key ? keyCache : cache(".value_cache");
  std::vector<ir::Term> operands = {{query, factorsOf(query, kKeyWidth)},
                                    {key, factorsOf(key, kKeyWidth)},
                                    {value, factorsOf(value, kValueWidth)},
                                    {keyCache, {kPage, kHead, kSlot, kKeyWidth}},
                                    {valueCache, {kPage, kHead, kSlot, kValueWidth}},
                                    {sequences_, {kWord}},
                                    {pages_, {kListed}}};
  if (sinks) operands.push_back({sinks, ir::firstFactors(ir::rankOf(sinks), kHead)});
  ir::Builder::OpSpec op{.result = factorsOf(query, kValueWidth),
                         .axes = ir::Factors{kRow, kToken},
                         .attributes = {builder_.attribute("scale", spec.scale),
                                        builder_.attribute("window", spec.window)}};
  if (spec.softCap != 0) op.attributes.push_back(builder_.attribute("soft_cap", spec.softCap));
  return builder_.create<ir::PagedAttentionOp>(operands, op).value;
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
