#include "runtime/cli/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/support/files.h"
#include "runtime/cli/mpirun_command.h"
#include "runtime/cli/reports.h"

namespace partita::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kCannotExecute = 127;
// How long mpirun has to end a job that is over.
constexpr std::chrono::seconds kGrace(5);
// After SIGTERM mpirun gives its ranks only a second, which is too little to save. So it runs with
// that signal blocked, and gets this one, which it treats alike, when the job is to end at once.
constexpr int kEndJob = SIGHUP;

volatile std::sig_atomic_t stopSignal = 0, interrupts = 0;

void recordStop(int signal) {
  stopSignal = signal;
  if (signal == SIGINT) interrupts = interrupts + 1;
}

pid_t startMpirun(std::vector<std::string> words, int errorPipe) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  const pid_t launcher = getpid(), child = fork();
  if (child < 0) fail("cannot start mpirun: ", std::strerror(errno));
  if (child > 0) return child;
  // In a group of its own, mpirun gets each signal once. A second makes it abandon its ranks.
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);
  std::signal(kEndJob, SIG_DFL);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  prctl(PR_SET_PDEATHSIG, kEndJob);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(errorPipe, STDERR_FILENO);
  if (getppid() == launcher) execvp(argv[0], argv.data());
  _exit(kCannotExecute);
}

bool hasPendingSigterm(pid_t process) {
  std::ifstream status(concat("/proc/", process, "/status"));
  uint64_t pending = 0;
  for (std::string word; status >> word;) {
    if (word == "ShdPnd:") status >> std::hex >> pending;
  }
  return (pending >> (SIGTERM - 1) & 1) != 0;
}

struct Ending {
  int status = 0;  // mpirun's wait status.
  bool wasLeftToSave = false;
};

Ending superviseJob(pid_t mpirun, int errorPipe, JobOutput& output) {
  std::optional<Clock::time_point> deadline;
  bool isSaving = false, isStopping = false;
  int status = 0;
  while (waitpid(mpirun, &status, WNOHANG) == 0) {
    if (stopSignal == 0 && hasPendingSigterm(mpirun)) stopSignal = SIGTERM;
    if (stopSignal != 0 && !isStopping) {
      // mpirun passes SIGUSR1 on.
      isStopping = !output.defersSignals() || interrupts > 1;
      if (isStopping || !std::exchange(isSaving, true))
        kill(mpirun, isStopping ? kEndJob : SIGUSR1);
    }
    if ((isStopping || output.error()) && !deadline) deadline = Clock::now() + kGrace;
    if (deadline && Clock::now() > *deadline) kill(mpirun, SIGKILL);
    pollfd waiting = {errorPipe, POLLIN, 0};
    if (poll(&waiting, 1, 100) > 0 && !output.readFrom(errorPipe)) usleep(1000);
  }
  while (output.readFrom(errorPipe)) {
  }
  return {status, isSaving && !isStopping};
}

// Ranks that outlive mpirun have become this process's children.
void endOrphans() {
  std::ifstream children(concat("/proc/self/task/", getpid(), "/children"));
  for (pid_t child = 0; children >> child;) kill(child, SIGKILL);
  while (wait(nullptr) > 0) {
  }
}

}  // namespace

int launchRanks(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                int64_t ranks) {
  for (int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) {
    // An ignored signal, as under nohup, stays so.
    if (std::signal(signal, recordStop) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const TemporaryFolder sessionFolder;
  redirectChildrensReports();
  std::vector<std::string> words = prepareMpirun(ranks, sessionFolder.path());
  words.push_back(program.string());
  words.insert(words.end(), arguments.begin(), arguments.end());
  int errorPipe[2];
  if (pipe2(errorPipe, O_CLOEXEC) != 0) fail("cannot start mpirun: ", std::strerror(errno));
  fcntl(errorPipe[0], F_SETFL, O_NONBLOCK);
  const pid_t mpirun = startMpirun(std::move(words), errorPipe[1]);
  close(errorPipe[1]);
  JobOutput output;
  const auto [status, wasLeftToSave] = superviseJob(mpirun, errorPipe[0], output);
  close(errorPipe[0]);
  endOrphans();

  endProgress();
  // If the job was to save, a failure to do so matters more than the signal.
  if (stopSignal != 0 && !wasLeftToSave) return 128 + stopSignal;
  // A rank's death makes those that talk to it fail too.
  if (output.error() && !output.deadRank()) throw Error(*output.error());
  if (WIFSIGNALED(status)) fail("mpirun was ended by signal ", WTERMSIG(status));
  const int code = WEXITSTATUS(status);
  if (code == 0 || code == 128 + SIGTERM) return stopSignal != 0 ? 128 + stopSignal : code;
  if (code == kCannotExecute && output.rest().empty()) {
    fail("cannot run mpirun to start ", ranks, " ranks; install Open MPI and put it on the PATH");
  }
  if (const int signal = code - 128; signal > 0 && signal < SIGRTMIN) {
    fail(output.deadRank().value_or("a rank"), " was ended by signal ", signal, " (",
         strsignal(signal), ")", signal == SIGKILL ? "; the machine may be out of memory" : "");
  }
  fail("the job ended with status ", code, ":", output.rest());
}

void deferStopSignals(const Ranks& ranks) {
  const auto defer = [](int signal) {
    recordStop(signal == SIGUSR1 ? SIGTERM : signal);
    if (interrupts > 1) _exit(128 + SIGINT);
  };
  for (int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1}) {
    if (std::signal(signal, defer) == SIG_IGN && signal != SIGUSR1) std::signal(signal, SIG_IGN);
  }
  ranks.barrier();
  if (ranks.isRoot()) reportDeferredSignals();
}

int deferredStopSignal() { return stopSignal; }

}  // namespace partita::runtime
