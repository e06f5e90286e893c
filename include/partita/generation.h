#pragma once

// Steps a folder that was compiled with --generate, inside a program that schedules its own
// sequences. No call of the engine throws, prints or ends the process.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "partita/ragged_batch.h"
#include "partita/runtime.h"

namespace partita::v1 {

struct GenerationInfo {
  int64_t maxBatchTokens = 0, maxSequences = 0;  // Of one step.
  int64_t maxContext = 0;                        // Of one sequence.
  int64_t cacheTokens = 0;                       // Of all sequences, each in whole pages.
  int64_t pageTokens = 0;
  int64_t vocabulary = 0;
  std::vector<int32_t> stopIds;  // From the model's generation config.
};

// A model and its cache. Every rank makes each call, in the same order and with the same arguments,
// and gets the same answer. One thread uses it at a time, and destroys it before MPI_Finalize.
class GenerationEngine {
 public:
  // It runs the code in the folder's libpartita_model.so: load only folders that you trust.
  static Result<GenerationEngine> load(const std::filesystem::path& folder,
                                       const LoadOptions& options = {}) noexcept;

  GenerationEngine(GenerationEngine&&) noexcept;
  GenerationEngine& operator=(GenerationEngine&&) noexcept;
  ~GenerationEngine();

  const GenerationInfo& info() const noexcept;

  // Whether `put` would take a batch of these. It changes nothing.
  Result<Fit> query(const std::vector<Demand>& demands) noexcept;

  // Runs one step on a finalised batch, and caches its tokens. Each sequence comes once, and its
  // `seen` is what the cache holds of it. `sampling` is empty, for the likeliest tokens, or has an
  // entry for each sequence. Either way the model's penalty and bans apply. Returns each sequence's
  // next token, or -1 if its logits are not finite. A refused batch changes nothing.
  Result<std::vector<int32_t>> put(const RaggedBatch& batch,
                                   const std::vector<Sampling>& sampling = {}) noexcept;

  // Of the latest step: f32 [sequences, vocabulary], for each sequence's last token, before any
  // penalty or ban.
  Result<Tensor> logits() noexcept;

  // Frees a sequence's pages, if it has any. Its id may then start a new one.
  Result<void> flush(int64_t id) noexcept;

 private:
  struct State;
  explicit GenerationEngine(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace partita::v1
