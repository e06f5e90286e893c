#include "runtime/cli/generate_command.h"

#include <csignal>
#include <utility>

#include "base/support/text.h"
#include "runtime/cli/reports.h"
#include "runtime/cli/run_command.h"
#include "runtime/serve/benchmark.h"
#include "runtime/serve/request_stream.h"
#include "runtime/serve/scheduler.h"

namespace partita::runtime {
namespace {

// The first requests' prompts, as many as can decode together.
Contexts firstPrompts(const ProgramGeneration& limits, RequestStream& stream,
                      std::vector<Request>& taken) {
  const int64_t most = std::min(limits.maxSequences, limits.maxBatchTokens);
  while (std::ssize(taken) < most && !stream.hasEnded()) {
    std::ranges::move(stream.take(most - std::ssize(taken), true), std::back_inserter(taken));
  }
  Contexts contexts;
  int64_t pages = 0;
  for (const Request& request : taken) {
    pages += pagesFor(request.promptTokens);
    if (pages <= limits.cachePages) contexts.push_back(request.tokens);
  }
  if (contexts.empty()) {
    throw SharedError(Error(Error::Kind::Refused, "--requests holds no request to time"));
  }
  return contexts;
}

void benchmark(Engine& engine, const Contexts& contexts, const Options& options) {
  if (options.profile) engine.loaded().addProfiles();
  const Benchmark figures = timeDecoding(engine, contexts, options.benchmarkSteps.value_or(1));
  if (!engine.loaded().ranks().isRoot()) return;
  size_t tokens = 0;
  for (const std::vector<int32_t>& context : contexts) tokens += context.size();
  printBenchmark(
      figures, options,
      concat(", \"sequences\": ", contexts.size(), ", \"context\": ", tokens / contexts.size()));
}

// Only rank 0 has a file. A step's lines leave in one write.
void serve(Engine& engine, RequestStream& stream, std::vector<Request> requests,
           const std::optional<OpenFile>& answers) {
  std::string lines;
  const auto onToken = [&](const Request& request) {
    if (answers && request.streams) lines += tokenLine(request);
  };
  const auto onFinish = [&](const Request& request) {
    if (answers) lines += answerLine(request);
  };
  Scheduler scheduler(engine, {onToken, onFinish});
  for (;;) {
    for (Request& request : requests) scheduler.add(std::move(request));
    scheduler.step();
    if (answers) answers->write(std::exchange(lines, {}));
    if (scheduler.isIdle() && stream.hasEnded()) return;
    // Reading no further ahead keeps memory flat, and makes a pipe's writer wait.
    requests = stream.take(scheduler.vacancies(), scheduler.isIdle());
  }
}

}  // namespace

void generateCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                     std::unique_ptr<Engine>& engine) {
  // A reader that has gone is then an error with a message.
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<OpenFile> requests, answers;
  Contexts contexts;
  // What can be refused is refused before the weights are loaded.
  ranks.together([&] {
    const Manifest manifest = folder.readManifest();
    requireGeneration(manifest);
    if (ranks.isRoot()) checkProfilePath(options);
    if (!options.requests) {
      contexts = randomContexts(*manifest.generation, options.sequences, options.context);
    } else if (ranks.isRoot()) {
      checkPaths(options.requests, options.outputs);
      requests.emplace(OpenFile::forReading(*options.requests));
    }
  });
  engine = std::make_unique<Engine>(folder, ranks.communicator(), reportNote, options.weights);
  if (!options.requests) return benchmark(*engine, contexts, options);
  ranks.together([&] {
    if (ranks.isRoot() && options.outputs) answers.emplace(OpenFile::forWriting(*options.outputs));
  });

  int64_t refusals = 0;
  const auto onRefusal = [&](const RefusedRequest& refused, int64_t lineNumber) {
    if (!answers) return reportNote(concat("line ", lineNumber, ": ", printable(refused.reason)));
    answers->write(refusalLine(refused, lineNumber));
    ++refusals;
  };
  RequestStream stream(ranks, engine->limits(), engine->rules(), std::move(requests), onRefusal);
  std::vector<Request> taken;
  if (options.benchmarkSteps) {
    benchmark(*engine, firstPrompts(engine->limits(), stream, taken), options);
  }
  if (options.outputs) serve(*engine, stream, std::move(taken), answers);
  if (refusals == 0) return;
  reportNote(concat(refusals, refusals == 1 ? " request was" : " requests were",
                    " refused; the lines with \"error\" say why"));
}

}  // namespace partita::runtime
