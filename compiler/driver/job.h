#pragma once

#include "base/support/files.h"
#include "compiler/driver/hardware.h"
#include "compiler/import/import_model.h"
#include "strategy/plan/plan.h"

namespace partita {

// A graph in which every op has its strategy.
struct PlannedGraph {
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  Plan plan;
};

// What every command starts with: an imported model, and options with their gaps filled in.
class Job {
 public:
  Job(const std::filesystem::path& model, const Options& options, Purpose purpose);

  const Options& options() const { return options_; }
  const Hardware& hardware() const { return hardware_; }
  // As it was imported.
  mlir::ModuleOp model() const { return *imported_.graph; }
  // The model, and the files that its weights are in.
  std::vector<std::filesystem::path> sources() const;

  // Normalised, with any loss, but not cut into microbatches.
  mlir::OwningOpRef<mlir::ModuleOp> wholeBatch(DType dtype) const;
  // False if the model's rows affect each other in a way that its normalised graph may not show.
  bool keepsRowsApart() const;
  // Empty unless the model is an export whose parameters have other names or shapes in its module.
  ModuleNames moduleNames() const {
    return imported_.onnx ? imported_.onnx->moduleNames : ModuleNames();
  }
  // Call it once.
  PlannedGraph plan();
  // The strategies of `plan`, costed in another type.
  Plan replan(const Plan& plan, DType dtype) const;
  // Lets the file of --save-strategy, which `plan` has written, be seen.
  void commit();

 private:
  mlir::OwningOpRef<mlir::ModuleOp> normalized(mlir::ModuleOp imported, DType dtype) const;
  void requireWeights() const;
  void openStrategyFile(const std::filesystem::path& path);

  std::filesystem::path model_;
  Options options_;
  std::optional<Plan> checkpoint_;
  std::optional<TrainingJob> training_;
  Hardware hardware_;
  std::unique_ptr<mlir::MLIRContext> context_ = ir::createContext();
  ImportOptions import_;
  ImportedModel imported_;
  std::optional<AtomicFile> strategyFile_;
};

}  // namespace partita
