#include "runtime/core/watchdog/watchdog.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/support/error.h"
#include "runtime/core/watchdog/pulse_socket.h"
#include "runtime/core/watchdog/storage_work.h"

namespace partita::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Starting a job takes seconds even when all is well.
constexpr double kLeastStartSeconds = 30;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The thread that makes it, as seen from another.
class WorkingThread {
 public:
  WorkingThread() { pthread_getcpuclockid(pthread_self(), &clock_); }

  // Since the last call.
  bool hasStalled() {
    timespec used = {};
    clock_gettime(clock_, &used);
    const timespec before = std::exchange(used_, used);
    return used.tv_sec == before.tv_sec && used.tv_nsec == before.tv_nsec && !awaitsStream();
  }

 private:
  // A pipe or a terminal may rightly keep it for ever. Sleep on a disk is not interruptible.
  bool awaitsStream() const {
    std::string status;
    std::getline(std::ifstream(folder_ + "/stat"), status);
    if (const size_t name = status.rfind(')'); name != std::string::npos)
      if (status.compare(name, 3, ") S") != 0) return false;
    long call = SYS_read;
    if (!(std::ifstream(folder_ + "/syscall") >> call)) return true;
#ifdef SYS_poll
    if (call == SYS_poll) return true;
#endif
    return call == SYS_read || call == SYS_write || call == SYS_writev || call == SYS_ppoll ||
           call == SYS_openat || call == SYS_restart_syscall;
  }

  std::string folder_ = concat("/proc/self/task/", gettid());
  clockid_t clock_ = {};
  timespec used_ = {};
};

}  // namespace

class Watchdog::Thread {
 public:
  Thread(Watchdog& owner, Options options) : owner_(owner), options_(std::move(options)) {
    gethostname(own_.host.data(), own_.host.size() - 1);
    // Signals are for the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_ = std::thread([this] { run(); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    isEnding_ = true;
    socket_.wake();
    thread_.join();
  }

  PulseContact open(bool isOneHost) const { return socket_.open(isOneHost); }

  void join(const PulseContact& root, int rank, int count) {
    const std::lock_guard lock(mutex_);
    root_ = root;
    own_.rank = rank;
    known_.resize(rank == 0 ? count : 2);
    senders_.resize(known_.size());
    for (int at = 0; at < std::ssize(known_); ++at) known_[at].last.rank = at;
    report();
  }

 private:
  bool isRoot() const { return own_.rank == 0; }

  void run() {
    const double interval = std::clamp(options_.timeoutSeconds / 10, 0.01, 1.0);
    for (Clock::time_point ticked = Clock::now(); !isEnding_;) {
      sockaddr_in from = {};
      const std::optional<PulseMessage> message =
          socket_.receive(std::max(interval - secondsSince(ticked), 0.0), from);
      const std::lock_guard lock(mutex_);
      if (message) hear(*message, from);
      const double elapsed = secondsSince(ticked);
      if (elapsed < interval) continue;
      ticked = Clock::now();
      // Time in which this process was itself suspended counts against nobody.
      tick(std::min(elapsed, 2 * interval));
    }
  }

  void hear(const PulseMessage& message, const sockaddr_in& from) {
    const int rank = message.pulse.rank;
    const bool isExpected = isRoot() ? rank > 0 && rank < std::ssize(known_) : rank == 0;
    if (known_.empty() || message.token != root_.token || !isExpected) return;
    known_[rank] = {message.pulse, 0, true};
    senders_[rank] = from;
    if (isRoot()) {
      send(from);
    } else if (message.verdict[0] != '\0') {
      conclude(message.verdict.data(), false);
    }
  }

  void send(const sockaddr_in& to) const {
    PulseMessage message = {root_.token, own_};
    owner_.verdict_.copy(message.verdict.data(), message.verdict.size() - 1);
    socket_.send(message, to);
  }

  void report() const {
    if (isRoot()) return;
    if (known_[0].wasHeard) return send(senders_[0]);
    for (int at = 0; at < root_.addressCount; ++at) send(root_.addresses[at]);
  }

  void observeSelf(double seconds) {
    const uint64_t waits = owner_.waits_.load(std::memory_order_relaxed);
    const bool isStill = std::exchange(waits_, waits) == waits, isWaiting = waits % kChange != 0;
    // What a program that embeds a model does between calls is its own affair.
    const bool isStalled = options_.endProcess && isStill && !isWaiting &&
                           !StorageWork::isUnderWay() && worker_.hasStalled();
    own_.waitedSeconds = isStill && isWaiting ? own_.waitedSeconds + seconds : 0;
    own_.heldSeconds = isStill && options_.endProcess ? own_.heldSeconds + seconds : 0;
    own_.stalledSeconds = isStalled ? own_.stalledSeconds + seconds : 0;
    own_.isStopping = options_.isStopping && options_.isStopping();
  }

  void tick(double seconds) {
    observeSelf(seconds);
    const double timeout = options_.timeoutSeconds;
    if (known_.empty()) {
      const double limit = std::max(timeout, kLeastStartSeconds);
      if (own_.waitedSeconds < limit) return;
      return conclude(concat("not every rank has started after ", limit,
                             " s; check the hosts, or raise the timeout"),
                      true);
    }
    report();
    for (RankHealth& rank : known_) rank.silentSeconds += seconds;
    known_[isRoot() ? 0 : 1] = {own_, 0, true};
    // While rank 0 answers, it alone judges.
    if (!isRoot()) known_[0].last.stalledSeconds = known_[0].last.waitedSeconds = 0;
    std::optional<std::string> verdict = findLostRank(known_, timeout);
    if (!verdict && isRoot()) verdict = findDeadlock(known_, timeout);
    if (verdict) conclude(*verdict, true);
  }

  void conclude(const std::string& verdict, bool isOwn) {
    if (owner_.hasVerdict_) return;
    owner_.verdict_ = verdict;
    for (size_t rank = 1; isRoot() && rank < known_.size(); ++rank) {
      if (known_[rank].wasHeard) send(senders_[rank]);
    }
    if (options_.endProcess) options_.endProcess(verdict, isOwn);
    owner_.hasVerdict_ = true;
  }

  Watchdog& owner_;
  const Options options_;
  const PulseSocket socket_;
  std::atomic<bool> isEnding_ = false;

  std::mutex mutex_;  // For all that follows.
  WorkingThread worker_;
  uint64_t waits_ = 0;
  Pulse own_;
  PulseContact root_;
  // On rank 0, every rank. On the others, rank 0 and then this one. Empty before `join`.
  std::vector<RankHealth> known_;
  std::vector<sockaddr_in> senders_;
  std::thread thread_;
};

Watchdog::Watchdog(Options options)
    : endsProcess_(options.endProcess != nullptr),
      thread_(std::make_unique<Thread>(*this, std::move(options))) {}

Watchdog::~Watchdog() = default;

PulseContact Watchdog::open(bool isOneHost) { return thread_->open(isOneHost); }

void Watchdog::join(const PulseContact& root, int rank, int count) {
  thread_->join(root, rank, count);
  hasJoined_ = true;
}

void Watchdog::throwVerdict() const { fail(verdict_); }

}  // namespace partita::runtime
