#include "runtime/cli/reports.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <utility>

#include "base/support/text.h"
#include "runtime/core/external_ranks.h"

namespace partita::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kLaunchedVariable = "PARTITA_LAUNCHED";
constexpr std::string_view kNotePrefix = "note: ";
constexpr std::string_view kReportPrefix = "partita-error ";  // Then the status and the message.
constexpr std::string_view kProgressPrefix = "partita-progress ";  // Then 1 if last, and the line.
constexpr std::string_view kEndProgressLine = "partita-end-progress";
constexpr std::string_view kDefersLine = "partita-defers-signals";

bool isLaunchedRank() { return std::getenv(kLaunchedVariable) && externalRankCount(); }

// Each line is one write, so that ranks' lines do not mix.
void writeLine(std::string_view line) { std::fputs(concat(line, '\n').c_str(), stderr); }

// What this process has shown of its progress.
struct {
  bool lineIsOpen = false;
  std::optional<Clock::time_point> printed;
} progress;

}  // namespace

void reportNote(const std::string& note) {
  endProgress();
  writeLine(concat(kNotePrefix, note));
}

void reportProgress(const std::string& line, bool isLast) {
  constexpr std::chrono::seconds kBetweenLines(30);
  if (isLaunchedRank()) {
    writeLine(concat(kProgressPrefix, isLast, line));
    progress.lineIsOpen = !isLast;
  } else if (isatty(STDERR_FILENO)) {
    std::fputs(concat('\r', line, "\033[K", isLast ? "\n" : "").c_str(), stderr);
    progress.lineIsOpen = !isLast;
  } else if (isLast || !progress.printed || Clock::now() - *progress.printed >= kBetweenLines) {
    writeLine(line);
    progress.printed = Clock::now();
  }
}

void endProgress() {
  if (std::exchange(progress.lineIsOpen, false))
    writeLine(isLaunchedRank() ? kEndProgressLine : "");
}

void reportError(const Error& error) {
  endProgress();
  writeLine(
      (isLaunchedRank() ? concat(kReportPrefix, static_cast<int>(error.kind()), ' ') : "error: ") +
      printable(error.what()));
}

int exitStatusAfter(const Error& error) {
  return std::getenv(kLaunchedVariable) ? 0 : static_cast<int>(error.kind());
}

void reportDeferredSignals() {
  if (isLaunchedRank()) writeLine(kDefersLine);
}

void redirectChildrensReports() { setenv(kLaunchedVariable, "1", 1); }

bool JobOutput::readFrom(int pipe) {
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

void JobOutput::takeLine(const std::string& line) {
  static const std::regex kDeath{
      "rank ([0-9]{1,9}) with PID [0-9]{1,9} on node ([^ ]{1,255}) exited on( signal|$)"};
  constexpr size_t kMostKept = 600;
  const size_t report = line.find(kReportPrefix), status = report + kReportPrefix.size();
  if (line.starts_with(kNotePrefix)) {
    reportNote(line.substr(kNotePrefix.size()));
  } else if (line.starts_with(kProgressPrefix) && line.size() > kProgressPrefix.size()) {
    reportProgress(line.substr(kProgressPrefix.size() + 1), line[kProgressPrefix.size()] == '1');
  } else if (line == kEndProgressLine) {
    endProgress();
  } else if (line == kDefersLine) {
    defersSignals_ = true;
  } else if (report != std::string::npos && status + 2 <= line.size()) {
    const auto kind = line[status] == '2' ? Error::Kind::Refused : Error::Kind::Failed;
    if (!error_) error_.emplace(kind, line.substr(status + 2));
  } else if (std::smatch parts; std::regex_search(line, parts, kDeath)) {
    if (!deadRank_) deadRank_ = concat("rank ", parts[1], " on ", printable(parts.str(2)));
  } else if (line.find_first_not_of("- ") != std::string::npos && rest_.size() < kMostKept) {
    rest_ += " " + printable(line);
  }
}

}  // namespace partita::runtime
