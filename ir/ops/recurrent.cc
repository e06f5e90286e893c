// With x a step's projections, h the last output and p = weights . h + bias:
//   tanh, relu  h' = f(x + p)
//   gru         r, z = sigmoid(x + p),  n = tanh(x + r * p),  h' = n + z * (h - n)
//   lstm        i, f, o = sigmoid(x + p),  g = tanh(x + p),  c' = f * c + i * g,  h' = o * tanh(c')
// where each gate takes its own part of x and p.

#include "ir/ops/recurrence.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

constexpr std::array<std::string_view, 4> kCellWords = {"tanh", "relu", "gru", "lstm"};

using Vector = std::vector<double>;

std::optional<Cell> cellOf(mlir::Operation* op) {
  return cellNamed(op->getAttrOfType<mlir::StringAttr>("cell").getValue());
}

FactorRule ruleOf(mlir::Operation* op) {
  FactorRule rule = plainRule(op);
  if (op->getNumOperands() < 3 || !cellOf(op)) return rule;
  const Recurrence factors = recurrenceOf(op);
  rule.products = {joined(joined(factors.rows(), factors.gates), factors.hidden)};
  return rule.mark(without(firstFactors(rule.sizes.size()), factors.batch), FactorKind::Whole);
}

// Whether a tensor has just the `expected` factors, apart from those of size 1.
std::string expectFactors(const FactorRule& rule, const Factors& given, const Factors& expected,
                          std::string_view tensor) {
  return firstFault({expectNone(rule, without(given, expected), concat("in the ", tensor)),
                     expectNone(rule, without(expected, given), concat("not in the ", tensor))});
}

