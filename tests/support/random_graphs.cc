#include "tests/support/random_graphs.h"

#include <cmath>

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "tests/support/random_experts.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Factors;
using ir::Function;
using ir::joined;
using ir::without;
using OpSpec = ir::TermBuilder::OpSpec;

class Generator : public TermPool {
 public:
  Generator(ir::Builder& builder, std::mt19937& random)
      : TermPool(builder, random), builder_(builder) {}

  void grow() {
    using G = Generator;
    const auto step =
        oneOf({&G::unary,   &G::unary,  &G::binary,  &G::binary,   &G::binary, &G::compare,
               &G::select,  &G::cast,   &G::arrange, &G::dot,      &G::dot,    &G::reduce,
               &G::reduce,  &G::gather, &G::reshape, &G::slice,    &G::join,   &G::cumsum,
               &G::softmax, &G::norm,   &G::argmax,  &G::attention});
    (this->*step)();
  }

 private:
  DType anyNumber() { return oneIn(5) ? oneOf({DType::I32, DType::I64}) : DType::F32; }
  DType anyType() { return oneIn(8) ? DType::Bool : anyNumber(); }

  // Mostly in the order given, so that both dense and strided accesses occur.
  OpSpec specFor(DType type, const Factors& result) {
    OpSpec spec{.type = type, .result = oneIn(3) ? shuffled(result) : result};
    for (int factor : result) spec.newSizes[factor] = sizes()[factor];
    return spec;
  }

  void unary() {
    const PooledTerm x = take(DType::F32, 0);
    const Function function =
        oneOf({Function::Neg, Function::Abs, Function::Relu, Function::Sin, Function::Tanh,
               Function::Erf, Function::Sigmoid, Function::Silu, Function::Gelu});
    add(builder_.apply(function, {x}), std::max(x.bound, 1.0), false);
  }

  void binary() {
    const DType type = anyType();
    const PooledTerm x = take(type);
    const PooledTerm y = takeBeside(type, x);
    const Function function =
        type == DType::Bool
            ? oneOf({Function::And, Function::Or, Function::Xor})
            : oneOf({Function::Add, Function::Add, Function::Sub, Function::Mul, Function::Max});
    OpSpec spec = specFor(type, joined(x.factors, y.factors));
    spec.attributes = {builder_.attribute(function)};
    add(builder_.create<ir::ElementwiseOp>({x, y}, spec),
        function == Function::Mul ? x.bound * y.bound : x.bound + y.bound, false);
  }

  void compare() {
    const DType type = anyNumber();
    const PooledTerm x = take(type, 1, true);
    const PooledTerm y = takeWithin(type, x.factors, true);
    add(builder_.apply(oneOf({Function::Less, Function::LessEqual, Function::NotEqual}), {x, y}), 1,
        true);
  }

  void select() {
    const DType type = anyNumber();
    const PooledTerm x = take(type);
    const PooledTerm condition = takeBeside(DType::Bool, x);
    const PooledTerm y = takeWithin(type, x.factors);
    add(builder_.apply(Function::Select, {condition, x, y}), std::max(x.bound, y.bound),
        x.isExact && y.isExact);
  }

  void cast() {
    const DType type = oneOf({DType::F32, DType::I32, DType::I64, DType::Bool});
    const PooledTerm x = take(type, 1, true);
    const DType target = isFloat(type) ? oneOf({DType::I32, DType::I64}) : DType::F32;
    add(builder_.cast(x, target), x.bound, true);
  }

  void arrange() {
    const DType type = anyType();
    const PooledTerm x = take(type, 0);
    const Factors wider = joined(x.factors, {below(sizes().size())});
    OpSpec spec = specFor(type, shuffled(fits(wider) ? wider : x.factors));
    spec.attributes = {builder_.attribute(Function::Copy)};
    add(builder_.create<ir::ElementwiseOp>({x}, spec), x.bound, x.isExact);
  }

  void dot() {
    const DType type = anyNumber();
    const PooledTerm x = take(type);
    const PooledTerm y =
        oneIn(2) ? takeBeside(type, x)
                 : source(type, shuffled(joined(some(x.factors, 1, 3), {newFactor(2 + below(5))})));
    const Factors summed = some(ir::common(x.factors, y.factors), 1, 2);
    const OpSpec spec = specFor(type, without(joined(x.factors, y.factors), summed));
    add(builder_.create<ir::DotOp>({x, y}, spec), x.bound * y.bound * sizeOf(summed), false);
  }

