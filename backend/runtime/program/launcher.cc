#include "backend/runtime/program/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/files.h"

namespace partita::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kLaunchedVariable = "PARTITA_LAUNCHED";
constexpr std::string_view kNotePrefix = "note: ";
constexpr std::string_view kReportPrefix = "partita-error ";  // Then the status and the message.
constexpr int kCannotExecute = 127;
// How long mpirun has to end a job that is over.
constexpr std::chrono::seconds kGrace(5);

volatile std::sig_atomic_t stopSignal = 0;

int64_t numberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? std::strtoll(text, nullptr, 10) : 0;
}

void setMpiDefaults(const std::filesystem::path& sessionFolder) {
  const auto prefer = [](const char* parameter, const char* value) {
    setenv(concat("OMPI_MCA_", parameter).c_str(), value, /*overwrite=*/0);
  };
  setenv(kLaunchedVariable, "1", 1);
  setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
  setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);
  // A rank bound to one core would run all its BLAS threads there.
  prefer("hwloc_base_binding_policy", "none");
  // In a container, mpirun cannot tell that ranks outnumber cores.
  prefer("mpi_yield_when_idle", "1");
  if (numberIn("SLURM_JOB_NUM_NODES") > 1 || std::getenv("PBS_NODEFILE") ||
      std::getenv("OMPI_MCA_orte_default_hostfile")) {
    return;
  }
  // One host needs no network and no ssh.
  prefer("plm", "isolated");
  prefer("pml", "ob1");
  prefer("btl", "self,vader");
  prefer("oob_tcp_if_include", "lo");
  // Containers often forbid reading another process's memory.
  prefer("btl_vader_single_copy_mechanism", "none");
  // Jobs that start at once race to make and remove the default folder.
  prefer("orte_tmpdir_base", sessionFolder.c_str());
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
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(errorPipe, STDERR_FILENO);
  if (getppid() == launcher) execvp(argv[0], argv.data());
  _exit(kCannotExecute);
}

// Sorts the job's standard error into notes, the first error, and the rest.
class JobOutput {
 public:
  // False once nothing more is waiting.
  bool readFrom(int pipe) {
    char buffer[4096];
    const ssize_t got = read(pipe, buffer, sizeof(buffer));
    if (got <= 0) return false;
    pending_.append(buffer, got);
    for (size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
      takeLine(pending_.substr(0, end));
      pending_.erase(0, end + 1);
    }
    return true;
  }
  const std::optional<Error>& error() const { return error_; }
  const std::string& rest() const { return rest_; }

 private:
  void takeLine(const std::string& line) {
    constexpr size_t kMostKept = 600;
    const size_t report = line.find(kReportPrefix), status = report + kReportPrefix.size();
    if (line.starts_with(kNotePrefix)) {
      reportNote(line.substr(kNotePrefix.size()));
    } else if (report != std::string::npos && status + 2 <= line.size()) {
      const auto kind = line[status] == '2' ? Error::Kind::Refused : Error::Kind::Failed;
      if (!error_) error_.emplace(kind, line.substr(status + 2));
    } else if (line.find_first_not_of("- ") != std::string::npos && rest_.size() < kMostKept) {
      rest_ += " " + printable(line);
    }
  }

  std::string pending_, rest_;
  std::optional<Error> error_;
};

// Returns mpirun's wait status.
int superviseJob(pid_t mpirun, int errorPipe, JobOutput& output) {
  std::optional<Clock::time_point> deadline;
  bool isStopping = false;
  int status = 0;
  while (waitpid(mpirun, &status, WNOHANG) == 0) {
    if (stopSignal != 0 && !std::exchange(isStopping, true)) kill(mpirun, SIGTERM);
    if ((isStopping || output.error()) && !deadline) deadline = Clock::now() + kGrace;
    if (deadline && Clock::now() > *deadline) kill(mpirun, SIGKILL);
    pollfd waiting = {errorPipe, POLLIN, 0};
    if (poll(&waiting, 1, 100) > 0 && !output.readFrom(errorPipe)) usleep(1000);
  }
  while (output.readFrom(errorPipe)) {
  }
  return status;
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
  for (int signal : {SIGTERM, SIGINT, SIGHUP}) {
    // An ignored signal, as under nohup, stays so.
    if (std::signal(signal, [](int caught) { stopSignal = caught; }) == SIG_IGN) {
      std::signal(signal, SIG_IGN);
    }
  }
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const TemporaryFolder sessionFolder;
  setMpiDefaults(sessionFolder.path());

  std::vector<std::string> words = {"mpirun", "--oversubscribe", "-np", std::to_string(ranks),
                                    program.string()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  int errorPipe[2];
  if (pipe2(errorPipe, O_CLOEXEC) != 0) fail("cannot start mpirun: ", std::strerror(errno));
  fcntl(errorPipe[0], F_SETFL, O_NONBLOCK);
  const pid_t mpirun = startMpirun(std::move(words), errorPipe[1]);
  close(errorPipe[1]);
  JobOutput output;
  const int status = superviseJob(mpirun, errorPipe[0], output);
  close(errorPipe[0]);
  endOrphans();

  if (stopSignal != 0) return 128 + stopSignal;
  if (output.error()) throw Error(*output.error());
  if (WIFSIGNALED(status)) fail("mpirun was ended by signal ", WTERMSIG(status));
  const int code = WEXITSTATUS(status);
  if (code == 0 || code == 128 + SIGTERM) return code;
  if (code == kCannotExecute && output.rest().empty()) {
    fail("cannot run mpirun to start ", ranks, " ranks; install Open MPI and put it on the PATH");
  }
  if (const int signal = code - 128; signal > 0 && signal < SIGRTMIN) {
    fail("a rank was ended by signal ", signal, " (", strsignal(signal), ")",
         signal == SIGKILL ? "; the machine may be out of memory" : "");
  }
  fail("the job ended with status ", code, ":", output.rest());
}

std::optional<int64_t> externalRankCount() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (std::getenv(variable)) return numberIn(variable);
  }
  return std::getenv("PMIX_RANK") ? std::optional<int64_t>(0) : std::nullopt;
}

// Each line is one write, so that ranks' lines do not mix.
void reportNote(const std::string& note) {
  std::fputs(concat(kNotePrefix, note, '\n').c_str(), stderr);
}

void reportError(const Error& error) {
  const bool isLaunchedRank = std::getenv(kLaunchedVariable) && externalRankCount();
  const std::string start =
      isLaunchedRank ? concat(kReportPrefix, static_cast<int>(error.kind()), ' ') : "error: ";
  std::fputs(concat(start, printable(error.what()), '\n').c_str(), stderr);
}

int exitStatusAfter(const Error& error) {
  return std::getenv(kLaunchedVariable) ? 0 : static_cast<int>(error.kind());
}

}  // namespace partita::runtime
