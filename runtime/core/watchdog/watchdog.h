#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace partita::runtime {

struct PulseContact;

constexpr double kDefaultTimeoutSeconds = 600;

// A thread that finds out when this rank's job can no longer go on. Every rank's reports to rank
// 0's, which judges them and which they judge. rank_health.h has the rules.
class Watchdog {
 public:
  struct Options {
    double timeoutSeconds = kDefaultTimeoutSeconds;
    // For a process that is the job's own; called on the watchdog's thread. Without it, waits are
    // to call `check`. `isOwn` unless rank 0 passed the verdict on.
    std::function<void(const std::string& verdict, bool isOwn)> endProcess;
    std::function<bool()> isStopping;
  };

  // With `endProcess`, the calling thread must be the one that does the rank's work.
  explicit Watchdog(Options options);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // Every rank calls these two, the second with what the first gave rank 0.
  PulseContact open(bool isOneHost);
  void join(const PulseContact& root, int rank, int count);
  bool hasJoined() const { return hasJoined_; }

  bool endsProcess() const { return endsProcess_; }
  // Throws the verdict, if there is one.
  void check() const {
    if (hasVerdict_.load(std::memory_order_acquire)) throwVerdict();
  }

  // Waits may nest. Each call of these counts as progress; neither reads a clock.
  void beginWait() { waits_.fetch_add(kChange + 1, std::memory_order_relaxed); }
  void endWait() { waits_.fetch_add(kChange - 1, std::memory_order_relaxed); }

 private:
  class Thread;
  static constexpr uint64_t kChange = 1 << 16;

  [[noreturn]] void throwVerdict() const;

  // The depth of waits, plus kChange for each time that it has changed.
  std::atomic<uint64_t> waits_ = 0;
  std::atomic<bool> hasVerdict_ = false;
  std::string verdict_;
  bool endsProcess_, hasJoined_ = false;
  std::unique_ptr<Thread> thread_;
};

}  // namespace partita::runtime
