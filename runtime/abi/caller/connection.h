#pragma once

// The caller's side of abi.h. It is linked into users' programs, so it uses nothing of base/.

#include <map>
#include <string_view>

#include "partita/runtime.h"
#include "runtime/abi/abi.h"

namespace partita::v1::detail {

struct Request {
  std::string verb;
  std::vector<std::pair<std::string, std::string>> settings;
  std::span<const TensorView> tensors;
  MPI_Comm communicator = MPI_COMM_NULL;
};

struct Reply {
  std::map<std::string, std::string> values;
  std::map<std::string, std::vector<Tensor>> tensors;
};

// A compiled folder's library, and the one object that a verb may open in it.
class Connection {
 public:
  Connection(const std::filesystem::path& folder, LoadOptions options);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // The first call loads the library. If the request has a communicator and any rank cannot, all
  // get that failure. Until an object is open, a call adds the setting "folder", and "timeout_ms"
  // and "share_gpus" unless they have their defaults, since older folders do not know those.
  Result<Reply> call(const Request& request);

 private:
  Result<void> bind(MPI_Comm communicator);

  std::filesystem::path folder_;
  LoadOptions options_;
  PartitaCall* entry_ = nullptr;
  void* object_ = nullptr;
  bool usesMpi_ = false;
  bool isAlone_ = true;
};

// From the reply to "describe" or to a verb that opens a model.
Signature signatureIn(const Reply& reply);

// Runs `work`, which returns a Result, and turns any exception into a failure.
template <class Work>
auto guarded(const Work& work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Failure{Failure::Kind::Failed, "out of memory"};  // Short enough to need none.
  } catch (const std::exception& error) {
    return Failure{Failure::Kind::Failed, error.what()};
  } catch (...) {
    return Failure{Failure::Kind::Failed, "an exception"};
  }
}

}  // namespace partita::v1::detail
