#include "passes/plan/constraints/slice_counts.h"

#include <iomanip>
#include <map>
#include <numeric>

#include "base/support/error.h"
#include "passes/plan/constraints/context_attention.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

using ir::Factors;

// The counts of these factors must multiply to `count`.
struct Demand {
  Factors factors;
  int64_t count = 1;
};

// Tries every way to meet the demands, outer factors first.
class Spreader {
 public:
  Spreader(const GraphFacts& graph, const std::vector<int>& classes, std::vector<Demand> demands)
      : classes_(ir::pick(graph.classes, classes)),
        demands_(std::move(demands)),
        counts_(classes.size(), 1) {
    for (const Demand& demand : demands_) order_ = ir::joined(std::move(order_), demand.factors);
    visit(0);
  }

  const std::optional<Shape>& best() const { return best_; }

 private:
  // In order: no empty slices, nothing that a slice op cuts, the smallest largest slice, and
  // nothing that another op needs whole.
  using Drawbacks = std::tuple<int, int, double, int>;

  Drawbacks drawbacks() const {
    Drawbacks found{0, 0, 1, 0};
    auto& [overcut, cut, largest, whole] = found;
    for (auto [facts, count] : llvm::zip(classes_, counts_)) {
      overcut += count > facts.size ? 1 : 0;
      cut += count > 1 && facts.isCut ? 1 : 0;
      largest *= static_cast<double>(ceilDiv(facts.size, count));
      whole += count > 1 && facts.isEverWhole ? 1 : 0;
    }
    return found;
  }

  void visit(size_t at) {
    if (at == order_.size()) {
      if (best_ && drawbacks() >= bestDrawbacks_) return;
      best_ = counts_;
      bestDrawbacks_ = drawbacks();
      return;
    }
    const int factor = order_[at];
    const Factors later(order_.begin() + at + 1, order_.end());
    int64_t most = 0;
    int64_t least = 1;
    for (const Demand& demand : demands_) {
      if (!ir::has(demand.factors, factor)) continue;
      const int64_t left = demand.count / elementCount(ir::pick(counts_, demand.factors));
      most = std::gcd(most, left);
      if (ir::common(demand.factors, later).empty()) least = std::max(least, left);
    }
    const Shape divisors = divisorsOf(most);
    for (int64_t count : llvm::reverse(divisors)) {
      if (count < least) break;
      counts_[factor] = count;
      visit(at + 1);
    }
    counts_[factor] = 1;
  }

  std::vector<ClassFacts> classes_;
  std::vector<Demand> demands_;
  Factors order_;
  Shape counts_;
  std::optional<Shape> best_;
  Drawbacks bestDrawbacks_;
};

Factors splittable(const OpFacts& op, const Factors& factors) {
  return ir::without(factors, op.rule.ofKind(ir::FactorKind::Whole));
}

// Whether a ring would split this dimension of the operand.
bool isPassed(const OpFacts& op, size_t operand, const Factors& dim) {
  const std::optional<ir::RingRule>& ring = op.rule.ring;
  return ring && operand < ring->carriers && ir::has(dim, ring->passed);
}

// The counts of the ring that has these tuples, if one does.
std::optional<Shape> fitRing(const GraphFacts& graph, const OpFacts& op, const Tuples& tuples,
                             int64_t devices) {
  Tuples gathering = tuples;
  for (auto [operand, dims] : llvm::enumerate(op.declared)) {
    for (auto [dim, count] : llvm::zip(dims, gathering[operand])) {
      if (isPassed(op, operand, dim) && splittable(op, dim).empty()) count = 1;
    }
  }
  if (gathering == tuples) return std::nullopt;
  const FittedCounts fitted = fitCounts(graph, op, gathering, devices);
  if (!fitted.fault.empty()) return std::nullopt;
  const Shape counts = ringCountsOf(graph, op, fitted.counts);
  return tuplesOf(op, counts) == tuples ? std::optional(counts) : std::nullopt;
}

