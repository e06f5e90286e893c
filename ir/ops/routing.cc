// Dispatch, combine and the grouped dot. Each is an einsum with one more operand: 1 where a token
// chose an expert, and 0 elsewhere. A device that holds some experts takes only their pairs.

#include "ir/analysis/routed_values.h"
#include "ir/dialect/fp8.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

FactorRule routingRule(RoutingOp op) {
  FactorRule rule = plainRule(op);
  rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Reduced);
  return rule.mark(routingFactorsOf(op).slots, FactorKind::Whole);
}

// The factors of a tensor that are neither the experts' nor the tokens'.
Factors widthOf(const Factors& tensor, const RoutingFactors& factors) {
  return without(tensor, joined(factors.experts, factors.tokens));
}

// What a tensor must have of the experts, or of the tokens.
enum class Share { All, None, AllOrNone };

std::string expectShare(const FactorRule& rule, const Factors& tensor, const Factors& factors,
                        Share share, const char* what) {
  const int64_t held = rule.sizeOf(common(factors, tensor));
  const bool hasAll = held == rule.sizeOf(factors), hasNone = held == 1;
  if ((hasAll && share != Share::None) || (hasNone && share != Share::All)) return "";
  const char* wanted = share == Share::All ? "all" : share == Share::None ? "none" : "all or none";
  return concat("\"", toLetters(tensor), "\" in \"", rule.toString(), "\" must have ", wanted,
                " of the dimensions of the ", what, ", \"", toLetters(factors), "\"");
}

std::string expectShares(RoutingOp op, const FactorRule& rule, const Factors& tensor, Share experts,
                         Share tokens) {
  const RoutingFactors factors = routingFactorsOf(op);
  return firstFault({expectShare(rule, tensor, factors.experts, experts, "experts"),
                     expectShare(rule, tensor, factors.tokens, tokens, "tokens")});
}

std::string findOperandFault(RoutingOp op, const FactorRule& rule, size_t count) {
  if (std::string fault = expectOperands(op, count, count); !fault.empty()) return fault;
  return firstFault({expectIndices(op.getChoices()),
                     expectFloats(op, op->getOperands().drop_back()),
                     common(axesOf(op), rule.operands.back()).empty()
                         ? ""
                         : "the choices have the dimension of the experts"});
}

// Of a dispatch or a combine.
std::string findMoveFault(RoutingOp op, const FactorRule& rule, bool makesRows) {
  if (std::string fault = findOperandFault(op, rule, 2); !fault.empty()) return fault;
  const RoutingFactors factors = routingFactorsOf(op);
  const Factors& rows = makesRows ? rule.result : rule.operands[0];
  const Factors& array = makesRows ? rule.operands[0] : rule.result;
  const Factors ofRows = widthOf(rows, factors), ofArray = widthOf(array, factors);
  const bool hasEither =
      without(factors.experts, array).empty() || without(factors.tokens, array).empty();
  return firstFault(
      {expectShares(op, rule, rows, Share::All, Share::All),
       expectShares(op, rule, array, Share::AllOrNone, Share::AllOrNone),
       hasEither ? "" : concat("\"", toLetters(array), "\" has neither the experts nor the tokens"),
       expectNone(rule, joined(without(ofRows, ofArray), without(ofArray, ofRows)),
                  "on one side only")});
}

// The sum, over the chosen pairs and whatever else the result lacks, of the product of the operands
// before the choices.
Tensor sumOverChosen(RoutingOp op, const Evaluation& on) {
  const RoutingFactors factors = routingFactorsOf(op);
  const size_t count = on.operands.size() - 1;
  const int64_t experts = on.rule.sizeOf(factors.experts);
  const Factors width =
      without(widthOf(firstFactors(on.rule.sizes.size()), factors), factors.slots);
  struct Offsets {
    std::vector<int64_t> experts, tokens, width;
  };
  std::vector<Offsets> in;
  for (const size_t operand : llvm::seq(count)) {
    in.push_back({on.inOperand(operand, factors.experts), on.inOperand(operand, factors.tokens),
                  on.inOperand(operand, width)});
  }
  const Offsets to{on.inResult(factors.experts), on.inResult(factors.tokens), on.inResult(width)};
  const auto held = on.positions(factors.experts);
  const auto slots = on.inOperand(count, factors.slots);

  const Tensor zeros = on.zeroResult();
  std::vector<double> sums(zeros.size());
  for (const auto& [token, first] : llvm::enumerate(on.inOperand(count, factors.tokens))) {
    std::vector<bool> isChosen(experts);
    for (const int64_t slot : slots) {
      isChosen[checkedIndex(op, on.operand(count).integer(first + slot), experts, false)] = true;
    }
    for (const auto& [expert, position] : llvm::enumerate(held)) {
      for (size_t at = 0; isChosen[position] && at < to.width.size(); ++at) {
        double term = 1;
        for (const auto& [operand, from] : llvm::enumerate(in)) {
          term *=
              on.operand(operand).real(from.experts[expert] + from.tokens[token] + from.width[at]);
        }
        sums[to.experts[expert] + to.tokens[token] + to.width[at]] += term;
      }
    }
  }
  return Tensor::ofReals(zeros.type, zeros.shape, sums);
}

