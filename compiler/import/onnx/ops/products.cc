// MatMul, Gemm and Einsum.

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/types.h"

namespace partita::onnx_import {
namespace {

using ir::Factors;
using ir::Term;

Array matMul(Call& call) {
  const Array a = call.operand(0);
  return a.with(call.builder().matmul(a.held(), call.operand(1).held()));
}

Array gemm(Call& call) {
  const Array a = call.operand(0);
  const Array b = call.operand(1);
  const bool flipsA = call.flag("transA");
  const bool flipsB = call.flag("transB");
  // Since opset 29 A may have any rank. The factors are its rows, the summed one, and the columns.
  const int summed = a.rank() - 1;
  if (summed < 0 || b.rank() != 2 ||
      a.shape[flipsA && summed > 0 ? summed - 1 : summed] != b.shape[flipsB ? 1 : 0]) {
    refuse("cannot multiply the shapes ", toString(a.shape), flipsA ? " transposed" : "", " and ",
           toString(b.shape), flipsB ? " transposed" : "");
  }
  ir::FactorMap map{{ir::firstFactors(summed + 1), {summed, summed + 1}},
                    ir::joined(ir::firstFactors(summed), {summed + 1})};
  if (flipsA && summed > 0) std::swap(map.operands[0][summed - 1], map.operands[0][summed]);
  if (flipsB) std::swap(map.operands[1][0], map.operands[1][1]);
  const Array plain = call.main(a.with(call.builder().dot(map.toString(), a.held(), b.held())));
  Array product = times(plain, call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has(2)) return product;
  const Array bias = call.operand(2);
  if (broadcastShapes(bias.shape, product.shape) != product.shape) {
    refuse("cannot broadcast ", toString(bias.shape), " to ", toString(product.shape));
  }
  return beta == 0 ? product : product + times(bias, beta);
}

// A letter's label is its character code. Those of an ellipsis count back from the last of them.
constexpr int kLastEllipsisLabel = 'A' - 1;
constexpr int kFirstSpareLabel = 'z' + 1;

class Einsum {
 public:
  explicit Einsum(Call& call)
      : builder_(call.builder()), equation_(call.required<std::string>("equation")) {
    std::erase(equation_, ' ');
    const std::vector<Array> operands = call.operands();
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

  mlir::Value build() {
    for (Term& term : terms_) term = diagonal(broadcasting(term));
    for (size_t index = 0; index < terms_.size(); ++index) {
      Factors summed = ir::without(terms_[index].factors, labelsBeside(index));
      std::erase_if(summed, [&](int label) { return label >= kFirstSpareLabel; });
      if (!summed.empty()) terms_[index] = builder_.reduce(Combiner::Sum, terms_[index], summed);
    }
    if (terms_.size() == 1) return builder_.arrange(terms_.front(), result_).value;
    while (terms_.size() > 1) {
      const std::vector<Term> pair{terms_[0], terms_[1]};
      terms_.erase(terms_.begin());
      const Factors kept =
          ir::common(labelsBeside(0), ir::joined(pair[0].factors, pair[1].factors));
      checkedShape(Shape(kept.size(), 1));
      terms_.front() =
          builder_.create<ir::DotOp>(pair, {.type = ir::dtypeOf(pair[0].value), .result = kept});
    }
    return terms_.front().value;
  }

 private:
  [[noreturn]] void misfit(const std::string& why) const {
    refuse("the equation \"", printable(equation_), "\" does not fit: ", why);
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
      known = std::max(known, size);
      ++counts_[label];
    }
    terms_.push_back({operand.held(), labels});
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

Array einsum(Call& call) { return call.operand(0).with(Einsum(call).build()); }

}  // namespace

Translations productOps() { return {{"MatMul", matMul}, {"Gemm", gemm}, {"Einsum", einsum}}; }

}  // namespace partita::onnx_import
