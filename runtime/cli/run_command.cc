#include "runtime/cli/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <iostream>
#include <set>

#include "base/support/files.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/cli/profile_report.h"
#include "runtime/cli/reports.h"
#include "runtime/core/inputs.h"

namespace partita::runtime {
namespace {

// Read by the signal handler.
char unfinishedFile[PATH_MAX] = {};

std::vector<HostTensor> readInputs(const Manifest& manifest, const Options& options) {
  if (!options.inputs) {
    for (const ProgramInput& input : manifest.inputs) {
      if (input.fill) continue;
      refuse("input ", printable(input.tensor.name), " is missing; give --inputs FILE",
             options.benchmarkSteps ? ", or leave out --outputs"
                                    : ", or --benchmark N to time random inputs");
    }
    return {};
  }
  std::vector<HostTensor> given = readTensors(*options.inputs);
  try {
    return bindInputs(manifest, std::move(given), reportNote);
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(options.inputs->string()), ": ", error.what()));
  }
}

// A model may list an output twice.
std::vector<HostTensor> withoutRepeats(std::vector<HostTensor> tensors) {
  std::set<std::string> seen;
  std::vector<HostTensor> kept;
  for (HostTensor& tensor : tensors) {
    if (seen.insert(tensor.name).second) kept.push_back(std::move(tensor));
  }
  return kept;
}

void printSummary(const HostTensor& tensor) {
  constexpr int64_t kMostShown = 6;
  const std::vector<double> values = toDoubles(tensor);
  std::cout << printable(tensor.name) << ": " << nameOf(tensor.type) << toString(tensor.shape);
  for (int64_t at = 0; at < std::min(kMostShown, std::ssize(values)); ++at) {
    std::cout << (at == 0 ? " = " : ", ") << elementToString(tensor.type, tensor.bytes.data(), at);
  }
  if (std::ssize(values) > kMostShown) {
    double least = NAN, most = NAN, sum = 0;
    int64_t nans = 0;
    for (double value : values) {
      least = std::fmin(least, value);
      most = std::fmax(most, value);
      sum += value;
      nans += std::isnan(value);
    }
    std::cout << ", ... (min " << least << ", mean " << sum / std::ssize(values) << ", max " << most
              << (nans > 0 ? concat(", ", nans, " NaN") : "") << ")";
  }
  std::cout << '\n';
}

}  // namespace

void checkProfilePath(const Options& options) {
  if (options.profile) const AtomicFile trial(*options.profile);
}

void printBenchmark(const Benchmark& benchmark, const Options& options,
                    const std::string& moreFields) {
  if (benchmark.profile && options.profile) {
    writeFileAtomically(*options.profile, profileTrace(*benchmark.profile));
    printResult(profileTable(*benchmark.profile));
  }
  printResult(concat("{\"median_ms\": ", benchmark.medianMs,
                     ", \"peak_bytes\": ", benchmark.peakBytes,
                     ", \"resident_bytes\": ", benchmark.residentBytes, moreFields, "}"));
}

void printResult(const std::string& line) {
  endProgress();
  if (!(std::cout << line << '\n').flush())
    fail("standard output cannot be written: ", std::strerror(errno));
}

void removeUnfinishedOutput() { unlink(unfinishedFile); }

void exitOnStopSignals() {
  const auto stop = [](int signal) {
    removeUnfinishedOutput();
    _exit(128 + signal);
  };
  for (int signal : {SIGTERM, SIGINT}) {
    if (std::signal(signal, stop) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void runCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                std::unique_ptr<Session>& session) {
  const bool wantsOutputs = options.outputs || !options.benchmarkSteps;
  std::optional<std::vector<HostTensor>> inputs;
  std::optional<AtomicFile> outputFile;
  // What can be refused is refused before the weights are loaded.
  ranks.together([&] {
    if (!ranks.isRoot()) return;
    const Manifest manifest = folder.readManifest();
    requireRunnable(manifest);
    checkProfilePath(options);
    if (wantsOutputs || options.inputs) inputs = readInputs(manifest, options);
    if (!options.outputs) return;
    std::set<std::string> names;
    for (const ProgramOutput& output : manifest.outputs) names.insert(output.tensor.name);
    checkTensorNames(*options.outputs, {names.begin(), names.end()});
    outputFile.emplace(*options.outputs);
    std::strncpy(unfinishedFile, outputFile->temporaryPath().c_str(), sizeof(unfinishedFile) - 1);
  });

  session = valueOf(Session::load(folder, ranks.communicator(), reportNote, options.weights));
  if (options.profile) session->loaded().addProfiles();
  std::optional<Benchmark> benchmark;
  if (options.benchmarkSteps)
    benchmark = valueOf(session->benchmark(inputs, *options.benchmarkSteps));
  std::vector<HostTensor> outputs;
  if (wantsOutputs) {
    if (!inputs) inputs.emplace();
    outputs = withoutRepeats(valueOf(session->run(std::move(*inputs))));
  }

  ranks.together([&] {
    if (!ranks.isRoot()) return;
    if (outputFile) {
      writeTensors(*options.outputs, outputs, *outputFile);
      outputFile->commit();
    } else {
      std::ranges::for_each(outputs, printSummary);
    }
    if (benchmark) printBenchmark(*benchmark, options);
    if (!std::cout.flush()) fail("standard output cannot be written: ", std::strerror(errno));
  });
}

}  // namespace partita::runtime
