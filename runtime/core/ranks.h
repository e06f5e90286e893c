#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/support/error.h"
#include "runtime/core/transport.h"
#include "runtime/core/watchdog/waiter.h"

namespace partita::runtime {

// An error that every rank throws at the same point, so that the job can end in good order.
class SharedError : public Error {
 public:
  explicit SharedError(const Error& error) : Error(error) {}
};

// The exception being handled, as an Error.
Error currentError();

// MPI counts are ints, so longer messages go in parts.
constexpr int64_t kLargestMessageBytes = int64_t{1} << 30;

// What --timeout and --share-gpus set.
struct JobPolicy {
  std::shared_ptr<Watchdog> watchdog;  // Without one, waits have no limit.
  bool sharesGpus = false;
};

// That of the Ranks whose communicator this is, or else none.
JobPolicy policyOf(MPI_Comm communicator);

// A job's processes, and the host data that they trade around steps. All calls but the accessors,
// send, receive and the exchanges are collective.
class Ranks {
 public:
  // MPI_COMM_NULL is a single rank that makes no MPI call.
  Ranks(MPI_Comm communicator, JobPolicy policy);
  // Given another Ranks' communicator, it takes over that one's policy.
  explicit Ranks(MPI_Comm communicator);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  MPI_Comm communicator() const { return communicator_; }
  int rank() const { return rank_; }
  int count() const { return count_; }
  bool isRoot() const { return rank_ == 0; }
  int rankOnHost() const { return rankOnHost_; }
  int countOnHost() const { return countOnHost_; }
  bool mayShareGpus() const { return policy_.sharesGpus; }
  // Valid for as long as this is.
  Waiter waiter() const { return Waiter(policy_.watchdog.get()); }

  // Runs `work`, which must not communicate. If it throws on any rank, all throw a SharedError of
  // the first such rank's.
  void together(const std::function<void()>& work) const;

  void barrier() const;
  void broadcast(void* data, int64_t bytes, int from = 0) const;
  double largest(double value) const;
  // Each rank's `bytes`, in rank order.
  std::vector<std::byte> gatherOnHost(const void* data, int bytes) const;
  std::vector<int64_t> gatherAll(const std::vector<int64_t>& values) const;
  void send(const void* data, int64_t bytes, int to) const;
  void receive(void* data, int64_t bytes, int from) const;
  // All at once. Messages between two ranks match in order.
  void exchange(const std::vector<Send>& sends, const std::vector<Receive>& receives,
                int64_t largestMessageBytes = kLargestMessageBytes) const;
  // The same in two halves.
  std::vector<MPI_Request> startExchange(const std::vector<Send>& sends,
                                         const std::vector<Receive>& receives,
                                         int64_t largestMessageBytes) const;
  void finishExchange(std::vector<MPI_Request> requests) const;

 private:
  [[nodiscard]] std::vector<MPI_Request> post(
      const std::vector<Send>& sends, const std::vector<Receive>& receives, int tag,
      int64_t largestMessageBytes = kLargestMessageBytes) const;

  JobPolicy policy_;
  MPI_Comm communicator_ = MPI_COMM_NULL, host_ = MPI_COMM_NULL;
  int rank_ = 0, count_ = 1, rankOnHost_ = 0, countOnHost_ = 1;
};

template <class Visitor>
void forEachPart(int64_t total, int64_t largest, const Visitor& visit) {
  for (int64_t first = 0; first < total; first += largest) {
    visit(first, static_cast<int>(total - first < largest ? total - first : largest));
  }
}

}  // namespace partita::runtime
