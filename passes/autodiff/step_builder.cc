#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/steps.h"

namespace partita::passes::train {

StepBuilder::StepBuilder(mlir::ModuleOp graph, const std::string& scope)
    : Builder(graph), graph_(graph) {
  setScope(scope);
}

ir::Term StepBuilder::over(mlir::Value value, const Layout& layout) {
  splitAs(layout.dims);
  return {value, ir::firstFactors(layout.dims.size())};
}

template <class Op, class Make>
ir::Term StepBuilder::scalarSource(const std::string& name, const Make& make) {
  mlir::Block& body = ir::bodyOf(graph_);
  for (mlir::Operation& op : body) {
    if (op.getNumOperands() > 0) break;
    if (auto source = llvm::dyn_cast<Op>(op); source && source.getLabel() == name)
      return {op.getResult(0), {}};
  }
  const mlir::Value value = make();
  value.getDefiningOp()->moveBefore(&body.front());
  return {value, {}};
}

ir::Term StepBuilder::scalarInput(const std::string& name, DType type) {
  return scalarSource<ir::InputOp>(name, [&] { return input(name, {}, type); });
}

ir::Term StepBuilder::counter(const std::string& name) {
  return scalarSource<ir::ParameterOp>(name, [&] {
    const mlir::Value value = parameter(
        {.name = name, .fileType = DType::I64, .initializer = Initializer::Zeros, .isFresh = true});
    value.getDefiningOp<ir::ParameterOp>().setRole(WeightRole::Counter);
    return value;
  });
}

mlir::Value StepBuilder::filled(mlir::Value scalar, mlir::Value like, const Layout& layout) {
  std::map<int, int64_t> sizes;
  for (auto [dim, size] : llvm::enumerate(ir::shapeOf(like))) sizes[dim] = size;
  return arrange({scalar, {}}, over(like, layout).factors, sizes).value;
}

mlir::Value StepBuilder::addParts(llvm::ArrayRef<mlir::Value> parts,
                                  const std::optional<Layout>& held) {
  auto sum = ir::AddPartsOp::create(builder_, builder_.getUnknownLoc(), parts[0].getType(), parts);
  ir::setName(sum, scope());
  if (held) ir::setHeldLayout(sum, *held);
  return sum;
}

mlir::Value StepBuilder::accumulate(mlir::Value part) {
  const DType type = isFloat(ir::dtypeOf(part)) ? DType::F32 : DType::I64;
  auto total = ir::AccumulateOp::create(builder_, builder_.getUnknownLoc(),
                                        ir::tensorType(context(), type, ir::shapeOf(part)), part);
  ir::setName(total, scope());
  return total;
}

void StepBuilder::assign(const std::vector<std::pair<mlir::Value, mlir::Value>>& changes) {
  ir::setName(ir::AssignOp::create(builder_, builder_.getUnknownLoc(),
                                   llvm::to_vector(llvm::make_first_range(changes)),
                                   llvm::to_vector(llvm::make_second_range(changes))),
              scope());
}

void StepBuilder::endMicrobatches() {
  ir::EndMicrobatchesOp::create(builder_, builder_.getUnknownLoc());
}

std::vector<mlir::Operation*> StepBuilder::opsMadeBy(llvm::function_ref<void()> build) {
  mlir::Operation* end = ir::bodyOf(graph_).getTerminator();
  mlir::Operation* last = end->getPrevNode();
  build();
  std::vector<mlir::Operation*> made;
  while ((last = last->getNextNode()) != end) made.push_back(last);
  return made;
}

}  // namespace partita::passes::train
