#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensors/tensor_file.h"
#include "runtime/core/input_slices.h"
#include "runtime/core/inputs.h"
#include "runtime/core/loaded_step.h"

namespace partita::runtime {

struct Failure {
  Error::Kind kind = Error::Kind::Failed;
  std::string message;
  // If not, only this rank knows of it and others may be waiting: the caller must end the job.
  bool isShared = false;
};

template <class T>
using Result = std::variant<T, Failure>;

// Throws the failure again.
template <class T>
T valueOf(Result<T> result) {
  const auto* failure = std::get_if<Failure>(&result);
  if (!failure) return std::get<T>(std::move(result));
  if (failure->isShared) throw SharedError(Error(failure->kind, failure->message));
  throw Error(failure->kind, failure->message);
}

// Refuses a step that updates its parameters.
void requireRunnable(const Manifest& manifest);

// A compiled model, loaded onto its ranks. Every rank makes each call; tensors are whole, and but
// for `runWhole` only rank 0 gives and gets them.
class Session {
 public:
  // A model for one device also takes MPI_COMM_NULL, and then needs no MPI_Init. A
  // checkpoint, if given, takes the place of the folder's weights.
  static Result<std::unique_ptr<Session>> load(
      const CompiledFolder& folder, MPI_Comm communicator, const NoteSink& note,
      const std::optional<std::filesystem::path>& checkpoint = {});

  LoadedStep& loaded() { return loaded_; }
  Result<std::vector<HostTensor>> run(std::vector<HostTensor> inputs);
  // Every rank gives the same inputs, and room for the signature's outputs. It throws.
  void runWhole(const MatchedInputs& inputs, const WholeResults& results);
  // Times the first batch of rank 0's inputs, or random ones if it gives none.
  Result<Benchmark> benchmark(std::optional<std::vector<HostTensor>> inputs, int64_t steps);

 private:
  Session(const CompiledFolder& folder, MPI_Comm communicator, NoteSink note,
          const std::optional<std::filesystem::path>& checkpoint);

  // Returns the number of rows.
  int64_t bind(std::vector<HostTensor>& inputs);
  void runBatch(const std::vector<HostTensor>& inputs, int64_t firstRow);
  InputSlices slicesOf(const std::vector<LentTensor>& batch);
  void checkIndices();
  void lendOutput(const std::string& name, std::span<std::byte> whole);
  void writeOutput(const std::string& name, std::span<std::byte> whole);
  void collect(const std::string& name, int64_t firstRow, HostTensor& whole);
  void runOnRandomInputs();

  NoteSink note_;
  LoadedStep loaded_;
  const Ranks& ranks_ = loaded_.ranks();
  const Manifest& manifest_ = loaded_.manifest();
};

}  // namespace partita::runtime
