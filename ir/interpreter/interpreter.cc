#include "ir/interpreter/interpreter.h"

#include <cstring>

#include "base/checkpoints/narrow_weight.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/tensors/storage_types.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

// One tensor a rank.
using Shards = std::vector<Tensor>;

Box boxOf(const Mesh& mesh, mlir::Value value, int64_t rank) {
  return localBox(mesh, layoutOf(value), shapeOf(value), rank);
}

Box overlap(Box box, const Box& other) {
  for (auto [range, limit] : llvm::zip(box, other)) {
    range.begin = std::max(range.begin, limit.begin);
    range.end = std::max(range.begin, std::min(range.end, limit.end));
  }
  return box;
}

Tensor evaluateOn(const Mesh& mesh, int64_t rank, mlir::OpResult result,
                  std::vector<const Tensor*> operands, bool isInRing = false) {
  auto op = llvm::cast<FactorOp>(result.getOwner());
  Evaluation on{
      op.factorRule(), std::move(operands), {}, dtypeOf(result), result.getResultNumber()};
  on.ranges.resize(on.rule.sizes.size());
  std::vector<Term> terms = termsOf(op);
  terms.push_back({op->getResult(0), on.rule.result});
  if (on.resultIndex > 0) on.rule.result = on.rule.resultFactors(on.resultIndex);
  for (const Term& term : terms) {
    for (auto [factor, range] : llvm::zip(term.factors, boxOf(mesh, term.value, rank))) {
      on.ranges[factor] = range;
    }
  }
  if (isInRing) on.ranges[on.rule.ring->passed] = {0, on.rule.sizes[on.rule.ring->passed]};
  return op.evaluate(on);
}

// The ranks among which a partitioned op passes slices round, if it does.
Axes ringOf(FactorOp op) {
  if (!isPartitioned(op->getResult(0))) return {};
  const FactorRule rule = op.factorRule();
  for (size_t index = 0; rule.ring && index < rule.ring->carriers; ++index) {
    const Layout layout = layoutOf(op->getOperand(index));
    for (auto [factor, axes] : llvm::zip(rule.operands[index], layout.dims)) {
      if (factor == rule.ring->passed) return axes;
    }
  }
  return {};
}

Tensor wholeConstant(mlir::Operation* op) {
  if (auto constant = llvm::dyn_cast<ConstantOp>(op)) return toTensor(constant);
  Tensor indices = Tensor::zeros(DType::I64, shapeOf(op->getResult(0)));
  for (int64_t at = 0; at < indices.size(); ++at) indices.setInteger(at, at);
  return indices;
}

Tensor tensorOf(const Shape& shape, const std::vector<float>& values) {
  return Tensor::ofReals(DType::F32, shape, {values.begin(), values.end()});
}

Tensor rounded(ParameterOp op, Tensor tensor) {
  const std::optional<NarrowWeight> narrow = narrowOf(op);
  if (!narrow || narrow->rounding == NarrowFormat::None) return tensor;
  const std::vector<double> reals = tensor.reals();
  std::vector<float> values(reals.begin(), reals.end());
  roundValues(nameOf(op), *narrow, values);
  return tensorOf(tensor.shape, values);
}

Tensor readParameter(ParameterOp op) {
  const std::vector<FilePlace> places = filePlacesOf(op);
  if (const std::optional<NarrowWeight> narrow = narrowOf(op); narrow && narrow->file) {
    std::vector<float> values(elementCount(shapeOf(op)));
    NarrowFileReader(nameOf(op), *narrow, std::ssize(values), places)
        .readValues(0, std::ssize(values), values.data());
    return tensorOf(shapeOf(op), values);
  }
  const size_t each = elementCount(shapeOf(op)) * byteWidth(op.getFileType()) / places.size();
  std::string bytes;
  for (const auto& [path, offset] : places) {
    const MappedFile file(path);
    bytes += file.bytes().substr(std::min<size_t>(offset, file.bytes().size()), each);
  }
  return decodeTensor(op.getFileType(), shapeOf(op), bytes);
}

std::string keyOf(ParameterOp op) {
  return op.getRole() < WeightRole::Master ? nameOf(op)
                                           : concat(nameOf(op.getRole()), "/", nameOf(op));
}

class Interpreter {
 public:
  Interpreter(mlir::ModuleOp graph, const NamedTensors& given)
      : mesh_(meshOf(graph)), given_(given) {}

