// out[i, h, g, e] = sum over p of softmax_p(scale * query[i, h, g, :] . keys[p, h, :]) *
//                   values[p, h, e]
// where p are the positions of token i's sequence up to its own: first those in the caches, and
// then its new tokens.

#include "ir/dialect/generation.h"
#include "ir/ops/attention_factors.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

// The kernels hold a head in fast memory.
constexpr int64_t kWidestHead = 1024;

std::vector<int64_t> entriesOf(const Evaluation& on, PagedOperand table) {
  std::vector<int64_t> entries;
  for (int64_t at : on.inOperand(table, sorted(on.rule.operands[table]))) {
    entries.push_back(on.operand(table).integer(at));
  }
  return entries;
}

// The keys or the values of one device's heads, wherever they lie.
class History {
 public:
  History(PagedAttentionOp op, const Evaluation& on, PagedOperand fresh, PagedOperand cache,
          const Factors& width)
      : op_(op), pages_(entriesOf(on, kPages)) {
    const PagedFactors factors = pagedFactorsOf(op);
    const auto read = [&](PagedOperand operand, const Factors& rows) {
      return Source{&on.operand(operand), on.inOperand(operand, rows),
                    on.inOperand(operand, factors.heads), on.inOperand(operand, width)};
    };
    fresh_ = read(fresh, factors.tokens);
    cached_ = read(cache, factors.slots);
  }

  std::vector<double> at(const BatchSequence& sequence, int64_t position, size_t head) const {
    if (position >= sequence.seen)
      return fresh_.at(sequence.start + position - sequence.seen, head);
    const int64_t listed = sequence.firstPage + position / kPageTokens;
    const int64_t page = pages_[checkedIndex(op_, listed, std::ssize(pages_), false)];
    const int64_t slot = page * kPageTokens + position % kPageTokens;
    return cached_.at(checkedIndex(op_, slot, std::ssize(cached_.rows), false), head);
  }

 private:
  struct Source {
    const Tensor* tensor = nullptr;
    std::vector<int64_t> rows, heads, width;

    std::vector<double> at(int64_t row, size_t head) const {
      std::vector<double> numbers(width.size());
      for (auto [number, offset] : llvm::zip(numbers, width)) {
        number = tensor->real(rows[row] + heads[head] + offset);
      }
      return numbers;
    }
  };

  PagedAttentionOp op_;
  std::vector<int64_t> pages_;
  Source fresh_, cached_;
};

std::vector<BatchSequence> sequencesOf(const Evaluation& on) {
  const std::vector<int64_t> words = entriesOf(on, kSequences);
  std::vector<BatchSequence> sequences;
  for (size_t at = 0; at < words.size(); at += kSequenceWords) {
    const auto word = [&](size_t index) { return static_cast<int32_t>(words[at + index]); };
    sequences.push_back({word(0), word(1), word(2), word(3)});
  }
  return sequences;
}

std::vector<double> softmaxOf(std::vector<double> scores, double sink) {
  const double largest = std::max(*std::ranges::max_element(scores), sink);
  double sum = std::exp(sink - largest);
  for (double& each : scores) sum += each = std::exp(each - largest);
  for (double& each : scores) each /= sum;
  return scores;
}

}  // namespace

PagedFactors pagedFactorsOf(PagedAttentionOp op) {
  const FactorMap map = factorMapOf(op);
  PagedFactors factors{.tokens = axesOf(op)};
  const Factors rest = sorted(without(map.result, factors.tokens));
  factors.heads = common(rest, map.operands[kNewKey]);
  factors.groups = without(common(rest, map.operands[kNewQuery]), factors.heads);
  factors.keyWidth = map.onlyInOperand(kNewQuery);
  factors.valueWidth = without(rest, map.operands[kNewQuery]);
  factors.slots = without(map.onlyInOperand(kKeyCache), factors.keyWidth);
  return factors;
}

// Every device that has a head's cache must see all the new tokens, so those cannot be split.
FactorRule PagedAttentionOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const PagedFactors factors = pagedFactorsOf(*this);
  const Factors split = joined(factors.heads, factors.groups);
  const Factors pairs = joined(split, factors.slots);
  // The share of the cache that is listed, and that a step reads once if it only decodes.
  rule.products = {joined(pairs, factors.keyWidth), joined(pairs, factors.valueWidth)};
  rule.productShare = static_cast<double>(rule.sizeOf(rule.operands[kPages]) * kPageTokens) /
                      static_cast<double>(rule.sizeOf(factors.slots));
  return rule.mark(without(firstFactors(rule.sizes.size()), split), FactorKind::Whole);
}

