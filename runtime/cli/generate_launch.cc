#include "runtime/cli/generate_launch.h"

#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <future>
#include <thread>

#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/launcher.h"
#include "runtime/cli/run_command.h"
#include "runtime/serve/lines.h"

namespace partita::runtime {
namespace {

bool isOwnStream(const std::string& path) {
  return path == "-" || path == "/dev/tty" || path.starts_with("/dev/std") ||
         path.starts_with("/dev/fd/") || path.starts_with("/proc/self/");
}

std::string makePipe(const std::filesystem::path& path) {
  if (mkfifo(path.c_str(), 0600) != 0) {
    fail(printable(path.string()), ": cannot be made: ", std::strerror(errno));
  }
  return path;
}

// Writes whole lines while it can, so that a stopped job leaves no half of one.
void copyLines(const OpenFile& from, const OpenFile& to) {
  constexpr size_t kMostHeldBack = size_t{1} << 20;
  std::string text;
  while (from.readInto(text)) {
    const size_t count = text.size() > kMostHeldBack ? text.size() : text.rfind('\n') + 1;
    to.write(std::string_view(text).substr(0, count));
    text.erase(0, count);
  }
  to.write(text);
}

// The thread is left behind if the job ends while it waits for input.
template <class Work>
std::future<void> inBackground(Work work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> outcome = task.get_future();
  std::thread(std::move(task)).detach();
  return outcome;
}

void throwIfFailed(std::future<void>& outcome, std::chrono::milliseconds patience) {
  if (outcome.valid() && outcome.wait_for(patience) == std::future_status::ready) outcome.get();
}

}  // namespace

int launchGeneration(const std::filesystem::path& program, const Options& options, int64_t ranks) {
  std::signal(SIGPIPE, SIG_IGN);
  checkPaths(options.requests, options.outputs);
  const TemporaryFolder folder;
  GivenFlags flags = options.flags;
  std::future<void> reading, writing;
  if (options.requests && isOwnStream(*options.requests)) {
    const std::string pipe = makePipe(folder.path() / "requests");
    flags["--requests"] = {pipe};
    reading = inBackground([pipe, from = OpenFile::forReading(*options.requests)] {
      copyLines(from, OpenFile::forWriting(pipe));
    });
  }
  // While it is open the pipe has not ended, whether or not rank 0 ever writes.
  std::optional<OpenFile> standIn;
  if (options.outputs && isOwnStream(*options.outputs)) {
    const std::string pipe = makePipe(folder.path() / "outputs");
    flags["--outputs"] = {pipe};
    OpenFile from = OpenFile::forReading(pipe);
    standIn.emplace(OpenFile::forWriting(pipe));
    writing = inBackground(
        [from = std::move(from), to = OpenFile::forWriting(*options.outputs)]() mutable {
          // Closing it on failure is what tells rank 0.
          copyLines(OpenFile(std::move(from)), to);
        });
  }

  int status = 0;
  try {
    status = launchRanks(program, wordsOf(Command::Generate, flags), ranks);
  } catch (const Error&) {
    // This names the user's stream, and rank 0 only knows the pipe.
    standIn.reset();
    throwIfFailed(writing, std::chrono::seconds(1));
    throw;
  }
  if (status != 0) return status;
  standIn.reset();
  // launchRanks only records these, and a slow reader may keep this process waiting.
  exitOnStopSignals();
  if (writing.valid()) writing.get();
  if (options.outputs && reading.valid()) reading.get();
  return 0;
}

}  // namespace partita::runtime
