#include "runtime/serve/restrictor.h"

#include <algorithm>

namespace partita::runtime {
namespace {

uint32_t bitOf(int64_t token) { return uint32_t{1} << (token % kTokensInSetWord); }

// Whether the sequence ends with all of `word` but its last token.
template <class Word>
bool wouldComplete(std::span<const int32_t> tokens, const Word& word) {
  const size_t start = word.size() - 1;
  return start <= tokens.size() &&
         std::equal(word.begin(), word.end() - 1, tokens.last(start).begin());
}

int64_t forcedAfter(int64_t length, const DecodingRules& rules, const v1::Sampling& sampling) {
  const bool isLast = length - sampling.promptTokens == sampling.maxNewTokens - 1;
  if (isLast && rules.forcedEos != DecodingRules::kNotForced) return rules.forcedEos;
  return length == 1 ? rules.forcedBos : DecodingRules::kNotForced;
}

}  // namespace

int64_t Restrictor::setsOffset() const {
  return limits_.maxSequences * static_cast<int64_t>(sizeof(RowRestriction));
}

int64_t Restrictor::setBytes() const {
  return setWordsFor(limits_.vocabulary) * static_cast<int64_t>(sizeof(uint32_t));
}

RowRestriction& Restrictor::rowAt(int64_t place) {
  if (onHost_ == nullptr) {
    const int64_t bytes = setsOffset() + 2 * limits_.maxSequences * setBytes();
    onDevice_ = device_.allocate(bytes);
    onHost_ = device_.allocatePinned(bytes);
  }
  return reinterpret_cast<RowRestriction*>(onHost_)[place];
}

std::span<uint32_t> Restrictor::takeSet(int32_t& number) {
  std::byte* set = onHost_ + setsOffset() + sets_ * setBytes();
  number = ++sets_;
  return {reinterpret_cast<uint32_t*>(set), static_cast<size_t>(setWordsFor(limits_.vocabulary))};
}

void Restrictor::penalize(History& history, int64_t place, double penalty) {
  history.seen.resize(setWordsFor(limits_.vocabulary));
  for (; history.marked < history.tokens.size(); ++history.marked) {
    const int32_t token = history.tokens[history.marked];
    history.seen[token / kTokensInSetWord] |= bitOf(token);
  }
  RowRestriction& row = rowAt(place);
  row.penalty = static_cast<float>(penalty);
  std::ranges::copy(history.seen, takeSet(row.penalized).begin());
}

// The bans that a forced token overrides.
void Restrictor::listBans(std::span<const int32_t> tokens, const v1::Sampling& sampling) {
  const int64_t length = std::ssize(tokens), size = rules_.noRepeatNgramSize;
  for (int64_t start = 0; size > 0 && start <= length - size; ++start) {
    const std::span<const int32_t> ngram = tokens.subspan(start, size);
    if (wouldComplete(tokens, ngram)) bans_.push_back(ngram.back());
  }
  for (const std::vector<int64_t>& word : rules_.badWords) {
    if (wouldComplete(tokens, word)) bans_.push_back(word.back());
  }
  if (length < rules_.minLength ||
      (rules_.minNewTokens > 0 && length - sampling.promptTokens < rules_.minNewTokens)) {
    bans_.insert(bans_.end(), limits_.stopIds.begin(), limits_.stopIds.end());
  }
}

void Restrictor::ban(std::span<const int32_t> tokens, int64_t place, const v1::Sampling& sampling) {
  const int64_t forced = forcedAfter(std::ssize(tokens), rules_, sampling);
  const bool isForced = forced >= 0 && forced < limits_.vocabulary;
  bans_ = rules_.suppressed;
  if (!isForced) listBans(tokens, sampling);
  const bool beginsLater =
      sampling.promptTokens == 1 && rules_.forcedBos != DecodingRules::kNotForced;
  if (std::ssize(tokens) == sampling.promptTokens + (beginsLater ? 1 : 0)) {
    bans_.insert(bans_.end(), rules_.suppressedAtBeginning.begin(),
                 rules_.suppressedAtBeginning.end());
  }
  if (bans_.empty() && !isForced) return;
  const std::span<uint32_t> set = takeSet(rowAt(place).banned);
  std::ranges::fill(set, isForced ? ~uint32_t{0} : 0);
  if (isForced) set[forced / kTokensInSetWord] = ~bitOf(forced);
  for (const int64_t token : bans_) {
    if (token >= 0 && token < limits_.vocabulary) set[token / kTokensInSetWord] |= bitOf(token);
  }
}

void Restrictor::extend(int64_t id, std::span<const int32_t> tokens, int64_t place,
                        const v1::Sampling& sampling) {
  History& history = histories_[id];
  history.tokens.insert(history.tokens.end(), tokens.begin(), tokens.end());
  const double penalty = sampling.repetitionPenalty.value_or(rules_.repetitionPenalty);
  if (penalty != 1) penalize(history, place, penalty);
  ban(history.tokens, place, sampling);
}

void Restrictor::truncate(int64_t id, int64_t kept) {
  const auto found = histories_.find(id);
  if (found == histories_.end() || std::ssize(found->second.tokens) <= kept) return;
  if (kept == 0) {
    histories_.erase(found);
    return;
  }
  History& history = found->second;
  history.tokens.resize(kept);
  history.seen.clear();
  history.marked = 0;
}

Restrictions Restrictor::upload() {
  if (sets_ == 0) return {};
  device_.queuePinnedUpload(onDevice_, onHost_, setsOffset() + sets_ * setBytes());
  return {reinterpret_cast<const RowRestriction*>(onDevice_),
          reinterpret_cast<const uint32_t*>(onDevice_ + setsOffset())};
}

void Restrictor::clear() {
  if (sets_ > 0) std::fill_n(&rowAt(0), limits_.maxSequences, RowRestriction());
  sets_ = 0;
}

}  // namespace partita::runtime