  void reduce() {
    const DType type = anyType();
    const PooledTerm x = take(type);
    const Factors over = some(x.factors, 1, 2);
    const double product = std::pow(std::max(x.bound, 1.0), sizeOf(over));
    if (type == DType::Bool || oneIn(2)) {
      add(builder_.reduce(oneOf({Combiner::Max, Combiner::Min}), x, over), x.bound, x.isExact);
    } else if (product < 100 && oneIn(2)) {
      add(builder_.reduce(Combiner::Product, x, over), product, false);
    } else {
      add(builder_.reduce(Combiner::Sum, x, over), x.bound * sizeOf(over), false);
    }
  }

  void gather() {
    const DType type = anyType();
    const PooledTerm table = take(type);
    const Factors indexed = some(table.factors, 1, 2);
    const Factors kept = without(table.factors, indexed);
    const int64_t size = sizeOf(indexed);
    const bool wraps = oneIn(2);
    const Factors lookups = joined(some(kept, 0, 1), {newFactor(2 + below(4))});
    ir::Tensor values = ir::Tensor::zeros(DType::I64, ir::pick(sizes(), lookups));
    for (ir::Scalar& value : values.values) value.integer = below(size);
    ir::Term indices = input(values, lookups);
    if (wraps) indices = builder_.apply(Function::Sub, {indices, builder_.integer(size / 2)});
    OpSpec spec = specFor(type, joined(lookups, kept));
    builder_.addFlag(spec, "wrap", wraps);
    add(builder_.create<ir::GatherOp>({table, indices}, spec), table.bound, table.isExact);
  }

  void reshape() {
    const DType type = anyType();
    const PooledTerm x = take(type);
    const Factors old = some(x.factors, 1, 2);
    const int64_t size = sizeOf(old);
    const int64_t part = oneOf({2, 3});
    const Factors fresh = size % part == 0 ? Factors{newFactor(size / part), newFactor(part)}
                                           : Factors{newFactor(size)};
    add(builder_.create<ir::ReshapeOp>({x}, specFor(type, joined(without(x.factors, old), fresh))),
        x.bound, x.isExact);
  }

  void slice() {
    const DType type = anyType();
    const PooledTerm x = take(type);
    const Factors cut = some(x.factors, 1, 2);
    const int64_t start = below(sizeOf(cut));
    const int64_t step = oneOf({1, 1, 2, -1});
    const int64_t room = step < 0 ? start + 1 : ceilDiv(sizeOf(cut) - start, step);
    const int fresh = newFactor(room - below(ceilDiv(room, 2)));
    OpSpec spec = specFor(type, joined(without(x.factors, cut), {fresh}));
    spec.attributes = {builder_.attribute("start", start), builder_.attribute("step", step)};
    add(builder_.create<ir::SliceOp>({x}, spec), x.bound, x.isExact);
  }

  void join() {
    const DType type = anyType();
    const PooledTerm x = take(type);
    const Factors own = some(x.factors, 1, 2);
    const Factors kept = without(x.factors, own);
    const int other = newFactor(1 + below(4));
    const PooledTerm y = source(type, shuffled(joined(kept, {other})));
    const int joint = newFactor(sizeOf(own) + sizes()[other]);
    add(builder_.create<ir::ConcatOp>({x, y}, specFor(type, joined(kept, {joint}))),
        std::max(x.bound, y.bound), x.isExact);
  }

  OpSpec specAlongSome(const PooledTerm& x) {
    OpSpec spec = specFor(ir::dtypeOf(x.value), x.factors);
    spec.axes = some(x.factors, 1, 2);
    return spec;
  }

  void cumsum() {
    const PooledTerm x = take(anyNumber());
    const OpSpec spec = specAlongSome(x);
    add(builder_.create<ir::CumSumOp>({x}, spec), x.bound * sizeOf(*spec.axes), false);
  }

  void softmax() {
    const PooledTerm x = take(DType::F32);
    OpSpec spec = specAlongSome(x);
    const bool isLog = oneIn(3);
    builder_.addFlag(spec, "log", isLog);
    add(builder_.create<ir::SoftmaxOp>({x}, spec), isLog ? 2 * x.bound + 6 : 1, false);
  }

