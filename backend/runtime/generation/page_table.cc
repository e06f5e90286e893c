#include "backend/runtime/generation/page_table.h"

#include "base/error.h"
#include "base/ragged.h"

namespace partita::runtime {

int64_t PageTable::tokensOf(int64_t id) const {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? 0 : found->second.tokens;
}

int64_t PageTable::roomFor(int64_t id) const {
  const int64_t held = tokensOf(id);
  return (pagesFor(held) + freePages()) * kPageTokens - held;
}

int64_t PageTable::pagesToAdd(int64_t id, int64_t tokens) const {
  const int64_t held = tokensOf(id);
  return pagesFor(held + tokens) - pagesFor(held);
}

int32_t PageTable::takePage() {
  if (returned_.empty()) return touched_++;
  const int32_t page = returned_.back();
  returned_.pop_back();
  return page;
}

std::span<const int32_t> PageTable::extend(int64_t id, int64_t tokens) {
  if (tokens > roomFor(id)) fail("the cache has no room for ", tokens, " more tokens");
  Sequence& sequence = sequences_[id];
  sequence.tokens += tokens;
  while (std::ssize(sequence.pages) < pagesFor(sequence.tokens)) {
    sequence.pages.push_back(takePage());
  }
  return sequence.pages;
}

void PageTable::truncate(int64_t id, int64_t kept) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end() || found->second.tokens <= kept) return;
  Sequence& sequence = found->second;
  sequence.tokens = kept;
  for (; std::ssize(sequence.pages) > pagesFor(kept); sequence.pages.pop_back()) {
    returned_.push_back(sequence.pages.back());
  }
  if (kept == 0) sequences_.erase(found);
}

}  // namespace partita::runtime
