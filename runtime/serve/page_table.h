#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace partita::runtime {

// The least room, in tokens, in which a sequence can grow to this length.
int64_t leastRoomFor(int64_t tokens, int64_t window);

// Which of the cache's pages hold which sequence. A sequence that it does not know has no tokens.
class PageTable {
 public:
  // With a window that is not 0, a token sees only that many: itself and those just before it.
  PageTable(int64_t pages, int64_t window) : pageCount_(pages), window_(window) {}

  int64_t freePages() const { return pageCount_ - touched_ + std::ssize(returned_); }
  int64_t sequenceCount() const { return std::ssize(sequences_); }
  int64_t tokensOf(int64_t id) const;
  // How many more tokens the sequence's last page and the free ones would hold.
  int64_t roomFor(int64_t id) const;
  int64_t pagesToAdd(int64_t id, int64_t tokens) const;

  // Returns the sequence's pages, in order. Those that have left the window are no longer its own.
  std::span<const int32_t> extend(int64_t id, int64_t tokens);
  // Frees the pages that neither the sequence's last token nor a later one sees.
  void slideWindow(int64_t id);
  // Forgets all but the first `kept` tokens. With a window, that is none or all but one.
  void truncate(int64_t id, int64_t kept);

 private:
  struct Sequence {
    int64_t tokens = 0;
    std::vector<int32_t> pages;
    int64_t freed = 0;  // Of the first pages.
  };

  int32_t takePage();

  int64_t pageCount_, window_;
  // Returned pages are used again before any other, so a CPU touches as little memory as it can.
  int32_t touched_ = 0;
  std::vector<int32_t> returned_;
  std::unordered_map<int64_t, Sequence> sequences_;
};

}  // namespace partita::runtime
