#include "runtime/serve/request_stream.h"

#include <chrono>
#include <sstream>
#include <thread>

namespace partita::runtime {
namespace {

// Rank 0 may be waiting for its writer or its reader, and MPI's own waits spin.
void broadcastPatiently(const Ranks& ranks, std::span<int64_t> values) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kSpin(2), kNap(2);
  if (ranks.count() == 1) return;
  const Waiting waiting = ranks.waiter().waiting();
  MPI_Request request = MPI_REQUEST_NULL;
  checkMpi(MPI_Ibcast(values.data(), static_cast<int>(values.size()), MPI_INT64_T, 0,
                      ranks.communicator(), &request),
           "MPI_Ibcast");
  for (const Clock::time_point start = Clock::now();;) {
    int isOver = 0;
    checkMpi(MPI_Test(&request, &isOver, MPI_STATUS_IGNORE), "MPI_Test");
    if (isOver) return;
    if (Clock::now() - start > kSpin) std::this_thread::sleep_for(kNap);
  }
}

}  // namespace

RequestStream::RequestStream(const Ranks& ranks, const ProgramGeneration& limits,
                             const DecodingRules& rules, std::optional<OpenFile> file,
                             OnRefusal onRefusal)
    : ranks_(ranks), limits_(limits), rules_(rules), onRefusal_(std::move(onRefusal)) {
  if (file) reader_.emplace(*std::move(file), kLongestRequestBytes);
}

std::vector<Request> RequestStream::take(int64_t mostLines, bool waits) {
  std::vector<Request> requests;
  std::string lines;
  for (int64_t count = 0; reader_ && count < mostLines; ++count) {
    const std::optional<std::string> line = reader_->next(waits && count == 0);
    if (!line) break;
    auto parsed = parseRequest(*line, limits_, rules_);
    if (auto* request = std::get_if<Request>(&parsed)) {
      requests.push_back(std::move(*request));
      if (ranks_.count() > 1) lines += *line + '\n';
    } else {
      onRefusal_(std::get<RefusedRequest>(parsed), reader_->lineNumber());
    }
  }

  int64_t header[] = {std::ssize(lines), reader_ && reader_->hasEnded()};
  broadcastPatiently(ranks_, header);
  hasEnded_ = header[1] != 0;
  lines.resize(header[0]);
  ranks_.broadcast(lines.data(), header[0]);
  if (reader_) return requests;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    requests.push_back(std::get<Request>(parseRequest(line, limits_, rules_)));
  }
  return requests;
}

}  // namespace partita::runtime
