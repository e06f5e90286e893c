#pragma once

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {

// Trains an imported model in the interpreter, with SGD on the mean squared error.
class OnnxTraining : public OnnxTest {
 protected:
  void startTraining(const std::filesystem::path& file) {
    options.training = job;
    importFile(file);
    passes::attachLoss(graph->module, job);
    passes::runPasses(graph->module, passes::normalizePasses({}));
    passes::buildTrainingStep(graph->module, job);
    state.clear();
  }

  std::string refusalToTrain(const std::filesystem::path& file) {
    try {
      startTraining(file);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Refused);
      return error.what();
    }
    return "(accepted)";
  }

  void step(const ir::NamedTensors& batch, double rate) {
    for (ir::InputOp input : ir::bodyOf(graph->module).getOps<ir::InputOp>()) {
      const std::string name = input.getLabel().str();
      const double setting = name == training::kLearningRate ? rate
                             : name == training::kClipNorm   ? HUGE_VAL
                                                             : 0;
      if (batch.contains(name)) {
        state[name] = batch.at(name);
      } else if (!input.getFill()) {
        state[name] = ir::Tensor::ofReals(DType::F32, {}, {setting});
      }
    }
    for (auto& [name, tensor] : ir::interpret(graph->module, state)) state[name] = tensor;
  }

  std::vector<std::string> trainedNames() const {
    std::vector<std::string> names;
    for (ir::ParameterOp op : ir::bodyOf(graph->module).getOps<ir::ParameterOp>()) {
      if (op.getRole() == WeightRole::Parameter) names.push_back(ir::nameOf(op));
    }
    return names;
  }

  TrainingJob job{.optimizer = Optimizer::Sgd};
  ir::NamedTensors state;  // The last step's inputs and outputs, and the parameters after it.
};

}  // namespace partita::testing
