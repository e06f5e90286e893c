#include "passes/plan/facts/trial_products.h"

namespace partita::passes {
namespace {

// What a product gives.
enum class Role { Result, InputGradient, WeightGradient };

// Only weights are laid side by side, so a weight is taken as the rhs.
size_t weightSideOf(const GraphFacts& graph, const OpFacts& dot) {
  const int first = dot.operands[0];
  return first == kMadeInPlace || graph.values[first].kind == ValueFacts::Kind::Parameter ? 0 : 1;
}

// A joint product has more of the rhs, or with `widensSum` of both.
ProductShape shapeOf(const GraphFacts& graph, const OpFacts& dot, Role role, double width) {
  const size_t side = weightSideOf(graph, dot);
  const ir::Factors &weight = dot.rule.operands[side], &input = dot.rule.operands[1 - side];
  const ir::Factors& result = dot.rule.result;
  if (role == Role::Result) return {input, weight, result, width};
  if (role == Role::InputGradient) return {result, weight, input, width, width != 1};
  return width == 1 ? ProductShape{result, input, weight}
                    : ProductShape{input, result, weight, width};
}

bool needs(const GraphFacts& graph, const OpFacts& dot, Role role) {
  const size_t weight = weightSideOf(graph, dot);
  return role == Role::Result ||
         dot.gradient.gives(role == Role::WeightGradient ? weight : 1 - weight);
}

bool has(const TrialPass& pass, const ProductShape& shape) {
  return llvm::any_of(pass.launches, [&](const TrialLaunch& launch) {
    return launch.product && launch.product->result == shape.result;
  });
}

}  // namespace

double elementsOf(const OpFacts& op, const ir::Factors& factors) {
  return Scaled{1, {factors}}.at(op.rule.sizes);
}

std::optional<ProductShape> productShapeOf(const GraphFacts& graph, const OpFacts& op,
                                           const backend::Work& work, bool isGradient,
                                           const TrialPass& before) {
  if (op.kernel.kind != ir::KernelKind::Product) return std::nullopt;
  const double results =
      static_cast<double>(work.batch) * static_cast<double>(work.m) * static_cast<double>(work.n);
  std::optional<ProductShape> joint;
  for (const Role role : {Role::Result, Role::InputGradient, Role::WeightGradient}) {
    ProductShape own = shapeOf(graph, op, role, 1);
    if (isGradient == (role == Role::Result) || !needs(graph, op, role) || has(before, own))
      continue;
    const double wider = results / elementsOf(op, own.result);
    const double deeper = static_cast<double>(work.k) /
                          elementsOf(op, ir::without(ir::common(own.lhs, own.rhs), own.result));
    if (wider == 1 && deeper == 1) return own;
    const bool isJoint =
        role == Role::InputGradient ? wider == 1 && deeper > 1 : wider > 1 && deeper == 1;
    if (isJoint && !joint) joint = shapeOf(graph, op, role, wider * deeper);
  }
  return joint;
}

std::vector<int> shareJointProduct(const GraphFacts& graph, int leader, Phase phase,
                                   const TrialLaunch& joint, std::vector<TrialOp>& ops) {
  const OpFacts& first = graph.ops[leader];
  const Role role = joint.product->widensSum                     ? Role::InputGradient
                    : joint.product->result == first.rule.result ? Role::Result
                                                                 : Role::WeightGradient;
  const double whole = joint.product->width * elementsOf(first, first.rule.result);
  double shared = elementsOf(first, first.rule.result);
  std::vector<int> members = {leader};
  const int input = first.operands[1 - weightSideOf(graph, first)];
  if (input == kMadeInPlace) return members;
  for (const Use& use : graph.values[input].uses) {
    const OpFacts& dot = graph.ops[use.op];
    if (dot.kernel.kind != ir::KernelKind::Product || !needs(graph, dot, role)) continue;
    const double elements = elementsOf(dot, dot.rule.result);
    TrialPass& pass = phase == Phase::Forward ? ops[use.op].forward : ops[use.op].backward;
    TrialLaunch share = joint;
    share.product = shapeOf(graph, dot, role, whole / elements);
    // Counts are whole, and `whole` may be rounded.
    if (has(pass, *share.product) || shared + elements > whole + 0.5) continue;
    shared += elements;
    share.read.tensors = share.written.tensors = {share.product->result};
    pass.launches.push_back(std::move(share));
    members.push_back(use.op);
  }
  return members;
}

bool addsUpInPlace(const GraphFacts& graph, const OpFacts& op, size_t operand) {
  const int index = op.operands[operand];
  return (op.kernel.kind == ir::KernelKind::Product || op.kernel.kind == ir::KernelKind::Lookup ||
          op.isGroupedDot() || llvm::isa<ir::ConvolutionOp>(op.op)) &&
         index != kMadeInPlace && graph.values[index].isTrained() &&
         graph.values[index].uses.size() == 1;
}

}  // namespace partita::passes
