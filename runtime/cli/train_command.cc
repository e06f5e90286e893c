// All that comes before the first step: whatever can be refused is refused here, and before the
// weights are loaded if it can be.

#include "runtime/cli/train_command.h"

#include <algorithm>
#include <limits>

#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/cli/reports.h"
#include "runtime/cli/run_command.h"
#include "runtime/cli/training_loop.h"
#include "runtime/cli/written_paths.h"
#include "runtime/core/inputs.h"
#include "runtime/core/weights/no_decay.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kAllSteps = std::numeric_limits<int64_t>::max();

fs::path logOf(const Options& options) { return options.training.log.value_or(""); }

WeightSource findWeights(const Options& options, const Ranks& ranks) {
  if (options.training.resume) return {options.training.resume, true};
  const std::optional<fs::path>& path = options.training.resumeIfPresent;
  if (path && holdsCheckpoint(ranks, *path, logOf(options))) return {path, true};
  return {options.weights};
}

// The session checks this too, but only once the weights are loaded.
void checkReplacing(const Ranks& ranks, const SaveTarget& target, const WeightSource& weights,
                    const fs::path& log) {
  if (target.overwrites || !holdsCheckpoint(ranks, target.path, log)) return;
  ranks.together([&] {
    std::error_code absent;
    if (weights.resumes && fs::equivalent(weights.checkpoint.value_or(""), target.path, absent))
      return;
    if (ranks.isRoot()) refuseToReplace(target.path);
  });
}

SavedRun savedRunOf(const Ranks& ranks, const std::string& state, const fs::path& checkpoint) {
  SavedRun saved;
  ranks.together([&] {
    try {
      saved = parseSavedRun(state);
      trainingOptionsOf(saved.flags);
    } catch (const Error& error) {
      refuse(printable(checkpoint.string()), ": cannot be resumed: ", error.what());
    }
  });
  return saved;
}

