#include "passes/plan/facts/trial_reader.h"

#include "ir/dialect/fp8.h"
#include "ir/dialect/types.h"
#include "passes/plan/facts/launch_owners.h"
#include "passes/plan/facts/trial_experts.h"
#include "passes/plan/facts/trial_products.h"

namespace partita::passes {
namespace {

using ir::Factors;
using ir::isFp8Product;
using Kind = backend::Work::Kind;
using Tensors = std::vector<Factors>;

constexpr double kMostBytesForElement = 16;

// A kernel of its own writes the value, and the next reads it.
constexpr Unfusing kThroughMemory{1, 1, 1};

double bytesOf(mlir::Value value) {
  return static_cast<double>(elementCount(ir::shapeOf(value)) * byteWidth(ir::dtypeOf(value)));
}

bool isRows(const OpFacts& op, const Factors& tensor) {
  return op.pairs && op.pairs->areIn(tensor);
}

// As the op stores a tensor with these factors.
int64_t storedElementsOf(const OpFacts& op, const Factors& tensor) {
  if (!isRows(op, tensor)) return op.rule.sizeOf(tensor);
  return op.pairs->routingAt(op.rule.sizes).mostRows() *
         op.rule.sizeOf(ir::without(tensor, op.pairs->all()));
}

Scaled scaled(const OpFacts& op, double amount, Tensors tensors) {
  const bool isRouted = tensors.size() == 1 && isRows(op, tensors.front());
  Scaled some{1, std::move(tensors), isRouted};
  some.perElement = amount / std::max(some.at(op.rule.sizes, rowShareOf(op)), 1.0);
  return some;
}

// The largest of the op's tensors that so many bytes can hold, if need be as FP8 codes.
Tensors tensorWithin(const OpFacts& op, double bytes, bool areCodes = false) {
  const std::optional<ir::Fp8Roles> roles = ir::fp8RolesOf(op.op);
  areCodes |= roles.has_value();
  Factors largest;
  const auto consider = [&](mlir::Value value, const Factors& factors) {
    const int64_t elements = storedElementsOf(op, factors);
    const auto own = static_cast<double>(elements * (areCodes ? 1 : byteWidth(ir::dtypeOf(value))));
    // Work on a weight's codes bears the weight's name.
    const bool isWeight = roles && !op.pairs && value.getDefiningOp<ir::ParameterOp>();
    if (!isWeight && own <= bytes && elements > storedElementsOf(op, largest)) largest = factors;
  };
  consider(op.op->getResult(0), op.rule.result);
  for (auto [value, factors] : llvm::zip(op.op->getOperands(), op.rule.operands))
    consider(value, factors);
  // A norm's own weight says nothing of how its result's codes are split.
  const bool isFarLess = elementsOf(op, largest) * kMostBytesForElement < bytes;
  if ((largest.empty() || isFarLess) && !areCodes &&
      op.op->getParentOfType<mlir::ModuleOp>()->hasAttr(ir::kFp8Attr))
    return tensorWithin(op, bytes, true);
  // A few numbers for each row of the result, as a norm's statistics are.
  const Factors rows = ir::without(op.rule.result, op.normalized);
  const bool isOfRows =
      elementsOf(op, rows) <= bytes && (largest.empty() || (areCodes && isFarLess));
  return {isOfRows ? rows : largest};
}

// A kernel may start from a tensor that is not its op's, and is smaller than any of those, as a
// mask of the chosen experts starts from their indices. That is taken to have the result's first
// factors.
Tensors tensorReadWithin(const OpFacts& op, double bytes) {
  Tensors own = tensorWithin(op, bytes);
  const double elements = elementsOf(op, own.front());
  if (elements * kMostBytesForElement >= bytes) return own;
  Factors first = op.rule.result;
  while (!first.empty() && elementsOf(op, first) > bytes) first.pop_back();
  return elementsOf(op, first) > elements ? Tensors{first} : own;
}

// A larger buffer is one that several dots write side by side, as an adapter's updates are.
bool mayBeCopyOfOperand(const OpFacts& op, int64_t bytes) {
  return !llvm::isa<ir::DotOp>(op.op) || llvm::any_of(op.op->getOperands(), [&](mlir::Value each) {
    return bytes <= elementCount(ir::shapeOf(each)) * byteWidth(DType::F32);
  });
}

class Reader {
 public:
  explicit Reader(const GraphFacts& graph)
      : graph_(graph), names_(graph.ops), ops_(graph.ops.size()) {
    for (auto [op, facts] : llvm::zip(ops_, graph.ops)) op.parts.resize(facts.operands.size());
  }