  NamedTensors run(mlir::Block& body) {
    MicrobatchOp loop;
    for (mlir::Operation* op = &body.front(); op != body.getTerminator(); op = op->getNextNode()) {
      if (auto output = llvm::dyn_cast<OutputOp>(op)) {
        give(nameOf(output), whole(op, output.getValue(), output.getShape()));
      } else if (auto assign = llvm::dyn_cast<AssignOp>(op)) {
        for (auto [target, value] : llvm::zip(assign.getTargets(), assign.getValues())) {
          auto parameter = target.getDefiningOp<ParameterOp>();
          give(keyOf(parameter), whole(op, value, parameter.getShape()));
        }
      } else if (llvm::isa<EndMicrobatchesOp>(op)) {
        if (!loop || microbatch_ + 1 == loop.getCount()) continue;
        ++microbatch_;
        op = loop;
        define(op);
      } else if (!llvm::isa<PieceOp>(op)) {
        if (llvm::isa<MicrobatchOp>(op)) loop = llvm::cast<MicrobatchOp>(op);
        define(op);
      }
    }
    return std::move(outputs_);
  }

 private:
  // Several stages may give the same.
  void give(const std::string& name, const Tensor& tensor) {
    const auto [known, isNew] = outputs_.try_emplace(name, tensor);
    const auto bitsOf = [](Scalar value) { return std::bit_cast<int64_t>(value); };
    if (isNew || std::ranges::equal(known->second.values, tensor.values, {}, bitsOf, bitsOf))
      return;
    fail(name, ": the stages hold different values");
  }

  Tensor stack(StackOp op, const Box& box, int64_t rank) {
    Tensor all = microbatch_ == 0 ? Tensor::zeros(dtypeOf(op), shapeOf(box)) : values_[op][rank];
    const Tensor& rows = values_[op.getInput()][rank];
    if (microbatch_ < box.front().size()) {
      llvm::copy(rows.values, all.values.begin() + microbatch_ * rows.size());
    }
    return all;
  }

  void define(mlir::Operation* op) {
    for (const mlir::OpResult result : op->getResults()) {
      Shards shards = evaluate(result);
      values_[result] = std::move(shards);
    }
  }

  Tensor whole(mlir::Operation* op, mlir::Value value, llvm::ArrayRef<int64_t> shape) {
    Tensor tensor = assemble(op, value, wholeBox(shapeOf(value)), 0, mesh_.allAxes());
    tensor.shape = shape.vec();
    return tensor;
  }

  Tensor addParts(mlir::Operation* op, int64_t rank) {
    llvm::SmallVector<mlir::Value> parts(op->getOperands());
    if (llvm::isa<AccumulateOp>(op) && microbatch_ > 0) parts.push_back(op->getResult(0));
    Tensor sum = values_[parts.front()][rank];
    sum.type = dtypeOf(op->getResult(0));
    for (int64_t at = 0; at < sum.size(); ++at) {
      Scalar total = sum.values[at];
      for (mlir::Value part : llvm::drop_begin(parts)) {
        total = combine(Reduction::Sum, sum.type, total, values_[part][rank].values[at]);
      }
      sum.set(at, total);
    }
    return sum;
  }

  // Each rank meets the slices of all its group, and what it finds for a slice is added to that
  // slice's result.
  Shards evaluateInRing(mlir::OpResult result, const Axes& group) {
    auto op = llvm::cast<FactorOp>(result.getOwner());
    const FactorRule rule = op.factorRule();
    const int passed = rule.ring->passed;
    const auto metBy = [&](int64_t rank, mlir::Value value, const Factors& factors) {
      Box box = boxOf(mesh_, value, rank);
      for (auto [factor, range] : llvm::zip(factors, box)) {
        if (factor == passed) range = {0, rule.sizes[passed]};
      }
      return box;
    };
    Shards found;
    for (int64_t rank = 0; rank < mesh_.deviceCount(); ++rank) {
      std::vector<Tensor> met;
      met.reserve(op->getNumOperands());
      std::vector<const Tensor*> operands;
      for (auto [index, value, factors] : llvm::enumerate(op->getOperands(), rule.operands)) {
        const bool isPassed = index < rule.ring->carriers && has(factors, passed);
        if (isPassed) met.push_back(assemble(op, value, metBy(rank, value, factors), rank, group));
        operands.push_back(isPassed ? &met.back() : &values_[value][rank]);
      }
      found.push_back(evaluateOn(mesh_, rank, result, operands, /*isInRing=*/true));
    }
    const Factors& factors = rule.resultFactors(result.getResultNumber());
    if (!has(factors, passed)) return found;
    Shards shards;
    for (int64_t rank = 0; rank < mesh_.deviceCount(); ++rank) {
      const Box box = boxOf(mesh_, result, rank);
      const std::vector<int64_t> offsets = offsetsOf(box, metBy(rank, result, factors));
      std::vector<double> sums(offsets.size());
      for (int64_t member = 0; member < mesh_.size(group); ++member) {
        const Tensor& part = found[mesh_.peer(rank, group, member)];
        for (auto [sum, offset] : llvm::zip(sums, offsets)) sum += part.real(offset);
      }
      shards.push_back(Tensor::ofReals(dtypeOf(result), shapeOf(box), sums));
    }
    return shards;
  }

