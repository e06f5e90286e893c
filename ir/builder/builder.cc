#include "ir/builder/builder.h"

#include "llvm/Support/xxhash.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"

namespace partita::ir {
namespace {

using Value = mlir::Value;

size_t highestRank(const std::vector<Value>& values) {
  size_t rank = 0;
  for (Value value : values) rank = std::max(rank, rankOf(value));
  return rank;
}

std::string shapesOf(const std::vector<Value>& values) {
  std::string text;
  for (Value value : values) text += (text.empty() ? "" : " and ") + toString(shapeOf(value));
  return text;
}

int64_t randomStreamOf(const std::string& scope) {
  return static_cast<int64_t>(llvm::xxh3_64bits(scope));
}

}  // namespace

Value Builder::name(Value value, llvm::StringRef name) {
  setName(value.getDefiningOp(), name);
  return value;
}

Term Builder::plain(Value value) { return {value, firstFactors(rankOf(value))}; }

int Builder::factorOf(Value value, int64_t dim) const {
  const auto rank = static_cast<int64_t>(rankOf(value));
  if (dim < -rank || dim >= rank) {
    refuse(scope(), ": the shape ", toString(shapeOf(value)), " has no dimension ", dim);
  }
  return dim < 0 ? dim + rank : dim;
}

Factors Builder::factorsOf(Value value, const Dims& dims) const {
  Factors factors;
  for (int64_t dim : dims) {
    if (has(factors, factorOf(value, dim))) refuse(scope(), ": dimension ", dim, " comes twice");
    factors.push_back(factorOf(value, dim));
  }
  return factors;
}

FactorMap Builder::parseEquation(llvm::StringRef equation, size_t operands) const {
  const std::optional<FactorMap> map = FactorMap::parse(equation);
  if (!map || map->operands.size() != operands) {
    refuse(scope(), ": \"", equation.str(), "\" is no equation for ", operands, " operands");
  }
  return *map;
}

std::vector<Term> Builder::labelled(const FactorMap& map, const std::vector<Value>& values) const {
  std::map<int, int64_t> sizes;
  for (auto [value, factors] : llvm::zip(values, map.operands)) {
    if (rankOf(value) != factors.size()) {
      refuse(scope(), ": the shapes ", shapesOf(values), " do not fit ", map.toString());
    }
    for (auto [factor, size] : llvm::zip(factors, shapeOf(value))) {
      if (size > 1 && sizes[factor] > 1 && sizes[factor] != size) {
        refuse(scope(), ": the shapes ", shapesOf(values), " do not match");
      }
      sizes[factor] = std::max(sizes[factor], size);
    }
  }
  std::vector<Term> terms;
  int unused = sizes.empty() ? 0 : sizes.rbegin()->first + 1;
  for (auto [value, factors] : llvm::zip(values, map.operands)) {
    Term& term = terms.emplace_back(Term{value, factors});
    for (auto [factor, size] : llvm::zip(term.factors, shapeOf(value))) {
      if (size != sizes[factor]) factor = unused++;
    }
  }
  return terms;
}

std::vector<Term> Builder::aligned(const std::vector<Value>& values) const {
  FactorMap map;
  for (Value value : values) {
    map.operands.push_back(firstFactors(rankOf(value), highestRank(values) - rankOf(value)));
  }
  return labelled(map, values);
}

Value Builder::input(const std::string& name, const Shape& shape, DType fileType,
                     std::optional<int64_t> fill) {
  if (llvm::any_of(shape, [](int64_t size) { return size < 1; })) {
    refuse("input ", name, ": the shape ", toString(shape), " is empty");
  }
  auto op = InputOp::create(builder_, builder_.getUnknownLoc(),
                            tensorType(context(), computeTypeFor(fileType), shape), name, shape,
                            fileType, fill ? builder_.getI64IntegerAttr(*fill) : nullptr);
  return checked(op, findValueFault(op));
}

Value Builder::parameter(const ParameterSpec& spec) {
  if (llvm::any_of(spec.shape, [](int64_t size) { return size < 1; })) {
    refuse("parameter ", spec.name, ": the shape ", toString(spec.shape), " is empty");
  }
  auto op = ParameterOp::create(
      builder_, builder_.getUnknownLoc(),
      tensorType(context(), computeTypeFor(spec.fileType), spec.shape), spec.name, spec.shape,
      spec.fileType, spec.file.empty() ? nullptr : builder_.getStringAttr(spec.file), spec.offset,
      spec.initializer, llvm::APFloat(spec.deviation), spec.isFresh);
  return checked(op, findValueFault(op));
}

void Builder::output(const std::string& name, Value value, DType fileType) {
  OutputOp::create(builder_, builder_.getUnknownLoc(), value, name, shapeOf(value), fileType);
}

Value Builder::scalar(double value, DType type) {
  return constant(Tensor::ofReals(type, {}, {value}));
}

Value Builder::elementwise(Function function, const std::vector<Value>& operands) {
  const std::vector<Term> terms = aligned(operands);
  return create<ElementwiseOp>(terms, {.type = resultTypeOf(function, terms),
                                       .result = firstFactors(highestRank(operands)),
                                       .attributes = {attribute(function)}})
      .value;
}

Value Builder::cast(Value value, DType type) { return cast(plain(value), type).value; }

Value Builder::transpose(Value value, const Dims& order) {
  if (order.size() != rankOf(value)) {
    refuse(scope(), ": ", toString(order), " is no order for the shape ", toString(shapeOf(value)));
  }
  return arrange(plain(value), factorsOf(value, order)).value;
}

Value Builder::broadcast(Value value, const Shape& shape) {
  const Shape given = shapeOf(value);
  const auto cannot = [&] {
    refuse(scope(), ": cannot broadcast ", toString(given), " to ", toString(shape));
  };
  if (given.size() > shape.size()) cannot();
  Term term{value, firstFactors(given.size(), shape.size() - given.size())};
  for (auto [factor, size] : llvm::zip(term.factors, given)) {
    if (size != shape[factor] && size != 1) cannot();
    if (size != shape[factor]) factor += shape.size();
  }
  std::map<int, int64_t> sizes;
  for (auto [factor, size] : llvm::enumerate(shape)) sizes[factor] = size;
  return arrange(term, firstFactors(shape.size()), sizes).value;
}

Value Builder::reshape(Value value, const Shape& shape) {
  if (shape == shapeOf(value)) return value;
  // Refining the dimensions finds out later which of them pass through.
  OpSpec spec{.type = dtypeOf(value), .result = firstFactors(shape.size(), rankOf(value))};
  for (auto [factor, size] : llvm::zip(spec.result, shape)) spec.newSizes[factor] = size;
  return create<ReshapeOp>({plain(value)}, spec).value;
}

Value Builder::slice(Value value, int64_t dim, int64_t start, int64_t count, int64_t step) {
  const int cut = factorOf(value, dim);
  if (start == 0 && step == 1 && count == shapeOf(value)[cut]) return value;
  const int fresh = rankOf(value);
  OpSpec spec{.type = dtypeOf(value),
              .result = firstFactors(fresh),
              .newSizes = {{fresh, count}},
              .attributes = {attribute("start", start), attribute("step", count > 1 ? step : 1)}};
  spec.result[cut] = fresh;
  return create<SliceOp>({plain(value)}, spec).value;
}

Value Builder::concatenate(const std::vector<Value>& values, int64_t dim) {
  if (values.empty()) refuse(scope(), ": there is nothing to join");
  const int joint = factorOf(values.front(), dim);
  if (values.size() == 1) return values.front();
  // An op has few factors, so long lists join in halves.
  constexpr size_t kMostOperands = 8;
  if (values.size() > kMostOperands) {
    const auto middle = values.begin() + values.size() / 2;
    return concatenate(
        {concatenate({values.begin(), middle}, dim), concatenate({middle, values.end()}, dim)},
        dim);
  }
  const size_t rank = rankOf(values.front());
  OpSpec spec{.type = dtypeOf(values.front()), .result = firstFactors(rank)};
  std::vector<Term> terms;
  for (Value value : values) {
    if (rankOf(value) != rank) refuse(scope(), ": cannot join the shapes ", shapesOf(values));
    terms.push_back(plain(value));
    terms.back().factors[joint] = rank + terms.size();
    spec.newSizes[joint] += shapeOf(value)[joint];
  }
  return create<ConcatOp>(terms, spec).value;
}

Value Builder::dot(llvm::StringRef equation, Value lhs, Value rhs) {
  const FactorMap map = parseEquation(equation, 2);
  const std::vector<Term> terms = labelled(map, {lhs, rhs});
  return create<DotOp>(terms, {.type = resultTypeOf(Function::Mul, terms), .result = map.result})
      .value;
}

Value Builder::matmul(Value lhs, Value rhs) {
  if (rankOf(lhs) == 0 || rankOf(rhs) == 0 ||
      shapeOf(lhs).back() != shapeOf(rhs)[rankOf(rhs) > 1 ? rankOf(rhs) - 2 : 0]) {
    refuse(scope(), ": cannot multiply the shapes ", shapesOf({lhs, rhs}));
  }
  const int batchRank = std::max<int>(highestRank({lhs, rhs}) - 2, 0);
  const auto operand = [&](Value value, const Factors& matrix) {
    if (rankOf(value) == 1) return Factors{batchRank + 1};
    const int own = rankOf(value) - 2;
    return joined(firstFactors(own, batchRank - own), matrix);
  };
  FactorMap map{
      {operand(lhs, {batchRank, batchRank + 1}), operand(rhs, {batchRank + 1, batchRank + 2})}};
  map.result = sorted(without(map.operandFactors(), {batchRank + 1}));
  return dot(map.toString(), lhs, rhs);
}

Value Builder::gather(llvm::StringRef equation, Value table, Value indices, bool wrap) {
  const FactorMap map = parseEquation(equation, 2);
  OpSpec spec{.type = dtypeOf(table), .result = map.result};
  addFlag(spec, "wrap", wrap);
  return create<GatherOp>(labelled(map, {table, indices}), spec).value;
}

Value Builder::take(Value table, Value indices, int64_t dim, bool wrap) {
  const int indexed = factorOf(table, dim);
  FactorMap map{{firstFactors(rankOf(table)), firstFactors(rankOf(indices), rankOf(table))}};
  map.result =
      joined(joined(firstFactors(indexed), map.operands[1]), without(map.operands[0], {indexed}));
  return gather(map.toString(), table, indices, wrap);
}

Value Builder::dropout(Value value, double rate) {
  if (rate == 0) return value;
  const int64_t stream = randomStreamOf(scope());
  return create<DropoutOp>({plain(value)},
                           {.type = dtypeOf(value),
                            .result = plain(value).factors,
                            .attributes = {attribute("rate", rate), attribute("stream", stream)}})
      .value;
}

Value Builder::crossEntropy(Value logits, Value labels) {
  return create<CrossEntropyOp>({plain(logits), plain(labels)}, {.result = plain(labels).factors})
      .value;
}

Value Builder::attention(const AttentionSpec& attention, const std::vector<Value>& operands) {
  const FactorMap map = parseEquation(attention.equation, operands.size());
  OpSpec spec{
      .type = dtypeOf(operands.front()),
      .result = map.result,
      .axes = parseEquation(attention.queries + "->", 1).operands.front(),
      .attributes = {attribute("scale", attention.scale), attribute("window", attention.window)}};
  addFlag(spec, "causal", attention.causal);
  addFlag(spec, "packed", attention.packed);
  if (attention.dropout != 0) {
    spec.attributes.append(
        {attribute("dropout", attention.dropout), attribute("stream", randomStreamOf(scope()))});
  }
  if (attention.softCap != 0) spec.attributes.push_back(attribute("soft_cap", attention.softCap));
  return create<AttentionOp>(labelled(map, operands), spec).value;
}

Value Builder::reduce(Combiner combiner, Value value, const Dims& dims) {
  return reduce(combiner, plain(value), factorsOf(value, dims)).value;
}

Value Builder::argmax(Value value, int64_t dim, bool smallest, bool last) {
  const Term x = plain(value);
  OpSpec spec{.type = DType::I64, .result = without(x.factors, {factorOf(value, dim)})};
  addFlag(spec, "smallest", smallest);
  addFlag(spec, "last", last);
  return create<ArgMaxOp>({x}, spec).value;
}

Value Builder::cumsum(Value value, int64_t dim) {
  const Term x = plain(value);
  return create<CumSumOp>(
             {x}, {.type = dtypeOf(value), .result = x.factors, .axes = factorsOf(value, {dim})})
      .value;
}

Value Builder::softmax(Value value, const Dims& dims, bool log) {
  const Term x = plain(value);
  OpSpec spec{.type = dtypeOf(value), .result = x.factors, .axes = factorsOf(value, dims)};
  addFlag(spec, "log", log);
  return create<SoftmaxOp>({x}, spec).value;
}

Value Builder::norm(const std::vector<Value>& operands, const Dims& dims, double epsilon,
                    bool centered) {
  const Value x = operands.at(0);
  OpSpec spec{.type = dtypeOf(x),
              .result = firstFactors(rankOf(x)),
              .axes = factorsOf(x, dims),
              .attributes = {attribute("epsilon", epsilon)}};
  addFlag(spec, "centered", centered);
  const std::vector<Term> terms = aligned(operands);
  if (terms.front().factors != spec.result) {
    refuse(scope(), ": of the shapes ", shapesOf(operands),
           " the rest must broadcast to the first");
  }
  return create<NormOp>(terms, spec).value;
}

}  // namespace partita::ir
