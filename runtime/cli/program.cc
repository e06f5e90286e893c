#include "runtime/cli/program.h"

#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "runtime/cli/generate_command.h"
#include "runtime/cli/generate_launch.h"
#include "runtime/cli/launcher.h"
#include "runtime/cli/options.h"
#include "runtime/cli/rehearse_command.h"
#include "runtime/cli/reports.h"
#include "runtime/cli/run_command.h"
#include "runtime/cli/train_command.h"
#include "runtime/cli/train_launch.h"
#include "runtime/cli/written_paths.h"
#include "runtime/resident/resident_rank.h"

namespace partita::runtime {
namespace {

// Once one rank has left, mpirun ends the others, frozen or not.
[[noreturn]] void endLostJob(const std::string& verdict, bool isOwn) {
  if (isOwn) {
    reportError(Error(Error::Kind::Failed, verdict));
  } else {
    sleep(1);  // Rank 0 is speaking.
  }
  removeUnfinishedOutput();
  _exit(static_cast<int>(Error::Kind::Failed));
}

// Faulty arguments are refused later, by all ranks together.
JobPolicy policyFor(const std::vector<std::string>& arguments) {
  Options options;
  try {
    options = parseOptions(arguments);
  } catch (const Error&) {
    options = {};
  }
  return {std::make_shared<Watchdog>(Watchdog::Options{options.timeoutSeconds, endLostJob,
                                                       [] { return deferredStopSignal() != 0; }}),
          options.sharesGpus};
}

int runAsRank(const CompiledFolder& folder, const std::vector<std::string>& arguments,
              MPI_Comm communicator, const JobPolicy& policy = {}) {
  const Ranks ranks(communicator, policy);
  std::unique_ptr<Session> session;
  std::unique_ptr<TrainingSession> trainingSession;
  std::unique_ptr<Engine> engine;
  try {
    Options options;
    ranks.together([&] {
      options = parseOptions(arguments);
      if (ranks.isRoot()) checkWrittenPaths(options.command, options.flags, folder.path);
    });
    if (options.help) {
      if (ranks.isRoot()) std::cout << *options.help;
    } else if (options.callerSocket) {
      resident::answerCalls(folder, ranks, *options.callerSocket);
    } else if (options.rehearsedRank) {
      rehearseCommand(folder, options, ranks);
    } else if (options.command == Command::Generate) {
      generateCommand(folder, options, ranks, engine);
    } else if (options.command == Command::Train) {
      const int status = trainCommand(folder, options, ranks, trainingSession);
      ranks.barrier();
      return status;
    } else {
      runCommand(folder, options, ranks, session);
    }
    return 0;
  } catch (const SharedError& error) {
    if (ranks.isRoot()) reportError(error);
    // Once any rank leaves, mpirun may end the one that is still speaking.
    ranks.barrier();
    return exitStatusAfter(error);
  } catch (const std::exception&) {
    const Error error = currentError();
    if (ranks.count() == 1) {
      reportError(error);
    } else {
      reportError(Error(error.kind(), concat("rank ", ranks.rank(), ": ", error.what())));
      MPI_Abort(MPI_COMM_WORLD, static_cast<int>(error.kind()));
    }
    return static_cast<int>(error.kind());
  }
}

// The number of a closed stream would go to the next file that is opened, such as the log.
void discardClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) >= 0 || open("/dev/null", O_RDWR) == stream) continue;
    fail("a standard stream is closed, and /dev/null cannot be opened in its place");
  }
}

int runProgram(CompiledFolder folder, const std::vector<std::string>& arguments) {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  folder.path = program.parent_path();
  const std::optional<int64_t> started = externalRankCount();
  const std::optional<Options> options =
      started ? std::nullopt : std::optional(parseOptions(arguments));
  if (options && !options->help && !options->rehearsedRank) {
    if (options->callerSocket) resident::endWithCaller();
    if (options->command == Command::Train) discardClosedStreams();
    const int64_t devices = folder.readManifest().rankCount();
    if (devices > 1 && options->command == Command::Generate) {
      return launchGeneration(program, *options, devices);
    }
    if (devices > 1 && options->command == Command::Train) {
      return launchTraining(program, arguments, devices);
    }
    if (devices > 1) return launchRanks(program, arguments, devices);
  }
  if (started.value_or(1) == 1) return runAsRank(folder, arguments, MPI_COMM_NULL);

  const JobPolicy policy = policyFor(arguments);
  {
    const Waiting starting(policy.watchdog.get());
    int threadSupport = 0;
    checkMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threadSupport), "MPI_Init");
  }
  const int status = runAsRank(folder, arguments, MPI_COMM_WORLD, policy);
  const Waiting ending(policy.watchdog.get());
  MPI_Finalize();
  return status;
}

}  // namespace

int partitaProgramMain(int argc, char** argv, void (*step)(Step&), uint32_t manifestChecksum) {
  exitOnStopSignals();
  // A file that outgrows its limit is then an error with a message.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return runProgram({{}, step, manifestChecksum}, {argv + 1, argv + argc});
  } catch (const std::exception&) {
    const Error error = currentError();
    reportError(error);
    return static_cast<int>(error.kind());
  }
}

}  // namespace partita::runtime