  std::vector<TrialOp> read(const std::vector<backend::Launch>& launches) {
    const std::vector<LaunchOwner> owners = names_.ownersOf(launches);
    // From each launch on, the last op whose gradient has yet to be launched.
    std::vector<int> pending(launches.size() + 1);
    for (size_t at = launches.size(); at-- > 0;) {
      const bool isGradient = names_.match(launches[at].name).isGradient;
      pending[at] = std::max(pending[at + 1], isGradient ? owners[at].op : 0);
    }
    const std::vector<bool> isJoint = readLaunches(launches, owners);
    std::vector<backend::LaunchResult> evaluated;
    for (auto [launch, owner, last, makesParts] : llvm::zip(launches, owners, pending, isJoint)) {
      if (launch.turns == 0) llvm::append_range(evaluated, launch.results);
      if (owner.op == LaunchOwner::kNoOp) continue;
      for (const backend::LaunchResult& result : launch.results) {
        if (noteExpertScratch(graph_.ops[owner.op], result, passOf(owner))) continue;
        if (makesParts || noteJointGradient(result, last) || noteStored(result, owner.phase, last))
          continue;
        addScratch(result, owner.op, owner.phase);
        // In a pipeline the op is computed again for its reader's gradient, and its own gradient
        // joins that kernel.
        const std::vector<Use>& uses = graph_.values[graph_.ops[owner.op].result].uses;
        if (owner.phase == Phase::Backward && ops_[owner.op].isStoredTwice && !uses.empty()) {
          addScratch(result, uses.back().op, owner.phase);
        }
      }
      // What only an evaluation computes has its buffers all the same.
      for (const backend::LaunchResult& result : std::exchange(evaluated, {})) {
        addScratch(result, owner.op, Phase::Forward);
        addScratch(result, owner.op, Phase::Backward);
      }
    }
    for (const int dot : remadeJointly_) ops_[dot].isStoredAgain = true;
    for (size_t op = 0; op < ops_.size(); ++op) addUnfusing(op);
    return std::move(ops_);
  }

 private:
  TrialPass& passOf(const LaunchOwner& owner) {
    return owner.phase == Phase::Forward ? ops_[owner.op].forward : ops_[owner.op].backward;
  }

  void addScratch(const backend::LaunchResult& result, int op, Phase phase) {
    const OpFacts& facts = graph_.ops[op];
    const auto bytes = static_cast<double>(result.bytes);
    passOf({op, phase}).scratch.push_back(scaled(facts, bytes, tensorWithin(facts, bytes)));
  }

  // Gives the ops their launches. Says of each whether it writes several values or gradients of a
  // training step side by side, which have charges of their own.
  std::vector<bool> readLaunches(const std::vector<backend::Launch>& launches,
                                 const std::vector<LaunchOwner>& owners) {
    std::map<size_t, TrialLaunch> joints;
    for (auto [at, launch, owner] : llvm::enumerate(launches, owners)) {
      if (owner.op == LaunchOwner::kNoOp) continue;
      TrialPass& pass = passOf(owner);
      const TrialLaunch made = launchOf(graph_.ops[owner.op], launch, pass);
      pass.launches.push_back(made);
      if (made.product && made.product->width != 1) joints[at] = made;
    }
    std::vector<bool> isJoint(launches.size());
    for (const auto& [at, joint] : joints) {
      const auto [leader, phase] = owners[at];
      const std::vector<int> dots = shareJointProduct(graph_, leader, phase, joint, ops_);
      isJoint[at] = graph_.ops[leader].gradient.exists() && !joint.product->widensSum;
      if (names_.match(launches[at].name).isGradient) {
        gradientsBeside_.try_emplace(leader, dots);
      } else if (phase == Phase::Backward) {
        llvm::append_range(remadeJointly_, dots);
      }
    }
    return isJoint;
  }

