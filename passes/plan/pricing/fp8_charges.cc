#include "passes/plan/pricing/fp8_charges.h"

#include "ir/dialect/fp8.h"

namespace partita::passes {
namespace {

using enum Charge::Kind;

bool readsCodes(const GraphFacts& graph, const Use& use) {
  return ir::isFp8Product(graph.ops[use.op].op) && use.operand < 2;
}

bool remakesCodes(const StepCharges& step) {
  return step.job && step.job->recompute != Recompute::None;
}

bool movesCodes(const GraphFacts& graph, const Charge& charge) {
  const Place& place = charge.place;
  if (place.kind == Place::Kind::Read) return readsCodes(graph, {place.index, place.operand});
  // A gradient is rounded before it moves, unless it is a product's partial sum.
  return charge.kind == Send && place.kind == Place::Kind::Part &&
         charge.other->kind == Place::Kind::Result &&
         ir::isFp8Product(graph.ops[charge.other->index].op) &&
         !graph.ops[place.index].kernel.isLibraryCall();
}

void chargeWeight(const GraphFacts& graph, int index, const Use& use, StepCharges& step) {
  const Place held{Place::Kind::Held, index};
  std::vector<Charge>& charges = step.charges[index];
  Charge codes{
      .place = held, .elementBytes = 1, .end = step.moments, .memory = &MemoryUse::activations};
  // One pass finds the largest, and one rounds.
  Charge rounding{.kind = Pass,
                  .place = held,
                  .elementBytes = 2 * graph.values[index].elementBytes + 1,
                  .phase = step.job ? Phase::Update : Phase::Forward,
                  .launches = 3};
  charges.insert(charges.end(), {codes, rounding});
  if (!graph.ops[use.op].gradient.gives(1 - use.operand)) return;
  // The transposed codes. Those of a gathered weight are made for each product.
  codes.place = rounding.place = readOf(use);
  rounding.elementBytes = 2;
  rounding.launches = 1;
  if (step.loops() && !remakesCodes(step)) {
    codes.other = rounding.other = held;
    codes.when = rounding.when = Charge::When::UnlessGathered;
    charges.insert(charges.end(), {codes, rounding});
    rounding.when = Charge::When::IfGathered;
  }
  rounding.phase = Phase::Backward;
  charges.push_back(rounding);
}

// Its codes take its place if nothing else needs it, and otherwise wait beside it.
void chargeActivation(const GraphFacts& graph, int index, const Use& use, StepCharges& step) {
  const ValueFacts& value = graph.values[index];
  const OpFacts& maker = graph.ops[value.producer];
  const auto isOfCodes = [&](const Use& each) { return readsCodes(graph, each); };
  std::vector<Charge>& charges = step.charges[index];
  const auto held = llvm::find_if(charges, [](const Charge& charge) {
    return charge.kind == Buffer && charge.place.kind == Place::Kind::Held;
  });
  if (held == charges.end()) return;
  if (llvm::all_of(value.uses, isOfCodes) && !value.isOutput && !maker.kernel.isLibraryCall() &&
      !maker.gradient.readsResult) {
    held->elementBytes = 1;
  } else if (step.isSaved[value.producer] && graph.ops[use.op].gradient.reads(use.operand) &&
             !(remakesCodes(step) && llvm::isa<ir::AttentionOp>(maker.op))) {
    Charge codes = *held;
    codes.elementBytes = 1;
    charges.push_back(codes);
  }
}

}  // namespace

void chargeFp8Codes(const GraphFacts& graph, StepCharges& step) {
  if (llvm::none_of(graph.ops, [](const OpFacts& op) { return ir::isFp8Product(op.op); })) return;
  for (auto [index, value] : llvm::enumerate(graph.values)) {
    if (value.narrowBytes > 0) continue;
    for (Charge& charge : step.charges[index]) {
      if (movesCodes(graph, charge)) charge.elementBytes = 1;
    }
    const auto use =
        llvm::find_if(value.uses, [&](const Use& each) { return readsCodes(graph, each); });
    if (use == value.uses.end()) continue;
    if (value.kind == ValueFacts::Kind::Parameter) {
      chargeWeight(graph, static_cast<int>(index), *use, step);
    } else if (value.producer >= 0) {
      chargeActivation(graph, static_cast<int>(index), *use, step);
    }
  }
}

}  // namespace partita::passes
