#pragma once

#include <mpi.h>

#include <span>

#include "runtime/core/watchdog/watchdog.h"

namespace partita::runtime {

void checkMpi(int status, const char* call);

// Tells the watchdog, if there is one, that this rank waits for others for as long as this lives.
class [[nodiscard]] Waiting {
 public:
  explicit Waiting(Watchdog* watchdog) : watchdog_(watchdog) {
    if (watchdog_) watchdog_->beginWait();
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    if (watchdog_) watchdog_->endWait();
  }

 private:
  Watchdog* watchdog_;
};

// Every wait for another rank goes through this, so that none lasts for ever. A watchdog that ends
// the process lets MPI block, which is fastest. Under any other, waits poll and throw its verdict.
class Waiter {
 public:
  explicit Waiter(Watchdog* watchdog) : watchdog_(watchdog) {}

  Waiting waiting() const { return Waiting(watchdog_); }
  bool polls() const { return watchdog_ && !watchdog_->endsProcess(); }
  void check() const {
    if (watchdog_) watchdog_->check();
  }

  void await(std::span<MPI_Request> requests, const char* name) const;

  // A collective, given in its two forms.
  template <class Blocking, class Starting, class... Arguments>
  void call(const char* name, Blocking blocking, Starting starting, Arguments... arguments) const {
    if (!polls()) {
      const Waiting scope = waiting();
      return checkMpi(blocking(arguments...), name);
    }
    check();
    MPI_Request request = MPI_REQUEST_NULL;
    checkMpi(starting(arguments..., &request), name);
    await({&request, 1}, name);
  }

 private:
  Watchdog* watchdog_;
};

}  // namespace partita::runtime
