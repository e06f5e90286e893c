#include "runtime/serve/page_table.h"

#include <algorithm>

#include "base/program/ragged.h"
#include "base/support/error.h"

namespace partita::runtime {

// The window and the next token may start at the end of a page.
int64_t leastRoomFor(int64_t tokens, int64_t window) {
  return window == 0 ? tokens : std::min(tokens, window + kPageTokens);
}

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

void PageTable::slideWindow(int64_t id) {
  if (window_ == 0) return;
  Sequence& sequence = sequences_.at(id);
  while (sequence.freed < (sequence.tokens - window_) / kPageTokens) {
    returned_.push_back(sequence.pages[sequence.freed++]);
  }
}

void PageTable::truncate(int64_t id, int64_t kept) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end() || found->second.tokens <= kept) return;
  Sequence& sequence = found->second;
  sequence.tokens = kept;
  for (; std::ssize(sequence.pages) > pagesFor(kept); sequence.pages.pop_back()) {
    if (std::ssize(sequence.pages) > sequence.freed) returned_.push_back(sequence.pages.back());
  }
  if (kept == 0) sequences_.erase(found);
}

}  // namespace partita::runtime