  TrialLaunch launchOf(const OpFacts& op, const backend::Launch& launch, const TrialPass& before) {
    if (auto call = expertLaunchOf(op, launch, names_.match(launch.name).isGradient)) return *call;
    const backend::Work& work = launch.work;
    const ir::FactorRule& rule = op.rule;
    TrialLaunch made{work.kind, work.isHalf};
    Tensors read = tensorReadWithin(op, work.readBytes),
            written = tensorWithin(op, work.writtenBytes);
    if (work.kind == Kind::Product) {
      made.product = productShapeOf(graph_, op, work, names_.match(launch.name).isGradient, before);
    }
    if (made.product) {
      const auto& [lhs, rhs, result, width, widensSum] = *made.product;
      const double results = widensSum ? 1 : width;
      // What it reads beside its operands is as large as its result, or small.
      const double each = work.isFp8 ? 1 : work.isHalf ? 2 : 4;
      const double operands =
          width / results * elementsOf(op, lhs) * each +
          width * elementsOf(op, rhs) * (work.widensB ? op.kernel.narrowBytes : each);
      made.read = scaled(op, std::max(work.readBytes - operands, 0.0) / results, {result});
      made.written = scaled(op, work.writtenBytes / results, {result});
      return made;
    }
    if (work.kind == Kind::Product) {
      made.rows = scaled(op, static_cast<double>(work.batch) * static_cast<double>(work.m),
                         {ir::firstFactors(rule.sizes.size())});
      made.columns = work.n;
      made.depth = work.k;
    } else if (work.kind == Kind::Attention || work.kind == Kind::PagedAttention) {
      read = rule.operands;
    } else if (work.kind == Kind::AttentionGradient) {
      read = written = rule.operands;
      read.insert(read.end(), 2, rule.result);
    } else if (op.kernel.kind == ir::KernelKind::Lookup && !names_.match(launch.name).isGradient) {
      read = written;  // And not the whole table.
    } else if (work.kind == Kind::Scatter && addsUpInPlace(graph_, op, 0)) {
      // Clearing the table has a charge of its own.
      made.read = made.written = scaled(op, work.readBytes, {rule.result});
      return made;
    }
    made.read = scaled(op, work.readBytes, read);
    made.written = scaled(op, work.writtenBytes, written);
    // Heads that share a cache read it once, but each does its own arithmetic.
    const bool followsReads = work.readBytes > work.writtenBytes;
    made.instructions = scaled(op, work.instructions,
                               work.kind == Kind::PagedAttention ? Tensors{rule.result}
                               : followsReads                    ? read
                                                                 : written);
    return made;
  }

  // Whether the buffer holds the gradients of several dots' results, side by side.
  bool noteJointGradient(const backend::LaunchResult& result, int pendingOp) {
    const auto [leader, isGradient] = names_.match(result.name);
    const auto dots = gradientsBeside_.find(leader);
    if (!isGradient || dots == gradientsBeside_.end()) return false;
    double bytes = 0;
    for (const int dot : dots->second) bytes += bytesOf(graph_.ops[dot].op->getResult(0));
    if (isFp8Product(graph_.ops[leader].op)) bytes /= 2;
    if (bytes != static_cast<double>(result.bytes)) return false;
    for (const int dot : dots->second) {
      // A lone part is the gradient. Several stand for their sum.
      for (const ValueFacts* value = &graph_.values[graph_.ops[dot].result];
           value->uses.size() == 1;) {
        const auto [index, operand] = value->uses.front();
        const OpFacts& reader = graph_.ops[index];
        if (!reader.gradient.passesOn(operand)) {
          ops_[index].parts[operand] = storedPart(result, index, pendingOp);
          break;
        }
        value = &graph_.values[reader.result];
      }
    }
    return true;
  }

  static TrialPart storedPart(const backend::LaunchResult& result, int op, int pendingOp) {
    return {.isStored = true, .overwrites = result.overwrites, .lead = std::max(pendingOp - op, 0)};
  }

