#include "compiler/import/arrays/losses.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"

namespace partita::arrays {
namespace {

Array total(const Array& x) { return sumOver(x, x.dimsFrom(0)); }

Array withClassesLast(const Array& scores) {
  if (!isFloat(scores.type) || scores.rank() == 0) {
    refuse("needs floats for each class, not ", nameOf(scores.type), toString(scores.shape));
  }
  if (scores.rank() <= 2) return scores;
  Dims order = scores.dimsFrom(1);
  order.front() = 0;
  order.push_back(1);
  return transpose(scores, order);
}

void checkWeights(const ClassLoss& loss, int64_t classes) {
  if (loss.weights && loss.weights->shape != Shape{classes}) {
    refuse("there are ", classes, " classes, but weights of shape ", toString(loss.weights->shape));
  }
}

// `rows` has the classes last.
Array lookUpClass(const Array& rows, const Array& labels) {
  if (labels.isEmpty()) return Array::empty(*rows.builder, rows.type, labels.shape);
  const ir::Factors ofLabels = ir::firstFactors(labels.rank());
  const ir::Factors ofRows = ir::firstFactors(rows.rank(), labels.rank() + 1 - rows.rank());
  const ir::FactorMap map{{ofRows, ofLabels}, ofLabels};
  return rows.with(rows.builder->gather(map.toString(), rows.held(), labels.value, /*wrap=*/false));
}

// The labels of scores that have the classes last.
class LabelledRows {
 public:
  LabelledRows(const Array& rows, const Array& labels, const ClassLoss& loss) : loss_(loss) {
    const Shape shape(rows.shape.begin(), rows.shape.end() - 1);
    if (isFloat(labels.type) || (labels.shape != shape && (!shape.empty() || labels.size() != 1))) {
      refuse("needs integer labels of shape ", toString(shape), ", not ", nameOf(labels.type),
             toString(labels.shape));
    }
    checkWeights(loss, rows.shape.back());
    labels_ = cast(reshape(labels, shape), DType::I64);
    if (loss.ignored) isIgnored_ = equal(labels_, integers(*rows.builder, {}, {*loss.ignored}));
    if (loss.weights) weights_ = lookUpClass(*loss.weights, whereIgnored(labels_, 0));
  }

  const Array& labels() const { return labels_; }
  Array whereIgnored(const Array& x, double number) const {
    return isIgnored_ ? replaced(x, *isIgnored_, number) : x;
  }
  Array weighted(const Array& terms) const { return weights_ ? terms * *weights_ : terms; }

  // The terms are 0 in the rows that are ignored.
  Array reduced(const Array& terms) const {
    if (loss_.reduction != LossReduction::Mean || (!weights_ && !isIgnored_)) {
      return reducedLoss(terms, loss_.reduction);
    }
    const Array shares = weights_ ? whereIgnored(*weights_, 0) : cast(~*isIgnored_, DType::F32);
    return total(terms) / total(shares);
  }

 private:
  const ClassLoss& loss_;
  Array labels_;
  std::optional<Array> isIgnored_;
  std::optional<Array> weights_;
};

// A row's loss against class k is its loss against its label, plus the label's logit, less k's. So
// the mean of those needs no log-probabilities.
Array smoothed(const Array& rows, const LabelledRows& labelled, const Array& terms,
               const ClassLoss& loss) {
  const int64_t classes = rows.shape.back();
  const Array weights = loss.weights ? *loss.weights : rows.scalar(1);
  const Array allWeights = loss.weights ? total(weights) : rows.scalar(classes);
  const Array isLabel =
      equal(unsqueeze(labelled.labels(), {-1}), positions(*rows.builder, classes));
  const Array margins =
      sumOver(rows * where(isLabel, allWeights - weights, -weights), {rows.rank() - 1});
  const Array spread = labelled.whereIgnored(terms * allWeights + margins, 0);
  return labelled.weighted(terms) * (1 - loss.smoothing) + spread * (loss.smoothing / classes);
}

}  // namespace

Array reducedLoss(const Array& terms, LossReduction reduction) {
  if (reduction == LossReduction::None) return terms;
  return reduction == LossReduction::Sum ? total(terms) : meanOver(terms, terms.dimsFrom(0));
}

Array crossEntropy(const Array& logits, const Array& labels, const ClassLoss& loss) {
  const Array rows = withClassesLast(logits);
  if (rows.isEmpty()) return negativeLogLikelihood(logits, labels, loss);
  const LabelledRows labelled(rows, labels, loss);
  // The op would ignore every negative label, but it reports one that is past the last class.
  const Array checked = replaced(labelled.labels(), labelled.labels() < 0, rows.shape.back());
  const Array terms =
      rows.with(rows.builder->crossEntropy(rows.value, labelled.whereIgnored(checked, -1).value));
  return labelled.reduced(loss.smoothing == 0 ? labelled.weighted(terms)
                                              : smoothed(rows, labelled, terms, loss));
}

Array negativeLogLikelihood(const Array& logProbabilities, const Array& labels,
                            const ClassLoss& loss) {
  const Array rows = withClassesLast(logProbabilities);
  const LabelledRows labelled(rows, labels, loss);
  const Array picked = lookUpClass(rows, labelled.whereIgnored(labelled.labels(), 0));
  return labelled.reduced(labelled.whereIgnored(-labelled.weighted(picked), 0));
}

Array softCrossEntropy(const Array& logits, const Array& targets, const ClassLoss& loss) {
  const Array rows = withClassesLast(logits);
  const int64_t classes = rows.shape.back();
  checkWeights(loss, classes);
  Array shares = withClassesLast(targets) * (1 - loss.smoothing) + loss.smoothing / classes;
  if (loss.weights) shares = shares * *loss.weights;
  const Array products = softmax(rows, {-1}, /*isLog=*/true) * shares;
  return reducedLoss(-sumOver(products, {rows.rank() - 1}), loss.reduction);
}

Array scoreOfLabel(const Array& scores, const Array& labels) {
  const Array rows = withClassesLast(scores);
  const ClassLoss plain;
  return lookUpClass(rows, LabelledRows(rows, labels, plain).labels());
}

}  // namespace partita::arrays
