// A cut c of a dimension of size n makes it [n / c, c]. A dimension's cuts must divide each other.

#include "passes/normalize/dimension_cuts.h"

#include <deque>
#include <numeric>
#include <set>

#include "passes/normalize/form.h"

namespace partita::passes::normalize {
namespace {

// Unequal parts that need more pieces than this line up by chance.
constexpr int64_t kMostPieces = 8;

// The classes that an op counts through as one dimension, outermost first.
using Side = std::vector<int>;

// A reshape, slice or concat. A cut of one side that divides `grain` fits its other sides too.
struct Link {
  std::vector<Side> sides;
  int64_t grain = 0;
};

class Cuts {
 public:
  explicit Cuts(const ir::DimensionClasses& classes)
      : classes_(classes), cuts_(classes.count()), uses_(classes.count()) {}

  // Shares the sides' cuts among them, now and from now on. Unless `isForced`, a cut that would
  // leave a reshape behind is not made.
  void connect(const Link& link, bool isForced) {
    std::set<int64_t> present;
    for (const Side& side : link.sides) {
      int64_t stride = 1;
      for (int dimension : llvm::reverse(side)) {
        uses_[dimension].push_back({&link, stride});
        present.insert(stride);
        for (int64_t cut : cuts_[dimension]) present.insert(stride * cut);
        stride *= classes_.sizeOf(dimension);
      }
    }
    for (int64_t cut : present) spread(link, cut, isForced);
  }

  void spread(const Link& link, int64_t cut, bool isForced) {
    made_.clear();
    bool fits = place(link, cut);
    for (size_t next = 0; next < made_.size() && (fits || isForced); ++next) {
      const auto [dimension, within] = made_[next];
      for (const Use& use : uses_[dimension]) fits &= place(*use.link, use.stride * within);
    }
    if (fits || isForced) return;
    for (auto [dimension, within] : made_) cuts_[dimension].erase(within);
  }

  Shape factorsOf(int dimension) const {
    Shape factors;
    int64_t above = classes_.sizeOf(dimension);
    for (int64_t cut : llvm::reverse(cuts_[dimension])) {
      factors.push_back(above / cut);
      above = cut;
    }
    if (above > 1) factors.push_back(above);
    return factors;
  }

 private:
  struct Use {
    const Link* link;
    int64_t stride;
  };

  bool place(const Link& link, int64_t cut) {
    if (link.grain % cut != 0) return true;
    bool fits = true;
    for (const Side& side : link.sides) fits &= place(side, cut);
    return fits;
  }

  bool place(const Side& side, int64_t cut) {
    for (int dimension : llvm::reverse(side)) {
      if (cut == 1) return true;
      const int64_t size = classes_.sizeOf(dimension);
      if (cut % size == 0) {
        cut /= size;
        continue;
      }
      const auto nests = [&](int64_t other) { return other % cut == 0 || cut % other == 0; };
      if (size % cut != 0 || !llvm::all_of(cuts_[dimension], nests)) return false;
      if (cuts_[dimension].insert(cut).second) made_.emplace_back(dimension, cut);
      return true;
    }
    return true;
  }

  const ir::DimensionClasses& classes_;
  std::vector<std::set<int64_t>> cuts_;
  std::vector<std::vector<Use>> uses_;
  std::vector<std::pair<int, int64_t>> made_;  // By the `spread` under way.
};

// The size of the pieces that all the parts are made of, or 1 if that is not worth a cut.
int64_t pieceOf(const Shape& parts) {
  const int64_t piece = std::reduce(parts.begin(), parts.end(), int64_t{0},
                                    [](int64_t a, int64_t b) { return std::gcd(a, b); });
  const int64_t pieces = std::reduce(parts.begin(), parts.end()) / piece;
  return llvm::all_equal(parts) || pieces <= kMostPieces ? piece : 1;
}

bool isPadding(Value value) {
  while (functionOf(value) == Function::Copy) value = value.getDefiningOp()->getOperand(0);
  return ir::splatOf(value).has_value();
}

// The slices that read one value along one dimension.
struct Split {
  const Link* link = nullptr;
  int64_t size = 0;
  std::set<std::pair<int64_t, int64_t>> runs;  // Start and count.

  // Only slices that share out the whole dimension tell of its structure.
  int64_t piece() const {
    Shape parts;
    int64_t end = 0;
    for (auto [start, count] : runs) {
      if (start != end) return 1;
      parts.push_back(count);
      end += count;
    }
    return end == size ? pieceOf(parts) : 1;
  }
};

}  // namespace

std::vector<Shape> chooseFactors(mlir::ModuleOp graph, const ir::DimensionClasses& classes) {
  std::deque<Link> reshapes;
  std::deque<Link> others;
  std::vector<std::pair<const Link*, int64_t>> wishes;
  std::vector<Split> splits;
  std::map<std::pair<const void*, Side>, size_t> splitOf;

  for (Operation& op : ir::bodyOf(graph)) {
    if (!isRearranging(&op)) continue;
    const ir::FactorRule rule = ir::plainRule(&op);
    const std::vector<int> ofFactors = classes.ofFactors(&op);
    const int64_t count = rule.sizeOf(rule.onlyInResult());
    Link link{{ir::pick(ofFactors, rule.onlyInResult())}, count};
    Shape parts;
    for (size_t operand = 0; operand < rule.operands.size(); ++operand) {
      link.sides.push_back(ir::pick(ofFactors, rule.onlyInOperand(operand)));
      parts.push_back(rule.sizeOf(rule.onlyInOperand(operand)));
      link.grain = std::gcd(link.grain, parts.back());
    }
    auto slice = llvm::dyn_cast<ir::SliceOp>(op);
    if (slice && slice.getStep() != 1) continue;
    if (parts.front() == count) {
      reshapes.push_back(std::move(link));
    } else if (slice) {
      const auto start = static_cast<int64_t>(slice.getStart());
      link.grain = std::gcd(link.grain, start);
      const auto [found, isNew] = splitOf.try_emplace(
          {op.getOperand(0).getAsOpaquePointer(), link.sides[1]}, splits.size());
      others.push_back(std::move(link));
      if (isNew) splits.push_back({&others.back(), parts.front()});
      splits[found->second].runs.emplace(start, count);
    } else {
      others.push_back(std::move(link));
      if (llvm::none_of(op.getOperands(), isPadding)) {
        wishes.emplace_back(&others.back(), pieceOf(parts));
      }
    }
  }
  for (const Split& split : splits) wishes.emplace_back(split.link, split.piece());

  // Reshapes choose first: one that stays costs a copy, while a slice works either way.
  Cuts cuts(classes);
  for (const Link& link : reshapes) cuts.connect(link, true);
  for (const Link& link : others) cuts.connect(link, false);
  for (auto [link, piece] : wishes) cuts.spread(*link, piece, false);

  std::vector<Shape> factors(classes.count());
  for (auto [dimension, sizes] : llvm::enumerate(factors)) sizes = cuts.factorsOf(dimension);
  return factors;
}

}  // namespace partita::passes::normalize
