#pragma once

#include <mpi.h>
#include <sys/types.h>

#include <string>

#include "python/binding/ranks/channel.h"

namespace partita::python {

// The job that mpirun or srun started this process in. One thread uses it at a time.
class World {
 public:
  // The first call is collective. Unless another library has started MPI, it does so, and MPI ends
  // with the process: in good order on status 0, and otherwise by ending the whole job.
  static World& joined();

  // Fails once the job is broken.
  MPI_Comm communicator() const;
  int rank() const { return rank_; }
  int size() const { return size_; }
  int hostCount() const { return hostCount_; }
  bool isFirstOnHost() const { return isFirstOnHost_; }

  // Collective. Gives all the bytes of the first rank, of the job or of their host. Those who wait
  // leave their cores to it.
  std::string broadcast(std::string bytes, bool onHost, const InterruptCheck& check);
  // The ranks are no longer at the same point.
  void markBroken() { isBroken_ = true; }

 private:
  World();

  static void endMpi(int status, void* world);

  pid_t process_;
  MPI_Comm all_ = MPI_COMM_NULL, host_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1, hostCount_ = 1;
  bool isFirstOnHost_ = true, isBroken_ = false;
};

}  // namespace partita::python
