#pragma once

#include "compiler/import/hugging_face/generation_config.h"
#include "ir/builder/builder.h"
#include "partita/options.h"

namespace partita::hugging_face {

// What a decoder's graph has in a generation step: its one row holds the tokens of many sequences.
// Sizes that vary are kOpenSize until the step is planned.
class RaggedStep {
 public:
  // Normalising drops a dimension of 1, and could cut a larger one.
  static constexpr int64_t kOpenSize = 2;

  RaggedStep(ir::Builder& builder, const v1::GenerationJob& job);

  mlir::Value tokens() const { return tokens_; }        // [1, tokens]
  mlir::Value positions() const { return positions_; }  // [tokens]
  // From [1, tokens, width] to [sequences, width].
  mlir::Value lastTokensOf(mlir::Value hidden);
  // Takes [1, tokens, heads, width], where the query may have groups after its heads. The sinks
  // have the query's heads and groups, or are null. If `value` is `key`, it is cached once.
  mlir::Value attend(mlir::Value query, mlir::Value key, mlir::Value value, mlir::Value sinks,
                     const ir::AttentionSpec& spec);

  // Lowers a context that the job left open. False if the job asks for more.
  bool limitContext(int64_t limit);
  int64_t context() const { return generation_.maxContext; }

  // Records the step's limits, and how it decodes, in the finished graph.
  void describe(mlir::ModuleOp graph, int64_t vocabulary, const GenerationConfig& config);

 private:
  ir::Builder& builder_;
  bool isContextOpen_;
  ProgramGeneration generation_;
  std::vector<int64_t> windows_;
  mlir::Value tokens_, positions_, lastTokens_, sequences_, pages_;
};

}  // namespace partita::hugging_face
