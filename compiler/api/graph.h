#pragma once

#include <mutex>
#include <set>

#include "compiler/driver/model_source.h"
#include "ir/builder/builder.h"
#include "partita/model.h"

namespace partita::v1::detail {

// What a Model and its Values share.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  using Operands = std::vector<mlir::Value>;
  using MakeOp = llvm::function_ref<mlir::Value(ir::Builder&, const Operands&)>;

  static const std::shared_ptr<Graph>& of(const Model& model) { return model.graph_; }

  void import(const std::filesystem::path& path, const ImportOptions& options);
  const absl::Status& status() const { return status_; }

  // These keep what they throw in `status`, and do nothing once it is set.
  Value addInput(const std::string& name, const Shape& shape, ElementType type);
  Value addParameter(const std::string& name, const Shape& shape, const Initializer& initializer);
  Value addParameter(const TensorView& values);
  Value addScalar(double value);
  void addOutput(const std::string& name, const Value& value);
  // `finish` may add ops after the one that bears the name and takes the strategy.
  Value addOp(const std::string& name, const std::vector<Value>& operands, MakeOp make,
              MakeOp finish = nullptr);
  void shard(int64_t index, const Strategy& strategy);
  void shard(const std::string& name, const Strategy& strategy);

  Shape shapeAt(int64_t index) const;
  // With no `weightsFile`, the parameters that were given values are printed without.
  std::string print(const std::string& weightsFile) const;
  // The model as it is now. The caller holds the mutex.
  ModelSource source() const;
  const ImportOptions& importOptions() const { return importOptions_; }
  const HeldWeights& weights() const { return weights_; }
  // The model and its plans share an MLIR context, which one thread uses at a time.
  const std::shared_ptr<std::mutex>& mutex() const { return mutex_; }

 private:
  struct Made {
    mlir::Value value;
    mlir::Operation* op = nullptr;  // That takes a strategy, if any does.
    std::string description;
  };

  Value add(llvm::function_ref<Made(ir::Builder&)> make);
  void attempt(llvm::function_ref<void()> work);
  ir::Builder startOp();
  // Returns the kind and the name, for messages.
  std::string claim(const std::string& kind, const std::string& name);
  mlir::Value resolve(const Value& value, const std::string& user) const;
  std::vector<std::string> pins() const;
  void requireOutput() const;

  std::shared_ptr<std::mutex> mutex_ = std::make_shared<std::mutex>();
  std::shared_ptr<mlir::MLIRContext> context_ = ir::createContext();
  mlir::OwningOpRef<mlir::ModuleOp> module_ = ir::createGraph(*context_);
  absl::Status status_;
  std::vector<Made> made_;
  std::set<std::pair<std::string, std::string>> names_;
  std::map<std::string, Strategy> pins_;
  HeldWeights weights_;
  int64_t weightBytes_ = 0;
  std::optional<ModelSource> imported_;  // In place of `module_`.
  ImportOptions importOptions_;
};

// A model that was moved from starts again.
Graph& live(std::shared_ptr<Graph>& graph);
// `name` is the op's, for the refusal.
ir::Function toInternal(Function function, const std::string& name);

}  // namespace partita::v1::detail
