#include "tests/support/gradients.h"

#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"

namespace partita::testing {

bool attachLossToAllOutputs(Graph& graph, ir::NamedTensors& inputs, std::mt19937& random) {
  if (!ir::bodyOf(graph.module).getOps<ir::PagedAttentionOp>().empty()) return false;
  ir::Builder& builder = graph.builder;
  std::vector<mlir::Value> pieces;
  for (ir::OutputOp output : llvm::to_vector(ir::bodyOf(graph.module).getOps<ir::OutputOp>())) {
    const mlir::Value value = output.getValue();
    if (!isFloat(ir::dtypeOf(value))) continue;
    pieces.push_back(
        builder.reshape(builder.cast(value, DType::F32), {elementCount(ir::shapeOf(value))}));
  }
  const auto holdsFloats = [](const auto& input) { return isFloat(input.second.type); };
  if (pieces.empty() || llvm::none_of(inputs, holdsFloats)) return false;
  const mlir::Value all = builder.concatenate(pieces, 0);
  builder.output("all", all, DType::F32);
  inputs[training::kLabels] = randomTensor(DType::F32, ir::shapeOf(all), random);
  passes::attachLoss(graph.module, {.lossOutput = "all"});
  return true;
}

::testing::AssertionResult areCloseGradients(const ir::NamedTensors& have,
                                             const ir::NamedTensors& want) {
  const auto joined = [&](const ir::NamedTensors& tensors) {
    std::vector<double> values;
    for (const auto& [name, tensor] : want) {
      if (name.starts_with(training::kGradientPrefix))
        llvm::append_range(values, tensors.at(name).reals());
    }
    return ir::NamedTensors{
        {"gradients", ir::Tensor::ofReals(DType::F32, {std::ssize(values)}, values)},
        {training::kLoss, tensors.at(training::kLoss)}};
  };
  return areClose(joined(have), joined(want));
}

}  // namespace partita::testing
