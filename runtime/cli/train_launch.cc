#include "runtime/cli/train_launch.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <future>
#include <optional>

#include "runtime/cli/launcher.h"
#include "runtime/cli/run_command.h"
#include "runtime/serve/lines.h"

namespace partita::runtime {
namespace {

// Makes this process's standard output, and so its children's, a pipe to a thread. Its end closes
// it.
class OutputRelay {
 public:
  OutputRelay() : target_(OpenFile::forWriting("-")) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot start mpirun: ", std::strerror(errno));
    OpenFile source = OpenFile::forReading(concat("/proc/self/fd/", ends[0]));
    relaying_ = std::async(std::launch::async, [this, from = std::move(source)] { relay(from); });
    dup2(ends[1], STDOUT_FILENO);
    for (const int end : ends) close(end);
  }
  OutputRelay(const OutputRelay&) = delete;
  OutputRelay& operator=(const OutputRelay&) = delete;
  ~OutputRelay() { endInput(); }

  // Waits for the rest of the output, and throws what kept any from being written.
  void finish() {
    endInput();
    // launchRanks only records these, and a slow reader may keep this process waiting.
    exitOnStopSignals();
    relaying_.get();
  }

 private:
  void endInput() {
    if (!hasEnded_.exchange(true)) close(STDOUT_FILENO);
  }

  void relay(const OpenFile& source) {
    std::optional<Error> failure;
    for (std::string text; source.readInto(text); text.clear()) {
      try {
        if (!failure) target_.write(text);
      } catch (const Error& error) {
        failure = error;
        if (!hasEnded_) kill(getpid(), SIGTERM);
      }
    }
    if (failure) throw Error(*failure);
  }

  OpenFile target_;
  std::atomic<bool> hasEnded_ = false;
  std::future<void> relaying_;  // Last, since its end waits for the thread.
};

}  // namespace

int launchTraining(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                   int64_t ranks) {
  OutputRelay relay;
  const int status = launchRanks(program, arguments, ranks);
  relay.finish();
  return status;
}

}  // namespace partita::runtime