// `states` are the factors of the tensor that has a state for every step.
std::string findSharedFault(mlir::Operation* op, const FactorRule& rule, const Factors& states) {
  if (!cellOf(op)) return "the cell must be tanh, relu, gru or lstm";
  const Recurrence factors = recurrenceOf(op);
  const int64_t hidden = rule.sizeOf(factors.hidden);
  const int64_t gates = gatesOf(factors.cell) * hidden, state = statesOf(factors.cell) * hidden;
  if (rule.sizeOf(factors.gates) != gates || rule.sizeOf(factors.state) != state) {
    return concat("a hidden size of ", hidden, " needs ", gates, " projections and a state of ",
                  state, ", not ", rule.sizeOf(factors.gates), " and ", rule.sizeOf(factors.state));
  }
  return firstFault(
      {expectFloats(op, op->getOperands()),
       expectNone(rule, common(rule.operands[1], states), "in both the weights and the states"),
       expectFactors(rule, rule.operands[0], joined(factors.rows(), factors.gates), "projections"),
       expectFactors(rule, states, joined(factors.rows(), factors.state), "states")});
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One device's share of either op, a sequence at a time.
class Sequences {
 public:
  Sequences(mlir::Operation* op, const Evaluation& on)
      : factors(recurrenceOf(op)),
        hidden(on.rule.sizeOf(factors.hidden)),
        on_(on),
        weights_(gather(1, 0, joined(factors.gates, factors.hidden))),
        out_(on.zeroResult()) {
    for (size_t operand = 0; operand < on.operands.size(); ++operand) {
      places_.push_back(
          {on.inOperand(operand, factors.batch), on.inOperand(operand, factors.steps)});
    }
    places_.push_back({on.inResult(factors.batch), on.inResult(factors.steps)});
    values_.resize(out_.size());
  }

  size_t count() const { return places_[0].sequences.size(); }
  // In the order in which the forward op takes them.
  std::vector<size_t> steps() const {
    auto order = llvm::to_vector(llvm::seq(places_[0].steps.size()));
    if (factors.isReversed) std::ranges::reverse(order);
    return {order.begin(), order.end()};
  }
  Vector read(size_t operand, size_t sequence, size_t step, const Factors& along) const {
    if (operand >= on_.operands.size()) return Vector(on_.rule.sizeOf(along));
    return gather(operand, places_[operand].at(sequence, step), along);
  }
  // Does nothing unless that is the result which is asked for.
  void write(size_t result, size_t sequence, size_t step, const Factors& along, const Vector& row) {
    if (result != on_.resultIndex) return;
    const int64_t first = places_.back().at(sequence, step);
    for (auto [offset, value] : llvm::zip(on_.inResult(along), row))
      values_[first + offset] = value;
  }
  double weight(size_t gate, size_t unit) const { return weights_[gate * hidden + unit]; }
  Tensor result() const { return Tensor::ofReals(out_.type, out_.shape, values_); }

  const Recurrence factors;
  const size_t hidden;

 private:
  struct Places {
    std::vector<int64_t> sequences, steps;
    int64_t at(size_t sequence, size_t step) const { return sequences[sequence] + steps[step]; }
  };

  Vector gather(size_t operand, int64_t first, const Factors& along) const {
    Vector row;
    for (const int64_t offset : on_.inOperand(operand, along)) {
      row.push_back(on_.operand(operand).real(first + offset));
    }
    return row;
  }

  const Evaluation& on_;
  Vector weights_;
  Tensor out_;
  Vector values_;
  std::vector<Places> places_;  // The operands', and then the result's.
};

// Turns the projections into the gates, and the state into the next one. Returns what is kept.
Vector advance(Cell cell, const Vector& products, Vector& gates, Vector& state) {
  const size_t size = state.size() / statesOf(cell);
  Vector kept(size);
  for (size_t unit = 0; unit < size; ++unit) {
    const auto sum = [&](size_t gate) {
      return gates[gate * size + unit] + products[gate * size + unit];
    };
    const auto gate = [&](size_t index) -> double& { return gates[index * size + unit]; };
    if (cell == Cell::Lstm) {
      for (const size_t index : {0, 1, 3}) gate(index) = sigmoid(sum(index));
      gate(2) = std::tanh(sum(2));
      kept[unit] = state[size + unit];
      state[size + unit] = gate(1) * kept[unit] + gate(0) * gate(2);
      state[unit] = gate(3) * std::tanh(state[size + unit]);
    } else if (cell == Cell::Gru) {
      for (const size_t index : {0, 1}) gate(index) = sigmoid(sum(index));
      kept[unit] = products[2 * size + unit];
      gate(2) = std::tanh(gate(2) + gate(0) * kept[unit]);
      state[unit] = gate(2) + gate(1) * (state[unit] - gate(2));
    } else {
      state[unit] = gate(0) = cell == Cell::Tanh ? std::tanh(sum(0)) : std::max(sum(0), 0.0);
    }
  }
  return kept;
}

struct StepGradients {
  Vector projections, products;
};

// Turns the gradient of a step's state into that of the last one, but for what the product adds.
StepGradients retreat(Cell cell, const Vector& gates, const Vector& kept, const Vector& previous,
                      Vector& state) {
  const size_t size = kept.size();
  StepGradients of{gates, gates};
  for (size_t unit = 0; unit < size; ++unit) {
    const auto gate = [&](size_t index) { return gates[index * size + unit]; };
    const auto sigmoidSlope = [&](size_t index) { return gate(index) * (1 - gate(index)); };
    const auto tanhSlope = [&](size_t index) { return 1 - gate(index) * gate(index); };
    const auto set = [&](size_t index, double value, double ofProduct = 1) {
      of.projections[index * size + unit] = value;
      of.products[index * size + unit] = value * ofProduct;
    };
    const double output = std::exchange(state[unit], 0);
    if (cell == Cell::Lstm) {
      const double squashed = std::tanh(gate(1) * kept[unit] + gate(0) * gate(2));
      const double memory = state[size + unit] + output * gate(3) * (1 - squashed * squashed);
      set(0, memory * gate(2) * sigmoidSlope(0));
      set(1, memory * kept[unit] * sigmoidSlope(1));
      set(2, memory * gate(0) * tanhSlope(2));
      set(3, output * squashed * sigmoidSlope(3));
      state[size + unit] = memory * gate(1);
    } else if (cell == Cell::Gru) {
      const double fresh = output * (1 - gate(1)) * tanhSlope(2);
      set(0, fresh * kept[unit] * sigmoidSlope(0));
      set(1, output * (previous[unit] - gate(2)) * sigmoidSlope(1));
      set(2, fresh, gate(0));
      state[unit] = output * gate(1);
    } else {
      set(0, cell == Cell::Tanh ? output * tanhSlope(0) : gate(0) <= 0 ? 0 : output);
    }
  }
  return of;
}

}  // namespace

