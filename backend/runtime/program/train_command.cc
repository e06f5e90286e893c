// All that comes before the first step: whatever can be refused is refused here, and before the
// weights are loaded if it can be.

#include "backend/runtime/program/train_command.h"

#include <algorithm>
#include <limits>

#include "backend/runtime/inputs.h"
#include "backend/runtime/program/reports.h"
#include "backend/runtime/program/run_command.h"
#include "backend/runtime/program/training_loop.h"
#include "base/files.h"
#include "base/text.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kAllSteps = std::numeric_limits<int64_t>::max();

WeightSource findWeights(const Options& options, const Ranks& ranks) {
  if (const auto path = valueOf(options.flags, "--resume")) return {*path, true};
  const auto path = valueOf(options.flags, "--resume-if-present");
  if (path && holdsCheckpoint(ranks, *path)) return {*path, true};
  return {options.weights};
}

SavedRun readSavedRun(const Ranks& ranks, const fs::path& checkpoint) {
  const std::string state = readCheckpointState(ranks, checkpoint);
  SavedRun saved;
  ranks.together([&] {
    try {
      saved = parseSavedRun(state);
      settingsOf(saved.flags);
    } catch (const Error& error) {
      refuse(printable(checkpoint.string()), ": cannot be resumed: ", error.what());
    }
  });
  return saved;
}

// `given` is the command line alone: what a resumed run takes over may be of no use to it.
void checkCombination(const RunSettings& settings, const Flags& given, Optimizer optimizer) {
  if (given.contains("--save-every") && !settings.save) refuse("--save-every needs --save CKPT");
  if (given.contains("--eval-every") && settings.evalData.empty()) {
    refuse("--eval-every needs --eval-data FILE");
  }
  for (const char* flag : {"--betas", "--epsilon"}) {
    if (!given.contains(flag) || optimizer == Optimizer::AdamW) continue;
    refuse(flag, " is for AdamW, but this step was compiled with --optimizer sgd");
  }
  for (const auto* files : {&settings.data, &settings.evalData}) {
    for (const fs::path& file : *files) {
      std::error_code absent;
      if (!settings.log || !fs::equivalent(*settings.log, file, absent)) continue;
      refuse("--log ", printable(settings.log->string()), ": is a data file; name another");
    }
  }
  if (given.contains("--benchmark")) return;
  if (!settings.steps) refuse("--steps is missing; give --steps N, or --benchmark N to time steps");
  if (settings.steps == 0 && settings.evalData.empty() && !settings.save) {
    refuse("--steps 0 only evaluates; give --eval-data FILE");
  }
}

void checkLastBatch(const DataSet& data, const BatchFormat& format, bool mayPad, DataPosition from,
                    int64_t steps) {
  if (!data.reachesShortBatch(from, steps)) return;
  const std::string fault =
      concat(data.name(), ": has ", data.describeSize(), ", so the last batch is short");
  if (!format.training().mayPad) {
    refuse(fault, ", and padding would change this model's loss; give --last-batch drop");
  }
  if (!mayPad) refuse(fault, "; give --last-batch pad or drop in place of error");
}

// The saved position if this is the data that it was in, though rows may have been mended or added.
DataMark findMark(DataSet& data, const SavedRun& saved, const Flags& flags, const NoteSink& note) {
  DataMark mark{{}, data.order().examples, data.checksumOfFirstExample()};
  if (!saved.data) return mark;
  const auto filesOf = [](const Flags& from) {
    std::vector<fs::path> files = settingsOf(from).data;
    for (fs::path& file : files) file = fs::weakly_canonical(fs::absolute(file));
    return files;
  };
  const bool hasSameSize = mark.examples == saved.data->examples;
  const bool hasSameFiles = filesOf(flags) == filesOf(saved.flags);
  const bool hasSameStart = mark.firstExample == saved.data->firstExample;
  if (hasSameSize ? hasSameStart || hasSameFiles
                  : hasSameStart && mark.examples > saved.data->examples) {
    mark.position = saved.data->position;
    if (!hasSameSize) note(data.name() + " has grown since the checkpoint; the position is kept");
  } else {
    note(data.name() + " is not the checkpoint's data, so it is read from its start");
  }
  return mark;
}

