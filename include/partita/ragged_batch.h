#pragma once

// Part of partita/generation.h.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace partita::v1 {

// The new tokens of several sequences, end to end and without padding. Only the constructors
// allocate.
class RaggedBatch {
 public:
  struct Descriptor {
    int32_t start = 0;  // Its first token in the batch.
    int32_t length = 0;
    int32_t seen = 0;      // Its tokens that earlier batches held.
    int32_t reserved = 0;  // The engine's.
  };

  struct Totals {
    int32_t tokens = 0, sequences = 0;
  };

  // Memory of the caller's, such as pinned memory, which outlives the batch. Its sizes are the
  // batch's limits.
  struct Storage {
    std::span<int32_t> tokenIds, tokenSequences;
    std::span<Descriptor> descriptors;
    Totals* totals = nullptr;
  };

  explicit RaggedBatch(int64_t maxTokens = 768, int64_t maxSequences = 512)
      : ownTokenIds_(std::max<int64_t>(maxTokens, 0)),
        ownTokenSequences_(ownTokenIds_.size()),
        ownDescriptors_(std::max<int64_t>(maxSequences, 0)),
        ids_(ownDescriptors_.size()),
        storage_{ownTokenIds_, ownTokenSequences_, ownDescriptors_} {}
  explicit RaggedBatch(const Storage& storage)
      : ids_(storage.descriptors.size()), storage_(storage) {}
  RaggedBatch(const RaggedBatch&) = delete;
  RaggedBatch& operator=(const RaggedBatch&) = delete;

  int64_t maxTokens() const noexcept {
    return std::min(std::ssize(storage_.tokenIds), std::ssize(storage_.tokenSequences));
  }
  int64_t maxSequences() const noexcept { return std::ssize(storage_.descriptors); }

  // Adds the tokens that follow a sequence's first `seen`. `id` is any number that the caller knows
  // the sequence by. False, with nothing changed, if there are no tokens, they do not fit, `seen`
  // is negative or the batch is finalised.
  [[nodiscard]] bool insert(int64_t id, std::span<const int32_t> tokens,
                            int32_t seen = 0) noexcept {
    if (isFinalized_ || tokens.empty() || seen < 0) return false;
    if (std::ssize(tokens) > maxTokens() - tokenCount() || sequenceCount() == maxSequences()) {
      return false;
    }
    const auto length = static_cast<int32_t>(tokens.size());
    std::copy_n(tokens.begin(), length, storage_.tokenIds.begin() + totals_.tokens);
    std::fill_n(storage_.tokenSequences.begin() + totals_.tokens, length, totals_.sequences);
    storage_.descriptors[totals_.sequences] = {totals_.tokens, length, seen};
    ids_[totals_.sequences++] = id;
    totals_.tokens += length;
    return true;
  }

  // Ends the inserting, and stores the totals.
  void finalize() noexcept {
    if (storage_.totals) *storage_.totals = totals_;
    isFinalized_ = true;
  }
  bool isFinalized() const noexcept { return isFinalized_; }

  void clear() noexcept {
    totals_ = {};
    isFinalized_ = false;
  }

  // All of these follow each insert.
  int64_t tokenCount() const noexcept { return totals_.tokens; }
  int64_t sequenceCount() const noexcept { return totals_.sequences; }
  std::span<const int32_t> tokenIds() const noexcept {
    return storage_.tokenIds.first(totals_.tokens);
  }
  // For each token, its sequence's place in the batch.
  std::span<const int32_t> tokenSequences() const noexcept {
    return storage_.tokenSequences.first(totals_.tokens);
  }
  std::span<const Descriptor> descriptors() const noexcept {
    return storage_.descriptors.first(totals_.sequences);
  }
  std::span<const int64_t> sequenceIds() const noexcept {
    return std::span(ids_).first(totals_.sequences);
  }

 private:
  std::vector<int32_t> ownTokenIds_, ownTokenSequences_;
  std::vector<Descriptor> ownDescriptors_;
  std::vector<int64_t> ids_;
  Storage storage_;
  Totals totals_;
  bool isFinalized_ = false;
};

// How a sequence's next token is drawn. The draw depends on the seed, the token's position, the
// logits and the model's decoding rules alone.
struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  int64_t topK = 0;        // If not 0, keeps this many tokens, and any that tie with the last.
  double topP = 1;         // Of those, keeps the fewest that have this share of the probability.
  uint64_t seed = 0;
  double minP =
      0;  // Of those, keeps the tokens with this share of the likeliest one's probability.
  std::optional<double> repetitionPenalty = {};  // In place of the model's; 1 is none.
  // Needed only if the model's generation config counts from the prompt's end (min_new_tokens,
  // begin_suppress_tokens), or forces the last token (forced_eos_token_id, which needs both).
  int64_t promptTokens = 0, maxNewTokens = 0;
};

// Whether sequences can share the next step, or else the first reason why not.
enum class Fit { Yes, TooManySequences, TooManyTokens, ContextTooLong, CacheFull };

struct Demand {
  int64_t id = 0;
  int64_t tokens = 0;  // New ones.
};

}  // namespace partita::v1