std::string_view wordFor(Cell cell) { return kCellWords[static_cast<size_t>(cell)]; }

std::optional<Cell> cellNamed(std::string_view word) {
  const auto* found = std::ranges::find(kCellWords, word);
  if (found == kCellWords.end()) return std::nullopt;
  return static_cast<Cell>(found - kCellWords.begin());
}

Recurrence recurrenceOf(mlir::Operation* op) {
  const FactorRule rule = plainRule(op);
  const Factors &projections = rule.operands[0], &weights = rule.operands[1];
  const Factors& states =
      llvm::isa<RecurrentOp>(op) ? rule.result : rule.operands[RecurrentGradientOp::kUpstream];
  Recurrence factors{.cell = *cellOf(op), .isReversed = op->hasAttr("reverse")};
  factors.steps = sorted(axesOf(op));
  factors.gates = sorted(without(common(weights, projections), factors.steps));
  factors.hidden = sorted(without(without(weights, projections), factors.steps));
  factors.batch = without(without(common(projections, states), weights), factors.steps);
  factors.state = without(firstFactors(rule.sizes.size()),
                          joined(joined(factors.rows(), factors.gates), factors.hidden));
  return factors;
}

FactorRule RecurrentOp::factorRule() { return ruleOf(*this); }

std::string RecurrentOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 3, 4); !fault.empty()) return fault;
  if (std::string fault = findSharedFault(*this, rule, rule.result); !fault.empty()) return fault;
  const Recurrence factors = recurrenceOf(*this);
  if (getBias() && factors.cell != Cell::Gru) return "only a GRU takes a bias";
  const std::vector<SideResult> saved = savedResults();
  const auto isAsSaved = [&](size_t index) {
    return dtypeOf(getSaved()[index]) == saved[index].type &&
           sorted(rule.sideResults[index]) == sorted(saved[index].factors);
  };
  if (!getSaved().empty() &&
      (getSaved().size() != saved.size() || !llvm::all_of(llvm::seq(saved.size()), isAsSaved))) {
    return "its further results are not those that its gradient reads";
  }
  return firstFault(
      {expectNone(rule, without(rule.operands[kInitial], joined(factors.batch, factors.state)),
                  "in the initial state"),
       getBias() ? expectNone(rule, without(rule.operands[kBias], factors.gates), "in the bias")
                 : ""});
}

Tensor RecurrentOp::evaluate(const Evaluation& on) {
  Sequences all(*this, on);
  const Recurrence& factors = all.factors;
  for (size_t sequence = 0; sequence < all.count(); ++sequence) {
    Vector state = all.read(kInitial, sequence, 0, factors.state);
    for (const size_t step : all.steps()) {
      all.write(kPreviousResult, sequence, step, factors.hidden, state);
      Vector products = all.read(kBias, sequence, step, factors.gates);
      for (auto [gate, product] : llvm::enumerate(products)) {
        for (size_t unit = 0; unit < all.hidden; ++unit)
          product += all.weight(gate, unit) * state[unit];
      }
      Vector gates = all.read(kProjections, sequence, step, factors.gates);
      const Vector kept = advance(factors.cell, products, gates, state);
      all.write(0, sequence, step, factors.state, state);
      all.write(kGatesResult, sequence, step, factors.gates, gates);
      all.write(kKeptResult, sequence, step, factors.hidden, kept);
    }
  }
  return all.result();
}

std::vector<SideResult> RecurrentOp::savedResults() {
  const Recurrence factors = recurrenceOf(*this);
  const Factors rows = common(plainRule(*this).result, factors.rows());
  std::vector<SideResult> saved = {{dtypeOf(getWeights()), joined(rows, factors.hidden)},
                                   {DType::F32, joined(rows, factors.gates)}};
  if (gatesOf(factors.cell) > 1) saved.push_back({DType::F32, joined(rows, factors.hidden)});
  return saved;
}

