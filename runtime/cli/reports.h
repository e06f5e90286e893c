#pragma once

// Notes, progress and errors: shown to the user, or sent by a rank to the process that launched it.

#include <optional>
#include <string>

#include "base/support/error.h"

namespace partita::runtime {

void reportNote(const std::string& note);
// On a terminal each line replaces the one before. Elsewhere only a few are printed.
void reportProgress(const std::string& line, bool isLast);
// Before other output: leaves the line that a terminal shows as it is.
void endProgress();
// Prints the error, for launchRanks if that is listening and else for the user.
void reportError(const Error& error);
// The status with which a rank that has reported `error` leaves. launchRanks has the real one from
// the report, and mpirun takes a second or two longer over any but 0.
int exitStatusAfter(const Error& error);

// Tells the launcher that the job saves before it stops.
void reportDeferredSignals();

// Ranks that are started from now on write their reports for a JobOutput.
void redirectChildrensReports();

// Sorts the job's standard error into notes, the first error, and the rest.
class JobOutput {
 public:
  // False once nothing more is waiting.
  bool readFrom(int pipe);
  const std::optional<Error>& error() const { return error_; }
  bool defersSignals() const { return defersSignals_; }
  // Such as "rank 3 on node7", if mpirun has said that a signal ended one.
  const std::optional<std::string>& deadRank() const { return deadRank_; }
  const std::string& rest() const { return rest_; }

 private:
  void takeLine(const std::string& line);

  std::string pending_, rest_;
  std::optional<std::string> deadRank_;
  std::optional<Error> error_;
  bool defersSignals_ = false;
};

}  // namespace partita::runtime
