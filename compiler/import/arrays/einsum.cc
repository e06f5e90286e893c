#include "compiler/import/arrays/einsum.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"
#include "ir/dialect/types.h"

namespace partita::arrays {
namespace {

using ir::Factors;
using ir::Term;

// A letter's label is its character code. Those of an ellipsis count back from the last of them.
constexpr int kLastEllipsisLabel = 'A' - 1;
constexpr int kFirstSpareLabel = 'z' + 1;

class Einsum {
 public:
  Einsum(std::string equation, const std::vector<Array>& operands)
      : builder_(*operands.front().builder), equation_(std::move(equation)) {
    std::erase(equation_, ' ');
    const auto [left, right] = llvm::StringRef(equation_).split("->");
    for (llvm::StringRef letters : llvm::split(left, ',')) {
      if (terms_.size() == operands.size()) misfit("it has too few operands");
      addOperand(letters, operands[terms_.size()]);
    }
    if (terms_.size() < operands.size()) misfit("it has too many operands");
    result_ = left.size() == equation_.size() ? implicitResult() : labelsOf(right, ellipsisRank_);
    for (int label : result_) {
      if (!sizes_.contains(label) || llvm::count(result_, label) > 1) {
        misfit("a letter of the result comes twice, or is in no operand");
      }
    }
  }

  Shape shape() const {
    Shape shape;
    for (int label : result_) shape.push_back(sizes_.at(label));
    return shape;
  }

  mlir::Value build(const Dims& path) {
    for (Term& term : terms_) term = diagonal(broadcasting(term));
    for (size_t index = 0; index < terms_.size(); ++index) {
      Factors summed = ir::without(terms_[index].factors, labelsBeside(index));
      std::erase_if(summed, [&](int label) { return label >= kFirstSpareLabel; });
      if (!summed.empty()) terms_[index] = builder_.reduce(Combiner::Sum, terms_[index], summed);
    }
    if (terms_.size() == 1) return builder_.arrange(terms_.front(), result_).value;
    if (!path.empty() && path.size() != 2 * (terms_.size() - 1)) misfit("its path is incomplete");
    for (size_t step = 0; step < path.size(); step += 2) {
      terms_.push_back(takeProduct(path[step], path[step + 1]));
    }
    while (terms_.size() > 1) {
      const Term product = takeProduct(0, 1);
      terms_.insert(terms_.begin(), product);
    }
    return terms_.front().value;
  }

 private:
  [[noreturn]] void misfit(const std::string& why) const {
    refuse("the equation \"", printable(equation_), "\" does not fit: ", why);
  }

  // Removes two terms, and sums their product over the labels that nothing else has.
  Term takeProduct(size_t one, size_t other) {
    if (one > other) std::swap(one, other);
    if (one == other || other >= terms_.size()) misfit("its path names no pair of operands");
    const std::vector<Term> pair{terms_[one], terms_[other]};
    terms_.erase(terms_.begin() + other);
    const Factors kept =
        ir::common(labelsBeside(one), ir::joined(pair[0].factors, pair[1].factors));
    terms_.erase(terms_.begin() + one);
    checkedShape(Shape(kept.size(), 1));
    return builder_.create<ir::DotOp>(pair, {.type = ir::dtypeOf(pair[0].value), .result = kept});
  }

  Factors labelsOf(llvm::StringRef letters, int64_t ellipsisRank) const {
    Factors labels;
    for (bool hasEllipsis = false; !letters.empty();) {
      if (!hasEllipsis && letters.consume_front("...")) {
        hasEllipsis = true;
        llvm::append_range(labels,
                           ir::firstFactors(ellipsisRank, kLastEllipsisLabel + 1 - ellipsisRank));
      } else if (llvm::isAlpha(letters.front())) {
        labels.push_back(letters.front());
        letters = letters.drop_front();
      } else {
        misfit("a term is letters, and at most one ellipsis");
      }
    }
    return labels;
  }

  void addOperand(llvm::StringRef letters, const Array& operand) {
    const int64_t spare = std::max<int64_t>(operand.rank() - std::ssize(labelsOf(letters, 0)), 0);
    const Factors labels = labelsOf(letters, spare);
    if (labels.size() != operand.shape.size()) {
      misfit(concat("\"", letters.str(), "\" has the shape ", toString(operand.shape)));
    }
    ellipsisRank_ = std::max(ellipsisRank_, spare);
    for (auto [label, size] : llvm::zip(labels, operand.shape)) {
      int64_t& known = sizes_.try_emplace(label, size).first->second;
      if (known != size && known != 1 && size != 1) {
        misfit(concat("one dimension is both ", known, " and ", size));
      }
      if (known == 1) known = size;
      ++counts_[label];
    }
    terms_.push_back({operand.value, labels});
  }

  Factors implicitResult() const {
    Factors labels;
    for (auto [label, count] : counts_) {
      if (label <= kLastEllipsisLabel || count == 1) labels.push_back(label);
    }
    return labels;
  }

  // Gives each dimension of size 1 that broadcasts a label of its own.
  Term broadcasting(Term term) {
    for (auto [label, size] : llvm::zip(term.factors, ir::shapeOf(term.value))) {
      if (size != sizes_.at(label)) label = nextSpare_++;
    }
    return term;
  }

  // Leaves each label once, by looking its second dimension up at the first one's position.
  Term diagonal(Term term) {
    for (size_t dim = term.factors.size(); dim-- > 0;) {
      const int label = term.factors[dim];
      if (llvm::count(term.factors, label) == 1) continue;
      term.factors[dim] = nextSpare_++;
      term = builder_.create<ir::GatherOp>(
          {term, {builder_.iota(sizes_.at(label)), {label}}},
          {.type = ir::dtypeOf(term.value), .result = ir::without(term.factors, {nextSpare_ - 1})});
    }
    return term;
  }

  // The result's labels, and then the other terms'.
  Factors labelsBeside(size_t index) const {
    Factors labels = result_;
    for (size_t other = 0; other < terms_.size(); ++other) {
      if (other != index) labels = ir::joined(labels, terms_[other].factors);
    }
    return labels;
  }

  ir::Builder& builder_;
  std::string equation_;
  std::vector<Term> terms_;
  Factors result_;
  std::map<int, int64_t> sizes_;
  std::map<int, int> counts_;
  int64_t ellipsisRank_ = 0;
  int nextSpare_ = kFirstSpareLabel;
};

}  // namespace

Array einsum(std::string equation, const std::vector<Array>& operands, const Dims& path) {
  if (operands.empty()) refuse("there is nothing to multiply");
  Einsum sum(std::move(equation), operands);
  const Array& first = operands.front();
  if (llvm::any_of(operands, std::mem_fn(&Array::isEmpty))) {
    return broadcast(first.scalar(0), sum.shape());
  }
  return first.with(sum.build(path));
}

}  // namespace partita::arrays
