#include "runtime/serve/scheduler.h"

#include <algorithm>

namespace partita::runtime {

void Scheduler::add(Request request) {
  if (request.maxNewTokens > 0) {
    waiting_.push_back({nextId_++, std::move(request)});
  } else {
    request.finish = Request::Finish::Length;
    listener_.onFinish(request);
  }
}

// Each gets a token in every step.
int64_t Scheduler::mostRunning() const {
  return std::min(engine_.limits().maxSequences, engine_.limits().maxBatchTokens);
}

int64_t Scheduler::vacancies() const {
  return mostRunning() - std::ssize(running_) - std::ssize(waiting_);
}

int64_t Scheduler::uncachedTokens(const Sequence& sequence) const {
  return std::ssize(sequence.request.tokens) - engine_.cache().tokensOf(sequence.id);
}

// A prompt starts only if all of it would fit: one that stalled half way would hold pages for
// nothing.
bool Scheduler::admitNext() {
  if (waiting_.empty() || std::ssize(running_) == mostRunning()) return false;
  const Sequence& next = waiting_.front();
  const int64_t needed = leastRoomFor(uncachedTokens(next), engine_.limits().window);
  if (needed > engine_.cache().roomFor(next.id)) return false;
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

// For one token. It takes the pages of the youngest, which have cost the least.
bool Scheduler::makeRoom(size_t place) {
  while (engine_.cache().roomFor(running_[place].id) == 0) {
    if (place + 1 == running_.size()) return false;
    engine_.flush(running_.back().id);
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++evictions_;
  }
  return true;
}

// The batch is the first few of `running_`. Only the last can be within its prompt, so a long
// prompt gets the tokens that the others' single ones leave.
void Scheduler::fillBatch() {
  int64_t budget = engine_.limits().maxBatchTokens;
  for (size_t place = 0; budget > 0 && (place < running_.size() || admitNext()); ++place) {
    if (!makeRoom(place)) return;
    const auto& [id, request] = running_[place];
    const int64_t uncached = uncachedTokens(running_[place]);
    const int64_t length = std::min({uncached, budget, engine_.cache().roomFor(id)});
    engine_.insert(id, std::span(request.tokens).subspan(engine_.cache().tokensOf(id), length),
                   request.sampling);
    if (length < uncached) return;
    budget -= length;
  }
}

void Scheduler::accept(Request& request, int32_t token) {
  if (token == kNoToken) {
    request.finish = Request::Finish::NotFinite;
    return;
  }
  request.tokens.push_back(token);
  listener_.onToken(request);
  if (std::ranges::count(request.stopIds, token) > 0) {
    request.finish = Request::Finish::Stop;
  } else if (std::ssize(request.output()) == request.maxNewTokens) {
    request.finish = Request::Finish::Length;
  }
}

void Scheduler::step() {
  fillBatch();
  const std::span<const int32_t> tokens = engine_.run();
  if (tokens.empty() && !isIdle()) fail("a request that was taken does not fit in the cache");
  for (size_t place = 0; place < tokens.size(); ++place) {
    Sequence& sequence = running_[place];
    if (uncachedTokens(sequence) > 0) continue;
    accept(sequence.request, tokens[place]);
    if (sequence.request.finish == Request::Finish::NotYet) continue;
    engine_.flush(sequence.id);
    listener_.onFinish(sequence.request);
  }
  std::erase_if(running_, [](const Sequence& sequence) {
    return sequence.request.finish != Request::Finish::NotYet;
  });
}

}  // namespace partita::runtime