void RecurrentOp::gradient(GradientBuilder& builder) {
  const Recurrence factors = recurrenceOf(*this);
  const bool isGru = factors.cell == Cell::Gru;
  const Term gates = builder.result(kGatesResult);
  std::vector<Term> operands = {gates, builder.operand(kWeights), builder.upstream()};
  if (gatesOf(factors.cell) > 1) operands.push_back(builder.result(kKeptResult));
  if (isGru) operands.push_back(builder.result(kPreviousResult));
  const DType type = dtypeOf(getWeights());
  const Factors ofState = without(builder.rule().result, factors.steps);
  TermBuilder::OpSpec spec{.type = type,
                           .result = gates.factors,
                           .axes = factors.steps,
                           .attributes = {{getCellAttrName(), getCellAttr()}},
                           .sideResults = {{DType::F32, ofState}}};
  if (isGru) spec.sideResults.push_back({type, gates.factors});
  builder.addFlag(spec, "reverse", getReverse());
  const Term ofProjections = builder.create<RecurrentGradientOp>(operands, spec);
  mlir::Operation* all = ofProjections.value.getDefiningOp();
  const Term ofProducts = isGru ? Term{all->getResult(2), gates.factors} : ofProjections;
  builder.give(kProjections, ofProjections);
  builder.give(kInitial, {all->getResult(1), ofState});
  builder.give(kBias, ofProducts);
  if (!builder.wants(kWeights)) return;
  builder.give(kWeights, builder.create<DotOp>({ofProducts, builder.result(kPreviousResult)},
                                               builder.specFor(kWeights)));
}

FactorRule RecurrentGradientOp::factorRule() { return ruleOf(*this); }

std::string RecurrentGradientOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 3, 5); !fault.empty()) return fault;
  if (std::string fault = findSharedFault(*this, rule, rule.operands[kUpstream]); !fault.empty()) {
    return fault;
  }
  const Recurrence factors = recurrenceOf(*this);
  const bool isGru = factors.cell == Cell::Gru;
  const size_t count = isGru ? 5 : factors.cell == Cell::Lstm ? 4 : 3;
  if (std::string fault = expectOperands(*this, count, count); !fault.empty()) return fault;
  if (isGru != static_cast<bool>(getOfProducts())) return "just a GRU has a third result";
  for (const Factors& saved : llvm::drop_begin(rule.operands, kKept)) {
    std::string fault = expectFactors(rule, saved, joined(factors.rows(), factors.hidden), "saved");
    if (!fault.empty()) return fault;
  }
  const Factors& gates = rule.operands[kGates];
  return firstFault({expectFactors(rule, rule.result, gates, "first result"),
                     expectFactors(rule, rule.sideResults[0], joined(factors.batch, factors.state),
                                   "second result"),
                     isGru ? expectFactors(rule, rule.sideResults[1], gates, "third result") : ""});
}

Tensor RecurrentGradientOp::evaluate(const Evaluation& on) {
  Sequences all(*this, on);
  const Recurrence& factors = all.factors;
  const std::vector<size_t> steps = all.steps();
  for (size_t sequence = 0; sequence < all.count(); ++sequence) {
    Vector state(on.rule.sizeOf(factors.state));
    for (const size_t step : llvm::reverse(steps)) {
      const Vector upstream = all.read(kUpstream, sequence, step, factors.state);
      for (auto [sum, addend] : llvm::zip(state, upstream)) sum += addend;
      const StepGradients of =
          retreat(factors.cell, all.read(kGates, sequence, step, factors.gates),
                  all.read(kKept, sequence, step, factors.hidden),
                  all.read(kPrevious, sequence, step, factors.hidden), state);
      for (auto [gate, product] : llvm::enumerate(of.products)) {
        for (size_t unit = 0; unit < all.hidden; ++unit)
          state[unit] += all.weight(gate, unit) * product;
      }
      all.write(0, sequence, step, factors.gates, of.projections);
      all.write(2, sequence, step, factors.gates, of.products);
    }
    all.write(1, sequence, 0, factors.state, state);
  }
  return all.result();
}

void RecurrentGradientOp::gradient(GradientBuilder& /*builder*/) {
  refuse(nameOf(*this), ": a recurrent layer has no second derivative");
}

}  // namespace partita::ir
