#include "compiler/driver/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "llvm/Support/Program.h"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita {
namespace {

constexpr int kStopSignals[] = {SIGTERM, SIGINT, SIGHUP};
constexpr int kPollMicroseconds = 5'000;
// A compiled program takes up to five seconds to end its ranks.
constexpr int kGracePolls = 7'000'000 / kPollMicroseconds;

std::string readFromStart(int descriptor) {
  std::string text;
  char buffer[4096];
  for (ssize_t got = 0; (got = pread(descriptor, buffer, sizeof(buffer), std::ssize(text))) > 0;) {
    text.append(buffer, got);
  }
  return text;
}

}  // namespace

DeferredSignals::DeferredSignals() {
  sigset_t held;
  sigemptyset(&held);
  for (int signal : kStopSignals) {
    // Once blocked, a signal that nohup ignores would count as pending.
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&held, signal);
  }
  pthread_sigmask(SIG_BLOCK, &held, &before_);
}

DeferredSignals::~DeferredSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void throwIfStopped() {
  sigset_t pending;
  sigpending(&pending);
  for (int signal : kStopSignals) {
    if (sigismember(&pending, signal) == 1) fail("stopped by signal ", signal);
  }
}

Subprocess::Subprocess(std::vector<std::string> words)
    : output_(memfd_create("partita-output", MFD_CLOEXEC)) {
  if (output_ < 0) fail("cannot start ", printable(words[0]), ": ", std::strerror(errno));
  fcntl(output_, F_SETFL, O_APPEND);
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output_, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&id_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    close(output_);
    fail("cannot run ", printable(words[0]), ": ", std::strerror(error),
         "; `partita doctor` lists what is needed");
  }
}

Subprocess::~Subprocess() {
  close(output_);
  if (id_ == 0) return;
  kill(-id_, SIGTERM);
  // Its children may still be writing into a folder that is about to be removed.
  for (int polls = 0; kill(-id_, 0) == 0; ++polls) {
    if (polls == kGracePolls) {
      kill(-id_, SIGKILL);
      waitpid(id_, nullptr, 0);
      return;
    }
    usleep(kPollMicroseconds);
    waitpid(id_, nullptr, WNOHANG);
  }
}

Subprocess::Outcome Subprocess::wait() {
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(id_, &status, WNOHANG)) == 0) {
    throwIfStopped();
    usleep(kPollMicroseconds);
  }
  id_ = 0;
  if (ended < 0) fail("cannot wait for a command: ", std::strerror(errno));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), readFromStart(output_)};
}

std::optional<std::filesystem::path> findOnPath(const std::string& program) {
  const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(program);
  if (!path) return std::nullopt;
  return *path;
}

}  // namespace partita