  // Whether the buffer is an op's result, or what it gives a gradient.
  bool noteStored(const backend::LaunchResult& result, Phase phase, int pendingOp) {
    const auto [index, isGradient] = names_.match(result.name);
    // Of a parameter or of the update, which have charges of their own.
    if (index == LaunchOwner::kNoOp) return !result.name.empty();
    const OpFacts& facts = graph_.ops[index];
    TrialOp& op = ops_[index];
    const auto holds = [&](mlir::Value value, int known) {
      const int64_t elements = known == kMadeInPlace
                                   ? elementCount(ir::shapeOf(value))
                                   : graph_.values[known].storedElementsAt(ir::shapeOf(value));
      const bool mayBeCodes = isGradient ? isFp8Product(value.getDefiningOp())
                                         : llvm::all_of(value.getUsers(), isFp8Product);
      return result.bytes == elements * byteWidth(ir::dtypeOf(value)) ||
             (mayBeCodes && result.bytes == elements) ||
             (isGradient && (result.bytes == elements * byteWidth(DType::F32) ||
                             result.bytes == elements * byteWidth(DType::F16)));
    };
    if (!isGradient) {
      bool& isStored = phase == Phase::Forward ? op.isStored : op.isStoredAgain;
      if (!holds(facts.op->getResult(0), facts.result)) {
        if (phase == Phase::Forward && facts.kernel.isLibraryCall() && facts.gradient.exists() &&
            !facts.pairs && mayBeCopyOfOperand(facts, result.bytes))
          op.copiedBytes +=
              static_cast<double>(result.bytes) / elementsOf(facts, facts.rule.result);
        return false;
      }
      if (!std::exchange(isStored, true)) return true;
      const bool areCodes = llvm::any_of(facts.op->getUsers(), isFp8Product) &&
                            result.bytes == elementCount(ir::shapeOf(facts.op->getResult(0)));
      op.isStoredTwice |= phase == Phase::Forward && !areCodes;
      return false;
    }
    for (auto [position, part] : llvm::enumerate(op.parts)) {
      if (part.isStored || !facts.gradient.gives(position) ||
          !holds(facts.op->getOperand(position), facts.operands[position]))
        continue;
      part = storedPart(result, index, pendingOp);
      return true;
    }
    // The sum of its readers' parts, which stand for it.
    return holds(facts.op->getResult(0), facts.result);
  }

  static const TrialLaunch* productOf(const TrialOp& op) {
    const auto found = llvm::find_if(op.forward.launches, std::mem_fn(&TrialLaunch::product));
    return found == op.forward.launches.end() ? nullptr : &*found;
  }

  void addUnfusing(size_t index) {
    const OpFacts& facts = graph_.ops[index];
    TrialOp& op = ops_[index];
    for (auto [position, part] : llvm::enumerate(op.parts)) {
      // A library writes all that it makes, though perhaps under the name of its epilogue.
      part.isStored |= facts.kernel.isLibraryCall();
      if (!part.isStored && facts.gradient.gives(position) && !facts.gradient.passesOn(position))
        part.unfusing = kThroughMemory;
    }
    if (op.isStored) return;
    const TrialLaunch* product = productOf(op);
    op.unfusing = product == nullptr ? kThroughMemory : lostEpilogueOf(facts, *product);
  }

  // The ops of a product's epilogue then join the next kernel, if there is one.
  Unfusing lostEpilogueOf(const OpFacts& dot, const TrialLaunch& product) const {
    const ValueFacts* last = &graph_.values[dot.result];
    while (!ops_[last->producer].isStored && last->uses.size() == 1)
      last = &graph_.values[graph_.ops[last->uses.front().op].result];
    const bool hasNextKernel = llvm::any_of(
        last->uses, [&](const Use& use) { return !graph_.ops[use.op].kernel.isLibraryCall(); });
    const bool hasResidual = product.read.perElement >= product.written.perElement;
    const int before = hasResidual ? -1 : 0;
    if (!hasNextKernel)
      return {.launches = 1, .passesBefore = before, .passesAfter = hasResidual ? 3 : 2};
    return {.passesBefore = before, .passesAfter = hasResidual ? 2 : 0};
  }

  const GraphFacts& graph_;
  OpNames names_;
  std::vector<TrialOp> ops_;
  std::map<int, std::vector<int>> gradientsBeside_;  // The dots, by the one whose name they bear.
  std::vector<int> remadeJointly_;                   // Dots that one product computes again.
};

}  // namespace

std::vector<TrialOp> readTrial(const GraphFacts& graph,
                               const std::vector<backend::Launch>& launches) {
  return Reader(graph).read(launches);
}

}  // namespace partita::passes
