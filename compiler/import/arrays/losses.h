#pragma once

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// In the order of PyTorch's numbers.
enum class LossReduction { None, Mean, Sum };

// A mean is one sum over a count, which microbatches can share out.
Array reducedLoss(const Array& terms, LossReduction reduction);

// The classes are dimension 1 of the scores, or their only one. Labels have the other dimensions.
// One that is no class, and not `ignored`, is an error when the program runs.
struct ClassLoss {
  LossReduction reduction = LossReduction::Mean;
  std::optional<Array> weights;  // One for each class. A mean divides by the labels' weights.
  std::optional<int64_t> ignored;
  double smoothing = 0;  // The share of a label that a cross entropy spreads over all classes.
};

Array crossEntropy(const Array& logits, const Array& labels, const ClassLoss& loss);
Array negativeLogLikelihood(const Array& logProbabilities, const Array& labels,
                            const ClassLoss& loss);
// The targets are probabilities, in the logits' shape. A mean divides by the count of rows.
Array softCrossEntropy(const Array& logits, const Array& targets, const ClassLoss& loss);
// Each row's score at its label.
Array scoreOfLabel(const Array& scores, const Array& labels);

}  // namespace partita::arrays