std::string PagedAttentionOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, kPages + 1, kPagedSinks + 1); !fault.empty())
    return fault;
  const DType type = dtypeOf(*this);
  for (auto [index, operand] : llvm::enumerate(getInputs().take_front(kPagedSinks))) {
    const DType wanted = index < kSequences ? type : DType::I32;
    if (dtypeOf(operand) == wanted) continue;
    return concat("operand ", index, " is ", nameOf(dtypeOf(operand)), ", not ", nameOf(wanted));
  }
  const auto [tokens, heads, groups, keyWidth, valueWidth, slots] = pagedFactorsOf(*this);
  const Factors rows = joined(tokens, heads), cached = joined(slots, heads);
  const std::array wanted = {joined(joined(rows, groups), keyWidth), joined(rows, keyWidth),
                             joined(rows, valueWidth), joined(cached, keyWidth),
                             joined(cached, valueWidth)};
  for (auto [index, factors] : llvm::enumerate(wanted)) {
    if (sorted(rule.operands[index]) == sorted(factors)) continue;
    return concat("operand ", index, " needs the dimensions ", toLetters(factors));
  }
  if (getNumOperands() > kPagedSinks &&
      (!isFloat(dtypeOf(getOperand(kPagedSinks))) ||
       sorted(rule.operands[kPagedSinks]) != sorted(joined(heads, groups)))) {
    return "the sinks must be floats, with the dimensions " + toLetters(joined(heads, groups));
  }
  if (getOperand(kKeyCache) == getOperand(kValueCache) &&
      getOperand(kNewKey) != getOperand(kNewValue)) {
    return "one cache stands for both, but the values are not the keys";
  }
  const int64_t width = rule.sizeOf(keyWidth);
  if (width != rule.sizeOf(valueWidth) || width > kWidestHead) {
    return concat("keys are ", width, " wide and values ", rule.sizeOf(valueWidth),
                  "; they must be equal, and at most ", kWidestHead);
  }
  const bool hasPages = !slots.empty() && rule.sizes[slots.back()] == kPageTokens;
  const bool hasSequences = rule.sizeOf(rule.operands[kSequences]) % kSequenceWords == 0;
  const Factors ofTables = joined(rule.operands[kSequences], rule.operands[kPages]);
  return firstFault(
      {isFloat(type) ? "" : concat("needs floats, not ", nameOf(type)), findSoftCapFault(*this),
       static_cast<int64_t>(getWindow()) < 0 ? "a window must be positive" : "",
       hasPages ? "" : concat("a page of the caches must hold ", kPageTokens, " tokens"),
       hasSequences ? "" : concat("a sequence takes ", kSequenceWords, " numbers"),
       expectNone(rule, without(tokens, rule.result), "not in the result"),
       expectNone(rule, common(ofTables, rule.result), "both a table's and the result's")});
}

Tensor PagedAttentionOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const PagedFactors factors = pagedFactorsOf(*this);
  const History keys(*this, on, kNewKey, kKeyCache, factors.keyWidth);
  const History values(*this, on, kNewValue, kValueCache, factors.valueWidth);
  const auto window = static_cast<int64_t>(getWindow());
  const double scale = getScale().convertToDouble(), cap = softCapOf(*this);
  const auto queryWidth = on.inOperand(kNewQuery, factors.keyWidth);
  const auto outWidth = on.inResult(factors.valueWidth);
  const auto attend = [&](const BatchSequence& sequence, int64_t position, size_t head,
                          int64_t inQuery, int64_t inOut, double sink) {
    const int64_t first = window == 0 ? 0 : std::max<int64_t>(position + 1 - window, 0);
    std::vector<double> scores(position + 1 - first), sums(outWidth.size());
    for (auto [at, score] : llvm::enumerate(scores)) {
      for (auto [offset, key] : llvm::zip_equal(queryWidth, keys.at(sequence, first + at, head))) {
        score += scale * on.operand(kNewQuery).real(inQuery + offset) * key;
      }
      score = softCapped(score, cap);
    }
    for (auto [at, weight] : llvm::enumerate(softmaxOf(scores, sink))) {
      for (auto [sum, value] : llvm::zip_equal(sums, values.at(sequence, first + at, head))) {
        sum += weight * value;
      }
    }
    for (auto [offset, sum] : llvm::zip(outWidth, sums)) out.setReal(inOut + offset, sum);
  };

  const Factors rows = joined(joined(factors.tokens, factors.heads), factors.groups);
  const auto inQuery = on.inOperand(kNewQuery, rows), inOut = on.inResult(rows);
  const size_t groups = on.inResult(factors.groups).size();
  const size_t rowsOfToken = on.inResult(factors.heads).size() * groups;
  std::vector<double> sinks(rowsOfToken, -HUGE_VAL);
  if (getNumOperands() > kPagedSinks) {
    const auto inSinks = on.inOperand(kPagedSinks, joined(factors.heads, factors.groups));
    for (auto [sink, at] : llvm::zip_equal(sinks, inSinks)) sink = on.operand(kPagedSinks).real(at);
  }
  for (const BatchSequence& sequence : sequencesOf(on)) {
    for (int64_t index = 0; index < sequence.length; ++index) {
      const int64_t token =
          checkedIndex(*this, sequence.start + index, on.rule.sizeOf(factors.tokens), false);
      for (size_t row = 0; row < rowsOfToken; ++row) {
        const size_t at = token * rowsOfToken + row;
        attend(sequence, sequence.seen + index, row / groups, inQuery[at], inOut[at], sinks[row]);
      }
    }
  }
  return out;
}

void PagedAttentionOp::gradient(GradientBuilder& /*builder*/) {
  refuse(nameOf(*this), ": paged attention has no gradient");
}

}  // namespace partita::ir
