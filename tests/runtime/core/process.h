#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/support/files.h"

namespace partita {

struct Outcome {
  int status = 0;  // Negative if a signal ended the process.
  std::string out, err;
};

// A command that runs in `folder`, with its output in files.
class Process {
 public:
  Process(const std::filesystem::path& folder, std::vector<std::string> words) {
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    const int out = creat((logs_.path() / "out").c_str(), 0600);
    const int err = creat((logs_.path() / "err").c_str(), 0600);
    id_ = fork();
    if (id_ == 0) {
      dup2(out, STDOUT_FILENO);
      dup2(err, STDERR_FILENO);
      if (chdir(folder.c_str()) == 0) execvp(argv[0], argv.data());
      _exit(127);
    }
    close(out);
    close(err);
  }

  pid_t id() const { return id_; }
  std::string errorSoFar() const { return readFile(logs_.path() / "err"); }
  Outcome wait() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
            readFile(logs_.path() / "out"), errorSoFar()};
  }

 private:
  TemporaryFolder logs_;
  pid_t id_;
};

// Those of its descendants that run the program `name`, oldest first.
inline std::vector<pid_t> descendantsOf(pid_t process, const std::string& name) {
  std::vector<pid_t> found;
  std::error_code hasEnded;
  const std::filesystem::path folder = "/proc/" + std::to_string(process);
  for (const auto& thread : std::filesystem::directory_iterator(folder / "task", hasEnded)) {
    std::ifstream children(thread.path() / "children");
    for (pid_t child = 0; children >> child;) {
      std::string program;
      std::ifstream("/proc/" + std::to_string(child) + "/comm") >> program;
      if (program == name) found.push_back(child);
      for (const pid_t further : descendantsOf(child, name)) found.push_back(further);
    }
  }
  return found;
}

// The start of a command line for ranks on this host. `scratch` keeps jobs that start at once
// apart.
inline std::vector<std::string> mpirun(int ranks, const std::filesystem::path& scratch) {
  std::vector<std::string> words = {"mpirun", "--allow-run-as-root", "--oversubscribe", "-np",
                                    std::to_string(ranks)};
  const auto set = [&](const char* name, const std::string& value) {
    words.insert(words.end(), {"--mca", name, value});
  };
  set("plm", "isolated");
  set("pml", "ob1");
  set("btl", "self,vader");
  set("btl_vader_single_copy_mechanism", "none");
  set("oob_tcp_if_include", "lo");
  set("mpi_yield_when_idle", "1");
  set("orte_tmpdir_base", scratch);
  return words;
}

}  // namespace partita