void openData(TrainingRun& run, const SavedRun& saved, int64_t steps, const NoteSink& note) {
  const RunSettings& settings = run.settings;
  const bool drops = settings.lastBatch == LastBatch::Drop;
  if (steps > 0) {
    if (settings.data.empty()) refuse("--data is missing; give the files to train on");
    run.data = std::make_unique<DataSet>(run.ranks, run.format, settings.data,
                                         DataOrder{.epochs = settings.epochs,
                                                   .dropsShortBatch = drops,
                                                   .shuffleSeed = settings.shuffleSeed},
                                         note);
    const DataMark mark = findMark(*run.data, saved, run.record.flags, note);
    checkLastBatch(*run.data, run.format, settings.lastBatch == LastBatch::Pad, mark.position,
                   steps);
    run.record.data = mark;
  }
  if (settings.evalData.empty()) return;
  run.evalData = std::make_unique<DataSet>(
      run.ranks, run.format, settings.evalData,
      DataOrder{.dropsShortBatch = drops && !run.format.training().mayPad}, note);
  checkLastBatch(*run.evalData, run.format, true, {}, kAllSteps);
}

AgreedBatch randomBatch(const TrainingRun& run) {
  std::vector<HostTensor> whole = randomInputs(run.manifest, std::numeric_limits<int32_t>::max());
  for (HostTensor& column : whole) {
    if (column.shape.empty()) column.shape = {1};
  }
  return {run.format.part(run.format.bind(std::move(whole)),
                          run.format.shareOf(run.ranks.rank(), run.ranks.count()))};
}

void benchmark(TrainingRun& run, TrainingSession& session, const Options& options) {
  if (options.profile) session.loaded().addProfiles();
  std::optional<AgreedBatch> batch;
  if (!run.data) {
    run.ranks.together([&] { batch = randomBatch(run); });
  } else {
    batch = run.data->batchesOf({{}, 1}).next();
  }
  const Benchmark figures =
      session.benchmark(batch.value_or(AgreedBatch()), run.settings.hyperparameters,
                        options.benchmarkSteps.value_or(1));
  run.ranks.together([&] {
    if (run.ranks.isRoot()) printBenchmark(figures, options);
  });
}

}  // namespace

int trainCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                 std::unique_ptr<TrainingSession>& session) {
  const NoteSink note = [&](const std::string& text) {
    if (ranks.isRoot()) reportNote(text);
  };
  Manifest manifest;
  ranks.together([&] {
    manifest = folder.readManifest();
    requireOptimizer(manifest);
    requireDevices(manifest, ranks);
    if (ranks.isRoot()) checkProfilePath(options);
  });
  const WeightSource weights = findWeights(options, ranks);
  const SavedRun saved =
      weights.resumes && weights.checkpoint ? readSavedRun(ranks, *weights.checkpoint) : SavedRun();

  TrainingRun run{.ranks = ranks,
                  .manifest = manifest,
                  .format = BatchFormat(manifest),
                  .record = {options.flags, saved.data}};
  run.record.flags.insert(saved.flags.begin(), saved.flags.end());
  int64_t steps = 0;
  ranks.together([&] {
    run.settings = settingsOf(run.record.flags);
    run.settings.session.weights = weights;
    checkCombination(run.settings, options.flags, run.format.training().optimizer);
    checkNoDecay(manifest, run.settings.session.noDecay);
    steps = options.benchmarkSteps ? !run.settings.data.empty()
                                   : run.settings.steps.value_or(0) - saved.step;
    openData(run, saved, steps, note);
  });
  if (run.data) run.data->check(manifest, run.record.data.value_or(DataMark()).position, steps);
  if (run.evalData) {
    run.evalData->check(manifest, {}, kAllSteps);
    run.evalData->refuseNan();
  }

  session = std::make_unique<TrainingSession>(folder, ranks.communicator(), run.settings.session,
                                              reportNote);
  if (run.settings.save) session->checkSaveTarget(*run.settings.save);
  if (run.data) run.data->tryExtremes(*session);
  if (run.evalData) run.evalData->tryExtremes(*session);
  if (!options.benchmarkSteps) return train(run, *session);
  if (run.settings.steps) note("--benchmark sets the number of steps, not --steps");
  benchmark(run, *session, options);
  return 0;
}

}  // namespace partita::runtime
