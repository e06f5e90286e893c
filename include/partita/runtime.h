#pragma once

// Runs a compiled folder inside another program. No call throws, prints or ends the process.

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "partita/tensor.h"

namespace partita::v1 {

struct Failure {
  enum class Kind {
    Refused = 2,  // The call or its input is at fault. The model can still be used.
    Failed = 3,   // A library or the machine is at fault.
  };

  Kind kind = Kind::Failed;
  std::string message;
  // Whether every rank got this failure. If not, end the job with MPI_Abort.
  bool isShared = false;
};

// A value, or why there is none. Only a result that is ok() may be dereferenced.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Failure failure) : failure_(std::move(failure)) {}

  bool ok() const { return value_.has_value(); }
  const Failure& failure() const { return failure_; }
  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  Failure failure_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Failure failure) : ok_(false), failure_(std::move(failure)) {}

  bool ok() const { return ok_; }
  const Failure& failure() const { return failure_; }

 private:
  bool ok_ = true;
  Failure failure_;
};

struct TensorInfo {
  std::string name;
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  bool isOptional = false;  // An input that may be left out.
};

// What a compiled folder takes and gives.
struct Signature {
  int64_t devices = 1;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  // If so, the first dimension of the inputs may have any size, and the outputs' follows it.
  bool takesAnyRows = false;
};

// Loads no weights, and needs no MPI_Init and no other rank.
Result<Signature> readSignature(const std::filesystem::path& folder) noexcept;

struct LoadOptions {
  // One rank for each of the model's devices. The model works on a duplicate of it. A model for one
  // device also takes MPI_COMM_NULL, and then needs no MPI_Init.
  MPI_Comm communicator = MPI_COMM_NULL;
  // A weight checkpoint of any layout, to use in place of the folder's own weights.
  std::optional<std::filesystem::path> checkpoint;
  // Takes what a user should know but is no error, for as long as the model lives.
  std::function<void(const std::string&)> note;
  // How long a rank may wait for one that is frozen or cut off. The call then fails and names that
  // rank, as do all later ones. One that is only busy is waited for, except at the start of `load`.
  double timeoutSeconds = 600;
  // Lets ranks share a GPU in a job of several hosts, which turns off NVLink and InfiniBand.
  bool shareGpus = false;
};

// A compiled model on its ranks. Every rank loads it, runs it and destroys it, in the same order
// and before MPI_Finalize. One thread uses it at a time.
class CompiledModel {
 public:
  // It runs the code in the folder's libpartita_model.so: load only folders that you trust.
  static Result<CompiledModel> load(const std::filesystem::path& folder,
                                    const LoadOptions& options = {}) noexcept;

  CompiledModel(CompiledModel&&) noexcept;
  CompiledModel& operator=(CompiledModel&&) noexcept;
  ~CompiledModel();

  const Signature& signature() const noexcept;

  // Rank 0 gives whole inputs, by name, and gets whole outputs, in the signature's order. The other
  // ranks give none and get none.
  Result<std::vector<Tensor>> run(const std::vector<TensorView>& inputs) noexcept;

 private:
  struct State;
  explicit CompiledModel(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace partita::v1
