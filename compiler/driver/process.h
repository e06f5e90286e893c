#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace partita {

// Holds back SIGTERM, SIGINT and SIGHUP until it is destroyed, so that what is made after it gets
// cleaned up before the process ends.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

 private:
  sigset_t before_ = {};
};

// Throws if DeferredSignals is holding a signal back.
void throwIfStopped();

// A command in a process group of its own. Destroying it ends the whole group.
class Subprocess {
 public:
  struct Outcome {
    int status = 0;      // 128 plus the signal, if one ended it.
    std::string output;  // Standard output and error together.
  };

  explicit Subprocess(std::vector<std::string> words);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  // Throws as throwIfStopped does.
  Outcome wait();

 private:
  int output_ = -1;
  pid_t id_ = 0;
};

std::optional<std::filesystem::path> findOnPath(const std::string& program);

}  // namespace partita
