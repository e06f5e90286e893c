#include "python/binding/ranks/world.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/support/error.h"
#include "runtime/core/ranks.h"

namespace partita::python {

using runtime::checkMpi;

World& World::joined() {
  static World world;
  return world;
}

World::World() : process_(getpid()) {
  int hasBegun = 0, hasEnded = 0;
  MPI_Finalized(&hasEnded);
  if (hasEnded) refuse("no program can be loaded after MPI_Finalize");
  MPI_Initialized(&hasBegun);
  if (!hasBegun) {
    int threadSupport = 0;
    checkMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threadSupport), "MPI_Init");
    on_exit(endMpi, this);
  }
  checkMpi(MPI_Comm_dup(MPI_COMM_WORLD, &all_), "MPI_Comm_dup");
  MPI_Comm_rank(all_, &rank_);
  MPI_Comm_size(all_, &size_);
  checkMpi(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host_),
           "MPI_Comm_split_type");
  int rankOnHost = 0;
  MPI_Comm_rank(host_, &rankOnHost);
  isFirstOnHost_ = rankOnHost == 0;
  hostCount_ = isFirstOnHost_ ? 1 : 0;
  checkMpi(MPI_Allreduce(MPI_IN_PLACE, &hostCount_, 1, MPI_INT, MPI_SUM, all_), "MPI_Allreduce");
}

// MPI_Finalize waits for all ranks, so one that has failed alone would wait there for ever.
void World::endMpi(int status, void* world) {
  const World& own = *static_cast<World*>(world);
  int hasEnded = 0;
  MPI_Finalized(&hasEnded);
  if (hasEnded || own.process_ != getpid()) return;
  if (status == 0 && !own.isBroken_) {
    MPI_Finalize();
    return;
  }
  std::fflush(nullptr);
  MPI_Abort(MPI_COMM_WORLD, status != 0 ? status : static_cast<int>(Error::Kind::Failed));
}

MPI_Comm World::communicator() const {
  if (isBroken_) fail("this rank is out of step with the others since an earlier failure");
  return all_;
}

std::string World::broadcast(std::string bytes, bool onHost, const InterruptCheck& check) {
  MPI_Comm group = communicator();
  if (onHost) group = host_;
  // MPI may yet write to it after an interrupt.
  static int64_t length = 0;
  length = std::ssize(bytes);
  isBroken_ = true;
  MPI_Request request = MPI_REQUEST_NULL;
  checkMpi(MPI_Ibcast(&length, 1, MPI_INT64_T, 0, group, &request), "MPI_Ibcast");
  while (true) {
    int isOver = 0;
    checkMpi(MPI_Test(&request, &isOver, MPI_STATUS_IGNORE), "MPI_Ibcast");
    if (isOver) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    check();
  }
  bytes.resize(length);
  runtime::forEachPart(length, runtime::kLargestMessageBytes, [&](int64_t first, int size) {
    checkMpi(MPI_Bcast(&bytes[first], size, MPI_BYTE, 0, group), "MPI_Bcast");
  });
  isBroken_ = false;
  return bytes;
}

}  // namespace partita::python