  Shards evaluate(mlir::OpResult result) {
    mlir::Operation* op = result.getOwner();
    if (auto factorOp = llvm::dyn_cast<FactorOp>(op)) {
      if (const Axes group = ringOf(factorOp); !group.empty()) return evaluateInRing(result, group);
    }
    const Tensor whole = op->getNumOperands() == 0 ? load(op) : Tensor{};
    Shards shards;
    for (int64_t rank = 0; rank < mesh_.deviceCount(); ++rank) {
      const Box box = boxOf(mesh_, result, rank);
      if (op->getNumOperands() == 0) {
        shards.push_back(whole.slice(box));
      } else if (llvm::isa<FactorOp>(op)) {
        std::vector<const Tensor*> operands;
        for (mlir::Value operand : op->getOperands()) operands.push_back(&values_[operand][rank]);
        shards.push_back(evaluateOn(mesh_, rank, result, operands));
      } else if (llvm::isa<PartsOp, SumStagesOp>(op)) {
        shards.push_back(addParts(op, rank));
      } else if (llvm::isa<SendOp, ReceiveOp>(op)) {
        shards.push_back(values_[op->getOperand(0)][rank]);
      } else if (auto rows = llvm::dyn_cast<StackOp>(op)) {
        shards.push_back(stack(rows, box, rank));
      } else {
        shards.push_back(move(op, box, rank));
      }
    }
    return shards;
  }

  Tensor load(mlir::Operation* op) const {
    if (llvm::isa<MadeInPlaceOp>(op)) return wholeConstant(op);
    const mlir::Value value = op->getResult(0);
    if (llvm::isa<MicrobatchOp>(op)) return Tensor::ofIntegers(DType::I64, {}, {microbatch_});
    auto parameter = llvm::dyn_cast<ParameterOp>(op);
    auto found = given_.find(parameter ? keyOf(parameter) : nameOf(op));
    if (parameter && found == given_.end()) {
      if (parameter.getRole() > WeightRole::Master)
        return Tensor::zeros(dtypeOf(value), shapeOf(value));
      found = given_.find(nameOf(op));
    }
    auto input = llvm::dyn_cast<InputOp>(op);
    Tensor tensor = Tensor::zeros(dtypeOf(value), shapeOf(value));
    Tensor stored;
    if (found != given_.end()) {
      stored = found->second;
    } else if (parameter && parameter.getFile()) {
      stored = readParameter(parameter);
    } else if (input && input.getFill()) {
      stored = Tensor::ofIntegers(DType::I64, tensor.shape, Shape(tensor.size(), *input.getFill()));
    }
    if (stored.size() != tensor.size()) refuse(nameOf(op), " needs ", tensor.size(), " values");
    if (parameter) stored = rounded(parameter, std::move(stored));
    for (int64_t at = 0; at < tensor.size(); ++at) {
      tensor.values[at] = isFloat(stored.type) ? realAs(tensor.type, stored.real(at))
                                               : integerAs(tensor.type, stored.integer(at));
    }
    return tensor;
  }

  // A rank's share of a change of layout, from only the ranks that it may hear from.
  Tensor move(mlir::Operation* op, const Box& box, int64_t rank) {
    auto collective = llvm::dyn_cast<CollectiveOp>(op);
    const mlir::Value source = op->getOperand(0);
    if (!collective) return assemble(op, source, box, rank, mesh_.allAxes());
    const ReshardStep step = *describeStep(collective.kind(), mesh_, layoutOf(op->getOperand(0)),
                                           layoutOf(op->getResult(0)));
    if (step.kind == ReshardKind::Permute) {
      return assemble(op, source, box, permuteSource(mesh_, step.group, step.targetGroup, rank),
                      {});
    }
    return assemble(op, source, box, rank, step.kind == ReshardKind::Slice ? Axes{} : step.group);
  }