TermBuilder::OpSpec specFor(RoutingOp op, const GradientBuilder& builder, size_t operand) {
  TermBuilder::OpSpec spec = builder.specFor(operand);
  spec.axes = axesOf(op);
  return spec;
}

// A dispatch and a combine are each other's transpose.
template <class Transpose>
void giveTransposed(RoutingOp op, GradientBuilder& builder) {
  builder.give(0, builder.create<Transpose>({builder.upstream(), builder.operand(1)},
                                            specFor(op, builder, 0)));
}

}  // namespace

FactorRule DispatchOp::factorRule() { return routingRule(*this); }
std::string DispatchOp::findFault(const FactorRule& rule) {
  return findMoveFault(*this, rule, true);
}
Tensor DispatchOp::evaluate(const Evaluation& on) { return sumOverChosen(*this, on); }
void DispatchOp::gradient(GradientBuilder& builder) { giveTransposed<CombineOp>(*this, builder); }

FactorRule CombineOp::factorRule() { return routingRule(*this); }
std::string CombineOp::findFault(const FactorRule& rule) {
  return findMoveFault(*this, rule, false);
}
Tensor CombineOp::evaluate(const Evaluation& on) { return sumOverChosen(*this, on); }
void CombineOp::gradient(GradientBuilder& builder) { giveTransposed<DispatchOp>(*this, builder); }

FactorRule GroupedDotOp::factorRule() {
  FactorRule rule = routingRule(*this);
  const RoutingFactors factors = routingFactorsOf(*this);
  const Routing routing = factors.routingAt(rule.sizes);
  rule.products = {without(rule.operandFactors(), factors.slots)};
  if (getGivesWeights()) rule.products[0] = joined(rule.products[0], factors.experts);
  rule.productShare = static_cast<double>(std::min(routing.slots, routing.experts)) /
                      static_cast<double>(routing.experts);
  return rule;
}

std::string GroupedDotOp::findFault(const FactorRule& rule) {
  if (std::string fault = findOperandFault(*this, rule, 3); !fault.empty()) return fault;
  const Factors &lhs = rule.operands[kLhs], &rhs = rule.operands[kRhs];
  const Factors& weights = getGivesWeights() ? rule.result : rhs;
  const Factors& other = getGivesWeights() ? rhs : rule.result;
  Factors odd = widthOf(joined(joined(lhs, rhs), rule.result), routingFactorsOf(*this));
  std::erase_if(odd, [&](int factor) {
    return has(weights, factor) && has(lhs, factor) != has(other, factor);
  });
  return firstFault({expectShares(*this, rule, weights, Share::All, Share::None),
                     expectShares(*this, rule, lhs, Share::AllOrNone, Share::All),
                     expectShares(*this, rule, other, Share::AllOrNone, Share::All),
                     expectNone(rule, odd, "not in the weights and just one other tensor")});
}

Tensor GroupedDotOp::evaluate(const Evaluation& on) { return sumOverChosen(*this, on); }

void GroupedDotOp::gradient(GradientBuilder& builder) {
  const Term upstream = builder.upstreamOfProduct();
  // Whatever is computed again comes first, so that both products can share the upstream's rows.
  const Term choices = builder.operand(kChoices);
  const Term rhs = builder.wants(kLhs) ? builder.operand(kRhs) : Term();
  const Term lhs = builder.wants(kRhs) ? builder.operand(kLhs) : Term();
  const auto give = [&](size_t operand, const Term& rows, const Term& other, bool givesWeights) {
    if (!builder.wants(operand)) return;
    TermBuilder::OpSpec spec = specFor(*this, builder, operand);
    builder.addFlag(spec, "gives_weights", givesWeights);
    const Term product = builder.create<GroupedDotOp>({rows, other, choices}, spec);
    inheritFp8(product.value, *this, 1 - operand);
    builder.give(operand, product);
  };
  if (getGivesWeights()) {
    give(kLhs, rhs, upstream, false);
    give(kRhs, lhs, upstream, false);
  } else {
    give(kLhs, upstream, rhs, false);
    give(kRhs, upstream, lhs, true);
  }
}

}  // namespace partita::ir
