// The program that `partita calibrate` runs, linked once for each target. Its one argument is the
// number of ranks, which it starts as a compiled folder's program does.

#include <iostream>

#include "runtime/cli/launcher.h"
#include "runtime/cli/reports.h"
#include "tools/partita/calibrate/probe/probe.h"

namespace partita::calibration {
namespace {

int runAsRank(MPI_Comm communicator) {
  const runtime::Ranks ranks(communicator);
  try {
    const Measurements measurements = measureMachine(ranks, runtime::reportNote);
    if (ranks.isRoot()) {
      std::cout << concat(kReportPrefix, nlohmann::json(measurements).dump(), '\n') << std::flush;
    }
    return 0;
  } catch (const runtime::SharedError& error) {
    if (ranks.isRoot()) runtime::reportError(error);
    ranks.barrier();
    return runtime::exitStatusAfter(error);
  } catch (const std::exception&) {
    const Error error = runtime::currentError();
    runtime::reportError(error);
    if (ranks.count() > 1) MPI_Abort(communicator, static_cast<int>(error.kind()));
    return static_cast<int>(error.kind());
  }
}

int run(const std::vector<std::string>& arguments) {
  if (runtime::externalRankCount()) {
    int threadSupport = 0;
    runtime::checkMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threadSupport),
                      "MPI_Init");
    const int status = runAsRank(MPI_COMM_WORLD);
    MPI_Finalize();
    return status;
  }
  const int64_t ranks = arguments.size() == 1 ? std::strtoll(arguments[0].c_str(), nullptr, 10) : 0;
  if (ranks < 1) refuse("this program is a part of `partita calibrate`; run that");
  if (ranks == 1) return runAsRank(MPI_COMM_NULL);
  return runtime::launchRanks(std::filesystem::read_symlink("/proc/self/exe"), arguments, ranks);
}

}  // namespace
}  // namespace partita::calibration

int main(int argc, char** argv) {
  try {
    return partita::calibration::run({argv + 1, argv + argc});
  } catch (const std::exception&) {
    const partita::Error error = partita::runtime::currentError();
    partita::runtime::reportError(error);
    return static_cast<int>(error.kind());
  }
}