  // Builds `box` of `source` from the ranks that differ from `rank` along `group`.
  Tensor assemble(mlir::Operation* op, mlir::Value source, const Box& box, int64_t rank,
                  const Axes& group) {
    const Layout layout = layoutOf(source);
    const Axes reduced = common(layout.partial, group);
    const int64_t count = elementCount(shapeOf(box));
    std::vector<std::optional<Scalar>> parts(count * mesh_.size(reduced));
    for (int64_t member = 0; member < mesh_.size(group); ++member) {
      const int64_t peer = mesh_.peer(rank, group, member);
      const Box held = boxOf(mesh_, source, peer);
      const Box shared = overlap(box, held);
      for (auto [from, to] : llvm::zip(offsetsOf(shared, held), offsetsOf(shared, box))) {
        std::optional<Scalar>& part = parts[mesh_.index(peer, reduced) * count + to];
        const Scalar value = values_[source][peer].values[from];
        if (part && std::bit_cast<int64_t>(*part) != std::bit_cast<int64_t>(value)) {
          fail(nameOf(op), ": rank ", peer, " holds another value than the ranks it copies");
        }
        part = value;
      }
    }
    if (llvm::any_of(parts, [](const auto& part) { return !part; })) {
      fail(nameOf(op), ": the group of rank ", rank, " lacks part of its slice");
    }
    Tensor out = Tensor::zeros(dtypeOf(source), shapeOf(box));
    for (int64_t at = 0; at < count; ++at) {
      Scalar total = *parts[at];
      for (size_t next = at + count; next < parts.size(); next += count) {
        total = combine(layout.reduction, out.type, total, *parts[next]);
      }
      out.set(at, total);
    }
    return out;
  }

  Mesh mesh_;
  const NamedTensors& given_;
  NamedTensors outputs_;
  int64_t microbatch_ = 0;
  llvm::DenseMap<mlir::Value, Shards> values_;
};

template <class Stored>
void decodeAs(std::string_view bytes, Tensor& tensor) {
  for (int64_t at = 0; at < tensor.size(); ++at) {
    Stored value;
    std::memcpy(&value, bytes.data() + at * sizeof value, sizeof value);
    if constexpr (std::is_integral_v<Stored>) {
      tensor.setInteger(at, static_cast<int64_t>(value));
    } else {
      tensor.setReal(at, static_cast<float>(value));
    }
  }
}

}  // namespace

NamedTensors interpret(mlir::ModuleOp graph, const NamedTensors& given) {
  return Interpreter(graph, given).run(bodyOf(graph));
}

bool ConstantEvaluator::isConstant(mlir::Value value) {
  if (const auto known = isConstant_.find(value); known != isConstant_.end()) return known->second;
  // A walk of its own, since graphs are deeper than the call stack.
  std::vector<mlir::Value> pending{value};
  while (!pending.empty()) {
    mlir::Operation* op = pending.back().getDefiningOp();
    const auto open = llvm::find_if(
        op->getOperands(), [&](mlir::Value operand) { return !isConstant_.lookup(operand); });
    const bool isSettled = open == op->getOperands().end();
    if (!isSettled && !isConstant_.contains(*open)) {
      pending.push_back(*open);
      continue;
    }
    isConstant_[pending.back()] = isSettled && llvm::isa<MadeInPlaceOp, FactorOp>(op);
    pending.pop_back();
  }
  return isConstant_[value];
}

const Tensor* ConstantEvaluator::evaluate(mlir::Value value) {
  if (!isConstant(value)) return nullptr;
  std::vector<mlir::Value> pending{value};
  while (!values_.contains(value)) {
    mlir::Operation* op = pending.back().getDefiningOp();
    std::vector<const Tensor*> operands;
    for (mlir::Value operand : op->getOperands()) {
      if (!values_.contains(operand)) break;
      operands.push_back(values_[operand].get());
    }
    if (operands.size() < op->getNumOperands()) {
      pending.push_back(op->getOperand(operands.size()));
      continue;
    }
    const auto result = llvm::cast<mlir::OpResult>(pending.back());
    values_[result] = std::make_unique<Tensor>(
        llvm::isa<FactorOp>(op) ? evaluateOn({}, 0, result, operands) : wholeConstant(op));
    pending.pop_back();
  }
  return values_[value].get();
}

Tensor decodeTensor(DType fileType, const Shape& shape, std::string_view bytes) {
  if (static_cast<int64_t>(bytes.size()) / byteWidth(fileType) < elementCount(shape)) {
    refuse(bytes.size(), " bytes are too few for ", nameOf(fileType), toString(shape));
  }
  Tensor tensor = Tensor::zeros(computeTypeFor(fileType), shape);
  // A file's bools may be any bytes.
  visitStorageType(fileType == DType::Bool ? DType::U8 : fileType,
                   [&]<class Stored>(Stored) { decodeAs<Stored>(bytes, tensor); });
  return tensor;
}

}  // namespace partita::ir