// A convolution's first tuple may be for its windows, with two counts for each dimension of space.
// One whose kernel is a single element is a dot.
Tuples withoutWindows(const OpFacts& op, Tuples tuples) {
  if (tuples.size() != 2 || op.declared.size() != 2) return tuples;
  const size_t rank = op.declared[0].size(), axes = tuples[0].size() - rank;
  if (tuples[0].size() <= rank || axes + 2 > rank || op.declared[1].size() != rank) return tuples;
  const bool isPointwise =
      llvm::isa<ir::DotOp>(op.op) && llvm::all_of(llvm::ArrayRef(op.declared[1]).take_back(axes),
                                                  [](const Factors& dim) { return dim.empty(); });
  if (!isPointwise && !llvm::isa<ir::ConvolutionOp>(op.op)) return tuples;
  Shape& counts = tuples[0];
  for (size_t dim = rank - axes; dim < rank; ++dim) {
    if (counts[dim + 1] != 1) break;  // No kernel can be cut, so such a tuple fits no form.
    counts.erase(counts.begin() + static_cast<int64_t>(dim) + 1);
  }
  return tuples;
}

std::string ordinal(size_t index) {
  constexpr const char* kWords[] = {"first", "second", "third", "fourth", "fifth", "sixth"};
  return index < std::size(kWords) ? kWords[index] : concat(index + 1, "th");
}

std::string findFormFault(const OpFacts& op) {
  std::string shapes;
  for (const std::vector<Factors>& operand : op.declared) {
    Shape shape;
    for (const Factors& dim : operand) shape.push_back(op.rule.sizeOf(dim));
    shapes += (shapes.empty() ? "" : " and ") + toString(shape);
  }
  return concat("the op reads ", shapes,
                ", and needs one tuple an operand with one count a dimension");
}

std::string findDimensionFault(const OpFacts& op, const Tuples& tuples) {
  std::map<Factors, std::pair<size_t, int64_t>> seen;
  for (auto [operand, dims] : llvm::enumerate(op.declared)) {
    for (auto [position, dim] : llvm::enumerate(dims)) {
      const int64_t count = tuples[operand][position];
      if (count > 1 && splittable(op, dim).empty()) {
        return concat("the ", ordinal(position), " dimension of the ", ordinal(operand),
                      " operand cannot be cut ", count, " ways: ",
                      op.rule.sizeOf(dim) == 1 ? "its size is 1" : op.kind + " needs it whole",
                      isPassed(op, operand, dim) ? ", or for a ring, cut in the keys and the "
                                                   "values just as the queries' positions are"
                                                 : "");
      }
      const auto [other, otherCount] = seen.try_emplace(dim, operand, count).first->second;
      if (otherCount != count) {
        return concat("the shared dimension is cut ", otherCount,
                      otherCount == 1 ? " way" : " ways", " in the ", ordinal(other),
                      " operand and ", count, " in the ", ordinal(operand));
      }
    }
  }
  return "";
}

// Counts multiply as doubles, since a user's may be of any size.
std::string findDeviceFault(const Shape& counts, int64_t devices) {
  const double needed = std::accumulate(counts.begin(), counts.end(), 1.0, std::multiplies());
  const std::string slices =
      concat("it makes ", std::fixed, std::setprecision(0), needed, " slices");
  if (needed > static_cast<double>(devices)) {
    return concat(slices, ", and --devices is only ", devices);
  }
  return devices % elementCount(counts) == 0
             ? ""
             : concat(slices, ", which does not divide the ", devices, " devices");
}

