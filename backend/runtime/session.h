#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/runtime/compiled_folder.h"
#include "backend/runtime/device.h"
#include "backend/runtime/rank_step.h"
#include "backend/runtime/ranks.h"
#include "base/tensor_file.h"

namespace partita::runtime {

struct Failure {
  Error::Kind kind = Error::Kind::Failed;
  std::string message;
  // If not, only this rank knows of it and others may be waiting: the caller must end the job.
  bool isShared = false;
};

template <class T>
using Result = std::variant<T, Failure>;

struct Benchmark {
  double medianMs = 0;        // Of the slowest rank.
  int64_t peakBytes = 0;      // Arenas and workspaces, on the fullest rank.
  int64_t residentBytes = 0;  // The most host memory that any rank has held.
};

// A compiled model, loaded onto its ranks. Every rank makes each call; tensors are whole, and only
// rank 0 gives and gets them.
class Session {
 public:
  // A model for one device also takes MPI_COMM_NULL, and then needs no MPI_Init.
  static Result<std::unique_ptr<Session>> load(const CompiledFolder& folder, MPI_Comm communicator,
                                               const NoteSink& note);

  Result<std::vector<HostTensor>> run(std::vector<HostTensor> inputs);
  // Times the first batch of rank 0's inputs, or random ones if it gives none.
  Result<Benchmark> benchmark(std::optional<std::vector<HostTensor>> inputs, int64_t steps);

 private:
  Session(const CompiledFolder& folder, MPI_Comm communicator, NoteSink note);

  // Returns the number of rows.
  int64_t bind(std::vector<HostTensor>& inputs);
  void runBatch(const std::vector<HostTensor>& inputs, int64_t firstRow);
  // Returns milliseconds.
  double runStep();
  void checkIndices();
  void collect(const ProgramOutput& output, int64_t firstRow, HostTensor& whole);
  void runOnRandomInputs();
  double timeStep();

  CompiledFolder folder_;
  NoteSink note_;
  Ranks ranks_;
  Manifest manifest_;
  std::unique_ptr<Device> device_;
  std::optional<RankStep> step_;
};

}  // namespace partita::runtime
