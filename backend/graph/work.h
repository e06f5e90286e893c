#pragma once

#include <cstdint>

namespace partita::backend {

// What a statement does on its busiest rank. A generation step's is that of decoding one token.
struct Work {
  enum class Kind {
    Other,
    Kernel,
    Product,
    Attention,
    AttentionGradient,
    Scatter,
    Collective,
    PagedAttention,
    GroupedProduct
  };

  Kind kind = Kind::Other;
  double readBytes = 0, writtenBytes = 0;
  double instructions = 0;  // Of a kernel, counted for each element.

  // A product is `batch` times [m,k] . [k,n]. Attention has `batch` heads of m queries, n keys of
  // width k, and values of `valueWidth`. A scatter has m lookups of n elements.
  // A grouped product has one product for each of the rank's experts, at the load that plans
  // assume: an expert's rows are m, or k in the gradient of the weights.
  int64_t batch = 0, m = 0, n = 0, k = 0, valueWidth = 0;
  double visibleShare = 1;  // Of the scores.
  bool isHalf = false;
  int64_t alignment = 0;      // Of a product: the elements that all three pitches are multiples of.
  bool givesWeights = false;  // Of a grouped product: it is the gradient of the weights.
  bool isPacked = false, drops = false;  // Of attention.
  bool widensB = false;                  // Of a product: its weights are narrow.
  bool isFp8 = false;                    // Of a product's operands. `isHalf` is then set too.

  double bytes() const { return readBytes + writtenBytes; }
  // Of its products.
  double flops() const {
    const double sums = visibleShare * static_cast<double>(batch) * static_cast<double>(m * n);
    const auto depth = static_cast<double>(kind == Kind::AttentionGradient ? 3 * k + 2 * valueWidth
                                                                           : k + valueWidth);
    return 2 * sums * depth;
  }
};

}  // namespace partita::backend
