#pragma once

#include <filesystem>
#include <memory>

#include "python/binding/ranks/channel.h"
#include "runtime/abi/caller/connection.h"

namespace partita::python {

// This process as a rank, alone or of a job. A call cannot be interrupted.
class OwnRank : public Channel {
 public:
  OwnRank(const std::filesystem::path& folder, v1::LoadOptions options);

  Answer call(VerbCall call, const InterruptCheck& check) override;
  void close() { connection_.reset(); }

 private:
  MPI_Comm communicator_;
  std::vector<std::string> notes_;
  std::unique_ptr<v1::detail::Connection> connection_;
};

}  // namespace partita::python