// `options` are the command line alone: what a resumed run takes over may be of no use to it.
void checkCombination(const TrainingOptions& settings, const Options& options,
                      Optimizer optimizer) {
  const GivenFlags& given = options.flags;
  for (const char* flag : {"--save-every", "--overwrite"}) {
    if (given.contains(flag) && !settings.save) refuse(flag, " needs --save CKPT");
  }
  if (given.contains("--eval-every") && settings.evalData.empty()) {
    refuse("--eval-every needs --eval-data FILE");
  }
  for (const auto& [flag, isTaken] : {std::pair("--betas", factsOf(optimizer).takesBetas),
                                      {"--epsilon", factsOf(optimizer).takesEpsilon}}) {
    if (!given.contains(flag) || isTaken) continue;
    refuse(flag, " is for AdamW, but this step was compiled with --optimizer ", nameOf(optimizer));
  }
  if (options.benchmarkSteps) return;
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

// For a checkpoint that knows only its data's size, first row and paths.
bool seemsTheSameData(const DataMark& now, const GivenFlags& flags, const DataMark& former,
                      const GivenFlags& formerFlags) {
  const auto filesOf = [](const GivenFlags& from) {
    std::vector<fs::path> files = trainingOptionsOf(from).data;
    for (fs::path& file : files) file = fs::weakly_canonical(fs::absolute(file));
    return files;
  };
  if (now.firstExample == former.firstExample) return now.examples >= former.examples;
  return now.examples == former.examples && filesOf(flags) == filesOf(formerFlags);
}

// The saved position, in its epoch's own order, if the data still has the rows that it was in.
DataMark findMark(DataSet& data, const SavedRun& saved, const GivenFlags& flags,
                  const NoteSink& note) {
  DataMark mark = data.markStart();
  if (!saved.data) return mark;
  const DataMark& former = *saved.data;
  std::optional<std::vector<Range>> rows;
  if (!former.parts.empty()) {
    rows = data.findRows(mark, former);
  } else if (seemsTheSameData(mark, flags, former, saved.flags)) {
    rows = std::vector<Range>{{0, former.examples}};
  }
  if (!rows) {
    note(data.name() + " is not the checkpoint's data, so it is read from its start");
    return mark;
  }
  const EpochOrder order =
      former.order.value_or(EpochOrder{trainingOptionsOf(saved.flags).shuffleSeed,
                                       data.order().block,
                                       {{0, former.examples}},
                                       {former.examples}});
  mark.position = former.position;
  data.resumeEpoch(mark.position.epoch, order.in(*rows, mark.examples));
  if (mark.examples > former.examples) {
    note(data.name() + " has grown since the checkpoint; its new rows come last in this epoch");
  }
  return mark;
}

void openData(TrainingRun& run, const SavedRun& saved, int64_t steps, const NoteSink& note) {
  const TrainingOptions& settings = run.settings;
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

// Takes over the saved run's options and its place, and checks the data that is left to read.
void prepare(TrainingRun& run, const Options& options, const SavedRun& saved,
             const fs::path& compiledFolder, const NoteSink& note) {
  run.record = {options.flags, saved.data};
  run.record.flags.insert(saved.flags.begin(), saved.flags.end());
  run.data.reset();
  int64_t steps = 0;
  run.ranks.together([&] {
    run.settings = trainingOptionsOf(run.record.flags);
    const TrainingOptions& settings = run.settings;
    checkCombination(settings, options, run.format.training().optimizer);
    if (run.ranks.isRoot()) checkWrittenPaths(Command::Train, run.record.flags, compiledFolder);
    exemptFromDecay(run.manifest, compiledFolder, settings.session.noDecay);
    steps =
        options.benchmarkSteps ? !settings.data.empty() : settings.steps.value_or(0) - saved.step;
    if (steps > 0 && settings.saveEvery && !settings.save) {
      refuse("the resumed run was saved with --save-every ", *settings.saveEvery,
             ", and now has no place to save to; give --save CKPT");
    }
    openData(run, saved, steps, note);
  });
  if (run.data) {
    run.data->check(run.manifest, run.record.data.value_or(DataMark()).position, steps);
  }
  if (run.evalData) {
    run.evalData->check(run.manifest, {}, kAllSteps);
    run.evalData->refuseNan();
  }
}

// Whether the run saves before its end.
bool savesOften(const TrainingRun& run, int64_t done) {
  const std::optional<int64_t> every = run.settings.saveEvery;
  return every && done / *every < (lastStepOf(run, done) - 1) / *every;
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
  TrainingRun run{.ranks = ranks, .manifest = manifest, .format = BatchFormat(manifest)};
  // Claimed first, so that no other job changes a checkpoint that this one resumes and replaces.
  if (const std::optional<fs::path>& path = options.training.save) {
    run.target = claimTarget(ranks, *path, options.training.overwrites, logOf(options));
  }
  const WeightSource weights = findWeights(options, ranks);
  if (run.target) checkReplacing(ranks, *run.target, weights, logOf(options));
  const fs::path origin = weights.checkpoint.value_or("");
  const std::string state = weights.resumes ? readCheckpointState(ranks, origin) : "";
  const SavedRun saved = weights.resumes ? savedRunOf(ranks, state, origin) : SavedRun();
  prepare(run, options, saved, folder.path, note);
  if (run.data && !run.target && !options.benchmarkSteps) {
    note("nothing will be saved; give --save CKPT to keep what this run learns");
  }

  TrainingSession::Options loading = run.settings.session;
  loading.weights = weights;
  session = std::make_unique<TrainingSession>(folder, ranks.communicator(), loading, reportNote);
  Checkpoints& checkpoints = session->loaded().checkpoints();
  // Another job has saved there meanwhile, and the weights are those of its later state.
  if (weights.resumes && checkpoints.loadedState() != state) {
    const SavedRun later = savedRunOf(ranks, checkpoints.loadedState(), origin);
    ranks.together([&] {
      if (later.flags == saved.flags) return;
      refuse(printable(origin.string()), ": another run replaced it while it was read; try again");
    });
    prepare(run, options, later, folder.path, [](const std::string&) {});
  }
  run.resumes = weights.resumes;
  if (run.target) checkpoints.checkTarget(*run.target, savesOften(run, session->steps()));
  if (run.data) run.data->tryExtremes(*session);
  if (run.evalData) run.evalData->tryExtremes(*session);
  if (!options.benchmarkSteps) return train(run, *session);
  if (run.settings.steps) note("--benchmark sets the number of steps, not --steps");
  benchmark(run, *session, options);
  return 0;
}

}  // namespace partita::runtime