// Keeps as much of the tuples as can be, starting with operand `lead`.
Tuples nearestTuples(const GraphFacts& graph, const OpFacts& op, const Tuples& tuples,
                     int64_t devices, size_t lead) {
  Shape counts(op.rule.sizes.size(), 1);
  Factors settled;
  for (size_t turn = 0; turn < op.declared.size(); ++turn) {
    const size_t operand = (lead + turn) % op.declared.size();
    if (operand >= tuples.size()) continue;
    for (auto [dim, asked] : llvm::zip(op.declared[operand], tuples[operand])) {
      const Factors open = ir::without(splittable(op, dim), settled);
      if (open.empty()) continue;
      const int64_t wanted = std::max<int64_t>(asked / elementCount(ir::pick(counts, dim)), 1);
      const Shape possible = divisorsOf(devices / elementCount(counts));
      const int64_t count = *std::prev(std::ranges::upper_bound(possible, wanted));
      const Shape spread = spreadCount(graph, ir::pick(op.classes, open), count);
      for (auto [factor, share] : llvm::zip(open, spread)) counts[factor] = share;
      settled = ir::joined(std::move(settled), open);
    }
  }
  return tuplesOf(op, counts);
}

}  // namespace

Shape ringCountsOf(const GraphFacts& graph, const OpFacts& op, Shape counts) {
  // Any axis stands for those that will make a count.
  ir::Strategy strategy;
  for (int64_t count : counts) strategy.emplace_back(count > 1 ? 1 : 0);
  if (ringFor(graph, op, strategy)) counts[op.rule.ring->passed] = counts[op.rule.ring->staying];
  return counts;
}

Tuples tuplesOf(const OpFacts& op, const Shape& counts) {
  Tuples tuples;
  const std::optional<ir::RingRule>& ring = op.rule.ring;
  for (auto [index, operand] : llvm::enumerate(op.declared)) {
    Shape& tuple = tuples.emplace_back();
    const Factors whole = ring && index >= ring->carriers ? Factors{ring->passed} : Factors();
    for (const Factors& dim : operand)
      tuple.push_back(elementCount(ir::pick(counts, ir::without(dim, whole))));
  }
  return tuples;
}

bool hasFormOf(const OpFacts& op, const Tuples& tuples) {
  return std::ranges::equal(op.declared, withoutWindows(op, tuples), {}, std::ranges::size,
                            std::ranges::size);
}

FittedCounts fitCounts(const GraphFacts& graph, const OpFacts& op, const Tuples& given,
                       int64_t devices) {
  const Tuples tuples = withoutWindows(op, given);
  if (!hasFormOf(op, tuples)) return {.fault = findFormFault(op)};
  if (std::optional<Shape> ring = fitRing(graph, op, tuples, devices)) return {*std::move(ring)};
  if (std::string fault = findDimensionFault(op, tuples); !fault.empty()) return {.fault = fault};

  std::vector<Demand> demands;
  Factors covered;
  Shape apart;  // The counts of dimensions that have no factor in common.
  for (auto [operand, tuple] : llvm::zip(op.declared, tuples)) {
    for (auto [dim, count] : llvm::zip(operand, tuple)) {
      demands.push_back({splittable(op, dim), count});
      if (ir::common(dim, covered).empty()) apart.push_back(count);
      covered = ir::joined(std::move(covered), dim);
    }
  }
  if (std::string fault = findDeviceFault(apart, devices); !fault.empty())
    return {.fault = fault, .lacksDevices = true};
  const std::optional<Shape> counts = Spreader(graph, op.classes, std::move(demands)).best();
  if (!counts) return {.fault = "it cuts dimensions that overlap in ways that do not agree"};
  const std::string fault = findDeviceFault(*counts, devices);
  return {*counts, fault, !fault.empty()};
}

std::string suggestTuples(const GraphFacts& graph, const OpFacts& op, const Tuples& tuples,
                          int64_t devices) {
  const Tuples first = nearestTuples(graph, op, withoutWindows(op, tuples), devices, 0);
  const Tuples second = nearestTuples(graph, op, withoutWindows(op, tuples), devices, 1);
  return toString(first) + (second == first ? "" : " or " + toString(second));
}

Shape spreadCount(const GraphFacts& graph, const std::vector<int>& classes, int64_t count) {
  return *Spreader(graph, classes, {{ir::firstFactors(classes.size()), count}}).best();
}

}  // namespace partita::passes
