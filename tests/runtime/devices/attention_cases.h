#pragma once

// The problems on which attention and its gradient are checked.

#include "tests/runtime/devices/check.h"

namespace partita::selftest {

enum class Order {
  HeadsFirst,      // [batch, head, position, column]
  PositionsFirst,  // [batch, position, head, column]
  Packed,          // The same, with room for three tensors' heads at each position.
  GroupsFirst,     // [batch, group, head, position, column]
};
enum class Bias {
  None,
  OfKeys,
  Padding,
  OfQueriesAndKeys,
  OfHeads,
  HugeOnWholeRows,
  LowestOnWholeRows
};

struct AttentionCase {
  const char* name;
  DType type = DType::BF16;
  int64_t batch = 2, heads = 2, groups = 1, queries = 40, keys = 40;
  int64_t keyWidth = 16, valueWidth = 16;
  Order order = Order::PositionsFirst;
  Bias bias = Bias::None;
  bool hasWideBias = false;
  bool causal = false;
  int64_t window = 0, firstQuery = 0;
  int64_t shift = 0;
  float scaleSign = 1, softCap = 0;
  bool sharesKeys = false;  // Among the batch.
  // The first sequence's documents have 1, 1 + this, 1 + twice this, ... positions. Each later
  // sequence's grow faster.
  int64_t documentGrowth = 0;
  double dropout = 0;
  int64_t firstKey = 0;  // Among the positions that documents and dropout count.
  bool mayBeRefused = false;

  bool swampsRows() const {
    return bias == Bias::HugeOnWholeRows || bias == Bias::LowestOnWholeRows;
  }
};

std::vector<AttentionCase> attentionCases();
runtime::Attention problemOf(const AttentionCase& c);
runtime::AttentionStrides stridesOf(Order order, int64_t heads, int64_t groups, int64_t positions,
                                    int64_t width);

// `head` runs over [batch, heads, groups].
int64_t offsetOf(const runtime::Attention& p, const runtime::AttentionStrides& strides,
                 int64_t head, int64_t position);

struct AttentionValues {
  std::vector<double> query, key, value, bias, queryDocuments, keyDocuments, seeds;

  // Scaled and capped, without the bias.
  double score(const runtime::Attention& p, int64_t head, int64_t i, int64_t j) const;
  // The softmax of query i's scores, or zeros if it sees no key.
  std::vector<double> weights(const runtime::Attention& p, int64_t head, int64_t i) const;
  // What dropout multiplies that query's weight of key j by.
  double kept(const runtime::Attention& p, int64_t head, int64_t i, int64_t j) const;
  std::vector<double> result(const runtime::Attention& p, int64_t head, int64_t i,
                             const std::vector<double>& weights) const;
};

struct AttentionArrays {
  AttentionArrays(runtime::Device& device, const AttentionCase& c);

  AttentionValues randomize(uint64_t seed) const;
  const void* biasOrNull() const { return biasKind == Bias::None ? nullptr : bias.data(); }

  runtime::Attention problem;
  Bias biasKind;
  int64_t documentGrowth;
  Array query, key, value, bias, out, queryDocuments, keyDocuments, seeds;
};

}  // namespace partita::selftest
