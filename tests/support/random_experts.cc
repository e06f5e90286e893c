#include "tests/support/random_experts.h"

#include <cmath>

#include "ir/dialect/routers.h"

namespace partita::testing {
namespace {

using ir::Factors;
using ir::Function;
using ir::joined;
using ir::Term;
using OpSpec = ir::TermBuilder::OpSpec;

class ExpertLayer {
 public:
  ExpertLayer(TermPool& pool, ir::Builder& builder)
      : pool_(pool),
        builder_(builder),
        x_(pool.take(DType::F32, 2)),
        width_(pool.some(x_.factors, 1, x_.factors.size() > 2 ? 2 : 1)),
        tokens_(ir::without(x_.factors, width_)),
        experts_{pool.newFactor(pool.oneOf({1, 2, 2, 3, 4, 5, 7}))},
        hidden_{pool.newFactor(2 + pool.below(4))} {
    if (pool.sizeOf(experts_) <= 3 && pool.oneIn(3)) experts_.push_back(pool.newFactor(2));
  }

  void build() {
    const Term weights = route();
    const Factors out = pool_.oneIn(2) ? width_ : Factors{pool_.newFactor(2 + pool_.below(4))};
    const Term scale = routed<ir::DispatchOp>({weights}, {});
    const Term rows = activate();
    const Term down = matrices(joined(experts_, out), hidden_);
    Term y;
    if (pool_.oneIn(3)) {
      const Term each = routed<ir::GroupedDotOp>({rows, down}, out);
      y = combined<ir::CombineOp>({builder_.apply(Function::Mul, {each, scale})}, out);
    } else {
      y = combined<ir::GroupedDotOp>({builder_.apply(Function::Mul, {rows, scale}), down}, out);
    }
    const auto add = [&](const Term& more) { y = builder_.apply(Function::Add, {y, more}); };
    if (pool_.oneIn(3)) add(builder_.dot(weights, matrices(out, experts_), experts_));
    if (pool_.oneIn(3)) {
      const Term shared = builder_.dot(x_, matrices(hidden_, width_), width_);
      add(builder_.dot(builder_.apply(Function::Tanh, {shared}), matrices(out, hidden_), hidden_));
    }
    // Later ops then read rows as any other value.
    if (pool_.oneIn(4)) pool_.add(rows, bound(), false);
    pool_.add(y, bound() + 2, false);
  }

 private:
  // Of the rows, since no product grows its operand.
  double bound() const { return x_.bound + 1; }

  ir::Tensor draw(const Factors& factors, double most, int steps) {
    ir::Tensor values = ir::Tensor::zeros(DType::F32, ir::pick(pool_.sizes(), factors));
    for (int64_t at = 0; at < values.size(); ++at) {
      values.setReal(at, most * (pool_.below(2 * steps + 1) - steps) / steps);
    }
    return values;
  }

  // A sum over `summed` with these is no larger than its terms.
  Term matrices(const Factors& kept, const Factors& summed) {
    const Factors factors = mostlyInOrder(joined(kept, summed));
    return pool_.input(draw(factors, 1 / static_cast<double>(pool_.sizeOf(summed)), 1000), factors);
  }

  Factors mostlyInOrder(const Factors& factors) {
    return pool_.oneIn(3) ? pool_.shuffled(factors) : factors;
  }

  // Makes the choices, and returns each token's weight for every expert.
  Term route() {
    const Factors pairs = joined(tokens_, experts_);
    const int64_t count = pool_.sizeOf(experts_);
    // Quarters, so that many tie. A skewed router leaves its last experts with no token.
    ir::Tensor values = draw(pairs, 1, 4);
    const double skew = pool_.oneOf({0.0, 0.0, 0.5, 3.0});
    for (int64_t at = 0; at < values.size(); ++at) {
      values.setReal(at, values.real(at) - skew * static_cast<double>(at % count));
    }
    const Term scores = pool_.input(values, pairs);
    const int slots = pool_.newFactor(1 + pool_.below(std::min<int64_t>(count, 4)));
    choices_ = builder_.create<ir::TopKOp>({scores}, specFor(DType::I64, joined(tokens_, {slots})));
    if (pool_.oneIn(2)) ir::markRouter(choices_.value, ir::RouterScores::Logits);

    const Term logits =
        pool_.oneIn(2) ? scores : builder_.dot(x_, matrices(experts_, width_), width_);
    return builder_.create<ir::SoftmaxOp>({logits}, {.result = logits.factors, .axes = experts_});
  }

  Term project(const Factors& columns) {
    const Term rows = pool_.oneIn(4) ? routed<ir::DispatchOp>({x_}, width_) : x_;
    Term product =
        routed<ir::GroupedDotOp>({rows, matrices(joined(experts_, columns), width_)}, columns);
    if (!pool_.oneIn(3)) return product;
    const Term bias = routed<ir::DispatchOp>({matrices(joined(experts_, columns), {})}, columns);
    return builder_.apply(Function::Add, {product, bias});
  }

  Term activate() {
    enum class Gate { None, Apart, Stacked, Halves, Interleaved };
    const Gate form =
        pool_.oneOf({Gate::None, Gate::Apart, Gate::Stacked, Gate::Halves, Gate::Interleaved});
    if (form == Gate::None) return builder_.apply(Function::Gelu, {project(hidden_)});
    const int64_t size = pool_.sizeOf(hidden_);
    const int both = pool_.newFactor(form == Gate::Stacked ? 2 : 2 * size);
    const Term packed = form == Gate::Apart     ? Term()
                        : form == Gate::Stacked ? project(joined({both}, hidden_))
                                                : project({both});
    const auto part = [&](int64_t which) {
      if (form == Gate::Apart) return project(hidden_);
      OpSpec spec = specFor(DType::F32, joined(ir::without(packed.factors, {both}), hidden_));
      spec.attributes = {builder_.attribute("start", form == Gate::Halves ? which * size : which),
                         builder_.attribute("step", int64_t{form == Gate::Interleaved ? 2 : 1})};
      return builder_.create<ir::SliceOp>({packed}, spec);
    };
    // The sigmoid is not 0 at the pairs that were not chosen.
    const Term gate = builder_.apply(pool_.oneOf({Function::Tanh, Function::Sigmoid}), {part(0)});
    return builder_.apply(Function::Mul, {gate, part(1)});
  }

  OpSpec specFor(DType type, const Factors& result) {
    OpSpec spec{.type = type, .result = mostlyInOrder(result)};
    for (const int factor : result) spec.newSizes[factor] = pool_.sizes()[factor];
    return spec;
  }

  template <class Op>
  Term withChoices(std::vector<Term> operands, const Factors& result) {
    OpSpec spec = specFor(DType::F32, result);
    spec.axes = experts_;
    operands.push_back(choices_);
    return builder_.create<Op>(operands, spec);
  }
  template <class Op>
  Term routed(const std::vector<Term>& operands, const Factors& width) {
    return withChoices<Op>(operands, joined(joined(experts_, tokens_), width));
  }
  template <class Op>
  Term combined(const std::vector<Term>& operands, const Factors& width) {
    return withChoices<Op>(operands, joined(tokens_, width));
  }

  TermPool& pool_;
  ir::Builder& builder_;
  PooledTerm x_;
  Factors width_, tokens_, experts_, hidden_;
  Term choices_;
};

}  // namespace

void addExpertLayer(TermPool& pool, ir::Builder& builder) { ExpertLayer(pool, builder).build(); }

}  // namespace partita::testing
