#include "backend/runtime/program/training_loop.h"

#include <cmath>
#include <deque>
#include <limits>

#include "backend/runtime/program/launcher.h"
#include "backend/runtime/program/reports.h"
#include "backend/runtime/program/run_command.h"
#include "backend/runtime/training/run_log.h"
#include "base/files.h"

namespace partita::runtime {
namespace {

// The host stays one step ahead: it queues a batch and its step, and only then waits for the
// results of the step before.
class Loop {
 public:
  Loop(TrainingRun& run, TrainingSession& session)
      : run_(run),
        settings_(run.settings),
        ranks_(run.ranks),
        session_(session),
        lastStep_(session.steps() +
                  (run.data ? run.data->order().stepsFrom(position(), stepsLeft()) : 0)),
        meter_(run.manifest, run.format, lastStep_) {}

  int run() {
    const bool resumes = settings_.session.weights.resumes;
    ranks_.together([&] {
      if (ranks_.isRoot() && settings_.log) log_.emplace(*settings_.log, resumes);
    });
    if (resumes && !run_.data && settings_.steps > 0) {
      note("the checkpoint is already at step ", session_.steps(), "; raise --steps to train on");
    }
    if (settings_.save) deferStopSignals(ranks_);

    while (run_.data && stopSignal_ == 0) {
      const std::optional<Stretch> stretch =
          run_.data->order().stretchFrom(position(), stepsLeft());
      if (!stretch) break;
      trainOn(*stretch);
    }
    finishSteps(0);
    if (skipped_ > 0) note("steps skipped because a gradient overflowed f16: ", skipped_);
    if (stopSignal_ == 0 && stepsLeft() > 0) {
      note("the data ended after step ", session_.steps(), "; raise --epochs to go on");
    }
    if (stopSignal_ == 0 && run_.evalData) evaluate();
    if (settings_.save && savedStep_ != session_.steps()) save();
    if (stopSignal_ == 0) return 0;
    note("stopped after step ", session_.steps(), ", and saved");
    return 128 + stopSignal_;
  }

 private:
  struct Started {
    DataSet* data;
    DataPosition position;
    int64_t examples;
    double learningRate;
    ProgressMeter::Clock::time_point returned = ProgressMeter::Clock::now();
  };

  template <class... Parts>
  void note(const Parts&... parts) const {
    if (ranks_.isRoot()) reportNote(concat(parts...));
  }
  DataPosition position() const { return run_.record.data.value_or(DataMark()).position; }
  int64_t stepsLeft() const { return settings_.steps.value_or(0) - session_.steps(); }
  bool isDue(std::optional<int64_t> every) const {
    return every && session_.steps() % *every == 0 && session_.steps() != lastStep_;
  }
  bool mustStop() {
    if (settings_.save) stopSignal_ = static_cast<int>(ranks_.largest(deferredStopSignal()));
    return stopSignal_ != 0;
  }

  StepReport finishOldest() {
    try {
      return session_.finish();
    } catch (const IndexFault& fault) {
      started_.front().data->refuseIndex(fault, started_.front().position);
    }
  }

  void finishSteps(size_t leaving) {
    for (; started_.size() > leaving; started_.pop_front()) {
      const StepReport report = finishOldest();
      skipped_ += !std::isfinite(report.gradientNorm.value_or(0));
      if (!ranks_.isRoot()) continue;
      if (log_) log_->add(report, started_.front().learningRate);
      // A report is read a step late, by when a CPU has finished the next step too.
      const auto ended =
          session_.queuesSteps() ? ProgressMeter::Clock::now() : started_.front().returned;
      if (const auto line = meter_.add(report, started_.front().examples, ended)) {
        reportProgress(*line, report.step == lastStep_);
      }
    }
  }

  void trainOn(const Stretch& stretch) {
    DataMark mark = run_.record.data.value_or(DataMark());
    mark.position = stretch.start;
    Synchronizer batches = run_.data->batchesOf(stretch);
    while (const std::optional<AgreedBatch> batch = batches.next()) {
      Hyperparameters values = settings_.hyperparameters;
      values.learningRate *=
          settings_.schedule.factorAfter(session_.steps(), settings_.steps.value_or(0));
      session_.startStep(*batch, values);
      started_.push_back(
          {run_.data.get(), mark.position, batch->realExamples, values.learningRate});
      mark.position = run_.data->order().after(mark.position, 1);
      run_.record.data = mark;

      const bool evaluates = run_.evalData && isDue(settings_.evalEvery);
      const bool saves = settings_.save && isDue(settings_.saveEvery);
      finishSteps(evaluates || saves ? 0 : 1);
      if (evaluates) evaluate();
      if (saves) save();
      if (mustStop()) return;
    }
  }

  void evaluate() {
    DataSet& data = *run_.evalData;
    EvaluationSums sums;
    const auto finishBatches = [&](size_t leaving) {
      for (; started_.size() > leaving; started_.pop_front()) sums.add(finishOldest());
    };
    DataPosition at;
    Synchronizer batches =
        data.batchesOf({at, data.order().stepsFrom(at, std::numeric_limits<int32_t>::max())});
    while (const std::optional<AgreedBatch> batch = batches.next()) {
      session_.startEvaluation(*batch);
      started_.push_back({&data, at});
      at = data.order().after(at, 1);
      finishBatches(1);
      if (mustStop()) break;
    }
    finishBatches(0);
    if (stopSignal_ != 0) return;
    ranks_.together([&] {
      if (ranks_.isRoot()) printResult(sums.toJson());
    });
  }

  void save() {
    session_.save(settings_.save.value_or(""), toJson(run_.record));
    savedStep_ = session_.steps();
  }

  TrainingRun& run_;
  const RunSettings& settings_;
  const Ranks& ranks_;
  TrainingSession& session_;
  int64_t lastStep_;
  ProgressMeter meter_;
  std::optional<StepLog> log_;
  std::deque<Started> started_;
  std::optional<int64_t> savedStep_;
  int64_t skipped_ = 0;
  int stopSignal_ = 0;
};

}  // namespace

int train(TrainingRun& run, TrainingSession& session) { return Loop(run, session).run(); }

}  // namespace partita::runtime