  void norm() {
    const PooledTerm x = take(DType::F32);
    OpSpec spec = specAlongSome(x);
    spec.attributes = {builder_.attribute("epsilon", 0.25)};
    builder_.addFlag(spec, "centered", oneIn(2));
    std::vector<ir::Term> operands{x};
    double bound = std::sqrt(sizeOf(*spec.axes));
    for (int more = below(3); more > 0; --more) {
      const PooledTerm next = takeWithin(DType::F32, x.factors);
      operands.push_back(next);
      bound = operands.size() == 2 ? bound * next.bound : bound + next.bound;
    }
    add(builder_.create<ir::NormOp>(operands, spec), bound, false);
  }

  void argmax() {
    const PooledTerm x = take(anyNumber(), 1, true);
    const Factors over = some(x.factors, 1, 2);
    OpSpec spec = specFor(DType::I64, without(x.factors, over));
    builder_.addFlag(spec, "smallest", oneIn(2));
    builder_.addFlag(spec, "last", oneIn(2));
    add(builder_.create<ir::ArgMaxOp>({x}, spec), sizeOf(over), true);
  }

  void attention() {
    const PooledTerm query = take(DType::F32, 2);
    const Factors width = some(query.factors, 1, 1);
    const Factors rows = without(query.factors, width);
    const Factors queries = some(rows, 1, 2);
    Factors keys{newFactor(2 + below(4))};
    if (oneIn(4)) keys.push_back(newFactor(2));
    const Factors ofKeys = joined(some(without(rows, queries), 0, 3), keys);
    const Factors valueWidth{newFactor(2 + below(3))};
    std::vector<ir::Term> operands{query, source(DType::F32, shuffled(joined(ofKeys, width))),
                                   source(DType::F32, shuffled(joined(ofKeys, valueWidth)))};
    if (!oneIn(3)) {
      const DType type = oneOf({DType::Bool, DType::F32});
      operands.push_back(source(type, joined(some(rows, 0, 2), keys)));
    }
    OpSpec spec = specFor(DType::F32, joined(rows, valueWidth));
    spec.axes = queries;
    const bool isCausal = oneIn(2);
    spec.attributes = {builder_.attribute("scale", 0.5 / std::sqrt(sizeOf(width))),
                       builder_.attribute("window", int64_t{isCausal ? oneOf({0, 0, 2}) : 0})};
    builder_.addFlag(spec, "causal", isCausal);
    add(builder_.create<ir::AttentionOp>(operands, spec), 2, false);
  }

  ir::Builder& builder_;
};

// Tolerances are relative, so an output that cancels to nothing could not be checked.
void liftTinyOutputs(mlir::ModuleOp graph, const ir::NamedTensors& inputs) {
  const ir::NamedTensors outputs = ir::interpret(graph, inputs);
  for (ir::OutputOp output : ir::bodyOf(graph).getOps<ir::OutputOp>()) {
    const ir::Tensor& values = outputs.at(ir::nameOf(output));
    const auto isTiny = [](double value) { return std::fabs(value) < 0.25; };
    if (!isFloat(values.type) || !llvm::all_of(values.reals(), isTiny)) continue;
    ir::TermBuilder builder(output.getOperation());
    const ir::Term value{output.getValue(), ir::firstFactors(values.shape.size())};
    output->setOperand(0, builder.apply(Function::Add, {value, builder.real(1)}).value);
  }
}

ir::NamedTensors build(Graph& graph, std::mt19937& random, bool drawsExperts) {
  Generator generator(graph.builder, random);
  const int steps = 18 + generator.below(15);
  for (int step = 0; step < steps; ++step) {
    graph.builder.setScope(concat("step", step));
    if (drawsExperts && generator.oneIn(25)) {
      addExpertLayer(generator, graph.builder);
    } else {
      generator.grow();
    }
  }
  int outputs = 0;
  for (const PooledTerm& term : generator.terms()) {
    if (!term.value.use_empty() && !generator.oneIn(10)) continue;
    graph.builder.output(concat("out", outputs++), term.value, ir::dtypeOf(term.value));
  }
  liftTinyOutputs(graph.module, generator.inputs());
  return generator.inputs();
}

}  // namespace

ir::NamedTensors buildRandomGraph(Graph& graph, std::mt19937& random) {
  return build(graph, random, /*drawsExperts=*/true);
}

ir::NamedTensors buildRandomDenseGraph(Graph& graph, std::mt19937& random) {
  return build(graph, random, /*drawsExperts=*/false);
}

}  // namespace partita::testing
