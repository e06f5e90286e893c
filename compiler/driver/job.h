#pragma once

#include "compiler/driver/attention_form.h"
#include "compiler/driver/hardware.h"
#include "compiler/driver/model_source.h"
#include "strategy/plan/plan.h"

namespace partita {

// A graph in which every op has its strategy.
struct PlannedGraph {
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  Plan plan;
};

// What every front end starts with: an imported model, and options with their gaps filled in.
class Job {
 public:
  Job(const ModelSource& source, const OptionWords& given, Purpose purpose,
      Notes note = ignoreNote);

  // A job that was made for planning, ready to build for the same cluster.
  Job toBuild(const v1::CompileOptions& options) const;

  const Options& options() const { return options_; }
  const Hardware& hardware() const { return hardware_; }
  const ModelSource& source() const { return source_; }
  // As it was imported.
  mlir::ModuleOp model() const { return *source_.imported().graph; }
  void note(const std::string& line) const { note_(line); }

  // Normalised, with any loss, but not cut into microbatches.
  mlir::OwningOpRef<mlir::ModuleOp> wholeBatch(DType dtype) const;
  // False if the model's rows affect each other in a way that its normalised graph may not show.
  bool keepsRowsApart() const;
  PlannedGraph plan(bool finishesRecipes = false) const;
  // The strategies of `plan`, costed in another type.
  Plan replan(const Plan& plan, DType dtype) const;

 private:
  mlir::OwningOpRef<mlir::ModuleOp> normalized(mlir::ModuleOp imported, DType dtype,
                                               AttentionForm form) const;
  void requireWeights() const;

  Notes note_;
  std::optional<Plan> checkpoint_;
  OptionWords words_;
  Options options_;
  std::optional<TrainingJob> training_;
  ModelSource source_;
  Hardware hardware_;
  AttentionForm attentionForm_ = AttentionForm::Fused;
};

}  // namespace partita
