#include "tests/runtime/devices/attention_cases.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/program/dropout.h"

namespace partita::selftest {

using runtime::Attention;
using runtime::AttentionStrides;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Stands for kIdleSeed among the doubles, which cannot hold that.
constexpr double kIdle = -1;

// SplitMix64, as Steele, Lea and Flood give it.
uint64_t splitMix(uint64_t state, uint64_t draws) {
  uint64_t z = state + draws * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

// [sequences, count], of the positions from `first` on.
std::vector<double> documentsOf(int64_t sequences, int64_t first, int64_t count, int64_t growth) {
  std::vector<double> numbers;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    int64_t number = 0, end = 1;
    for (int64_t position = first; position < first + count; ++position) {
      while (position >= end) end += 1 + ++number * (growth + sequence);
      numbers.push_back(static_cast<double>(number));
    }
  }
  return numbers;
}

// cuDNN takes none of these but the padded ones.
std::vector<AttentionCase> packedAndDroppingCases() {
  std::vector<AttentionCase> cases = {
      {.name = "packed", .groups = 2, .causal = true, .documentGrowth = 3},
      {.name = "packed both ways", .type = DType::F16, .documentGrowth = 3},
      {.name = "packed, in several tiles",
       .batch = 1,
       .heads = 1,
       .queries = 270,
       .keys = 270,
       .causal = true,
       .documentGrowth = 44},
      {.name = "packed both ways, in several tiles",
       .batch = 1,
       .heads = 1,
       .queries = 150,
       .keys = 150,
       .documentGrowth = 70},
      {.name = "packed, in a window under a soft cap",
       .batch = 1,
       .causal = true,
       .window = 9,
       .softCap = 1.5,
       .documentGrowth = 7},
      {.name = "packed and padded", .bias = Bias::Padding, .causal = true, .documentGrowth = 7},
      {.name = "packed, as in a ring's later block",
       .queries = 20,
       .keys = 24,
       .causal = true,
       .firstQuery = 24,
       .documentGrowth = 5,
       .dropout = 0.25,
       .firstKey = 7},
      {.name = "packed, with no key of its documents",
       .batch = 1,
       .queries = 8,
       .keys = 8,
       .causal = true,
       .firstQuery = 60,
       .documentGrowth = 1},
      {.name = "packed, with narrow values",
       .batch = 1,
       .heads = 1,
       .keyWidth = 192,
       .valueWidth = 128,
       .causal = true,
       .documentGrowth = 12},
      {.name = "packed, with heads of 256",
       .batch = 1,
       .heads = 1,
       .queries = 20,
       .keys = 20,
       .keyWidth = 256,
       .valueWidth = 256,
       .causal = true,
       .documentGrowth = 17},
      {.name = "packed, with no keys", .keys = 0, .documentGrowth = 3},
      {.name = "packed, with no queries", .queries = 0, .documentGrowth = 3},
      {.name = "dropout", .groups = 2, .causal = true, .dropout = 0.25},
      {.name = "dropout in several tiles",
       .batch = 1,
       .heads = 1,
       .queries = 70,
       .keys = 270,
       .keyWidth = 64,
       .valueWidth = 64,
       .dropout = 0.1},
      {.name = "dropout with a bias of heads", .groups = 2, .bias = Bias::OfHeads, .dropout = 0.25},
      {.name = "dropout in rows under a huge bias", .bias = Bias::HugeOnWholeRows, .dropout = 0.25},
      {.name = "f32 packed and padded, with dropout under a soft cap",
       .type = DType::F32,
       .groups = 2,
       .queries = 70,
       .keys = 70,
       .keyWidth = 7,
       .valueWidth = 13,
       .bias = Bias::Padding,
       .causal = true,
       .softCap = 2,
       .documentGrowth = 9,
       .dropout = 0.5},
      {.name = "f32 packed both ways, in several tiles",
       .type = DType::F32,
       .batch = 1,
       .heads = 1,
       .queries = 300,
       .keys = 300,
       .documentGrowth = 280,
       .dropout = 0.25}};
  for (AttentionCase& c : cases) c.mayBeRefused = true;
  return cases;
}

std::vector<AttentionCase> plainCases() {
  return {
      {.name = "plain"},
      {.name = "f16", .type = DType::F16},
      {.name = "heads first", .order = Order::HeadsFirst},
      {.name = "one sequence and one head", .batch = 1, .heads = 1},
      {.name = "as in BERT",
       .queries = 128,
       .keys = 128,
       .keyWidth = 64,
       .valueWidth = 64,
       .order = Order::Packed,
       .bias = Bias::OfKeys},
      {.name = "a ragged second run of keys",
       .batch = 1,
       .groups = 2,
       .queries = 70,
       .keys = 104,
       .bias = Bias::OfKeys},
      {.name = "too many keys for the short kernel", .batch = 1, .keys = 136, .bias = Bias::OfKeys},
      {.name = "f32 bias of keys", .bias = Bias::OfKeys, .hasWideBias = true},
      {.name = "bias with masked rows", .bias = Bias::OfQueriesAndKeys},
      {.name = "bias of heads", .groups = 2, .bias = Bias::OfHeads},
      {.name = "rows under a huge bias", .groups = 2, .queries = 72, .bias = Bias::HugeOnWholeRows},
      {.name = "causal rows under a huge bias",
       .type = DType::F16,
       .bias = Bias::HugeOnWholeRows,
       .hasWideBias = true,
       .causal = true},
      {.name = "rows under the lowest bias", .queries = 72, .bias = Bias::LowestOnWholeRows},
      {.name = "causal rows under the lowest bias",
       .bias = Bias::LowestOnWholeRows,
       .hasWideBias = true,
       .causal = true},
      {.name = "odd lengths", .queries = 7, .keys = 77},
      {.name = "several tiles",
       .batch = 1,
       .heads = 1,
       .queries = 300,
       .keys = 300,
       .causal = true},
      {.name = "narrow values", .batch = 1, .keyWidth = 192, .valueWidth = 128},
      {.name = "grouped", .groups = 3, .causal = true},
      {.name = "one key head", .heads = 1, .groups = 4},
      {.name = "causal with a bias", .bias = Bias::OfKeys, .causal = true},
      {.name = "padded", .heads = 1, .queries = 136, .keys = 136, .bias = Bias::Padding},
      {.name = "causal and padded",
       .heads = 1,
       .queries = 136,
       .keys = 136,
       .bias = Bias::Padding,
       .causal = true},
      {.name = "window", .causal = true, .window = 9},
      {.name = "window with a bias", .bias = Bias::OfKeys, .causal = true, .window = 9},
      {.name = "window beyond all keys", .causal = true, .window = int64_t{1} << 32},
      {.name = "first queries", .queries = 16, .causal = true},
      {.name = "middle queries", .queries = 16, .causal = true, .firstQuery = 13},
      {.name = "last queries", .queries = 16, .causal = true, .window = 20, .firstQuery = 24},
      {.name = "one query", .queries = 1, .causal = true, .firstQuery = 30},
      {.name = "no queries", .queries = 0},
      {.name = "no groups", .groups = 0},

      {.name = "f32", .type = DType::F32, .bias = Bias::OfKeys, .mayBeRefused = true},
      {.name = "f32 rows under a huge bias",
       .type = DType::F32,
       .batch = 1,
       .heads = 1,
       .queries = 12,
       .keys = 300,
       .bias = Bias::HugeOnWholeRows,
       .mayBeRefused = true},
      {.name = "f32 grouped window",
       .type = DType::F32,
       .batch = 1,
       .groups = 2,
       .queries = 70,
       .keys = 90,
       .keyWidth = 7,
       .valueWidth = 13,
       .causal = true,
       .window = 37,
       .firstQuery = 15,
       .mayBeRefused = true},
      {.name = "widest heads",
       .type = DType::F32,
       .batch = 1,
       .heads = 1,
       .queries = 9,
       .keys = 34,
       .keyWidth = 512,
       .valueWidth = 511,
       .mayBeRefused = true},
      {.name = "one sequence's keys for all", .sharesKeys = true, .mayBeRefused = true},
      {.name = "empty keys", .keyWidth = 0, .mayBeRefused = true},
      {.name = "empty values", .valueWidth = 0, .mayBeRefused = true},
      {.name = "width 12", .keyWidth = 12, .valueWidth = 12, .mayBeRefused = true},
      {.name = "misaligned", .shift = 4, .mayBeRefused = true},
      {.name = "bias of odd length", .keys = 37, .bias = Bias::OfKeys, .mayBeRefused = true},
      {.name = "groups first", .groups = 3, .order = Order::GroupsFirst, .mayBeRefused = true},
      {.name = "negative scale", .scaleSign = -1, .mayBeRefused = true},
      {.name = "soft cap", .bias = Bias::OfKeys, .softCap = 1.5, .mayBeRefused = true},
      {.name = "f32 soft cap in a window",
       .type = DType::F32,
       .batch = 1,
       .groups = 2,
       .causal = true,
       .window = 9,
       .softCap = 2,
       .mayBeRefused = true},
      {.name = "f32 distant soft cap",
       .type = DType::F32,
       .batch = 1,
       .heads = 1,
       .softCap = 1e4,
       .mayBeRefused = true},
      {.name = "no keys", .keys = 0, .mayBeRefused = true},
      {.name = "one key", .keys = 1, .mayBeRefused = true},
      {.name = "queries past the keys", .causal = true, .firstQuery = 8, .mayBeRefused = true},
      {.name = "window past the keys",
       .keys = 16,
       .causal = true,
       .window = 4,
       .mayBeRefused = true},
      {.name = "later queries with a bias",
       .queries = 16,
       .bias = Bias::OfKeys,
       .causal = true,
       .firstQuery = 8,
       .mayBeRefused = true}};
}

}  // namespace

std::vector<AttentionCase> attentionCases() {
  std::vector<AttentionCase> cases = plainCases();
  for (const AttentionCase& c : packedAndDroppingCases()) cases.push_back(c);
  return cases;
}

AttentionStrides stridesOf(Order order, int64_t heads, int64_t groups, int64_t positions,
                           int64_t width) {
  const int64_t head = positions * width, row = (order == Order::Packed ? 3 : 1) * heads * groups;
  AttentionStrides strides{row * head, groups * width, width, row * width};
  if (order == Order::HeadsFirst) strides = {row * head, groups * head, head, width};
  if (order == Order::GroupsFirst) strides = {row * head, head, heads * head, width};
  if (groups == 1) strides.group = 0;
  return strides;
}

Attention problemOf(const AttentionCase& c) {
  Attention p{c.type,      c.hasWideBias ? DType::F32 : c.type,
              c.batch,     c.heads,
              c.groups,    c.queries,
              c.keys,      c.keyWidth,
              c.valueWidth};
  p.query = stridesOf(c.order, c.heads, c.groups, c.queries, c.keyWidth);
  p.key = stridesOf(c.order, c.heads, 1, c.keys, c.keyWidth);
  p.value = stridesOf(c.order, c.heads, 1, c.keys, c.valueWidth);
  p.out = stridesOf(c.order, c.heads, c.groups, c.queries, c.valueWidth);
  if (c.bias == Bias::OfKeys || c.bias == Bias::Padding) p.bias = {c.keys, 0, 0, 0};
  if (c.bias == Bias::OfQueriesAndKeys || c.swampsRows())
    p.bias = {c.queries * c.keys, 0, 0, c.keys};
  if (c.bias == Bias::OfHeads) {
    p.bias = stridesOf(Order::HeadsFirst, c.heads, c.groups, c.queries, c.keys);
  }
  if (c.sharesKeys) p.key.batch = p.value.batch = 0;
  p.scale = c.scaleSign / std::sqrt(static_cast<float>(std::max<int64_t>(c.keyWidth, 1)));
  p.softCap = c.softCap;
  p.causal = c.causal;
  p.window = c.window;
  p.firstQuery = c.firstQuery;
  p.firstKey = c.firstKey;
  if (c.documentGrowth > 0) {
    p.queryDocuments.strides = {c.queries, 0, 0, 1};
    p.keyDocuments.strides = {c.keys, 0, 0, 1};
  }
  if (c.dropout > 0) {
    p.seeds.strides = stridesOf(Order::PositionsFirst, c.heads, c.groups, c.queries, 1);
    p.dropBelow = dropoutThreshold(c.dropout);
    p.keptGain = dropoutGain(c.dropout);
  }
  return p;
}

int64_t offsetOf(const Attention& p, const AttentionStrides& strides, int64_t head,
                 int64_t position) {
  return head / p.groups / p.heads * strides.batch + head / p.groups % p.heads * strides.head +
         head % p.groups * strides.group + position * strides.position;
}

double AttentionValues::score(const Attention& p, int64_t head, int64_t i, int64_t j) const {
  const int64_t inQuery = offsetOf(p, p.query, head, i), inKey = offsetOf(p, p.key, head, j);
  double dot = 0;
  for (int64_t at = 0; at < p.keyWidth; ++at) dot += query[inQuery + at] * key[inKey + at];
  return p.softCap == 0 ? dot * p.scale : p.softCap * std::tanh(dot * p.scale / p.softCap);
}

std::vector<double> AttentionValues::weights(const Attention& p, int64_t head, int64_t i) const {
  std::vector<double> scores(p.keys, -kInfinity);
  double largest = -kInfinity;
  for (int64_t j = 0; j < p.keys; ++j) {
    const int64_t behind = p.firstQuery + i - j;
    if (p.causal && (behind < 0 || (p.window != 0 && behind >= p.window))) continue;
    if (!keyDocuments.empty() && queryDocuments[offsetOf(p, p.queryDocuments.strides, head, i)] !=
                                     keyDocuments[offsetOf(p, p.keyDocuments.strides, head, j)]) {
      continue;
    }
    scores[j] = score(p, head, i, j) + (bias.empty() ? 0 : bias[offsetOf(p, p.bias, head, i) + j]);
    largest = std::max(largest, scores[j]);
  }
  if (largest == -kInfinity) return std::vector<double>(p.keys);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
  return scores;
}

double AttentionValues::kept(const Attention& p, int64_t head, int64_t i, int64_t j) const {
  const double seed = seeds.empty() ? kIdle : seeds[offsetOf(p, p.seeds.strides, head, i)];
  if (seed == kIdle) return 1;
  const uint64_t drawn = splitMix(static_cast<uint64_t>(seed), p.firstKey + j + 1) >> 33;
  return drawn < p.dropBelow ? 0 : p.keptGain;
}

std::vector<double> AttentionValues::result(const Attention& p, int64_t head, int64_t i,
                                            const std::vector<double>& weights) const {
  std::vector<double> sums(p.valueWidth);
  for (int64_t j = 0; j < p.keys; ++j) {
    const int64_t inValue = offsetOf(p, p.value, head, j);
    const double weight = weights[j] * kept(p, head, i, j);
    for (int64_t at = 0; at < p.valueWidth; ++at) sums[at] += weight * value[inValue + at];
  }
  return sums;
}

AttentionArrays::AttentionArrays(runtime::Device& device, const AttentionCase& c)
    : problem(problemOf(c)),
      biasKind(c.bias),
      documentGrowth(c.documentGrowth),
      query(device, c.type, c.batch * problem.query.batch, c.shift),
      key(device, c.type, c.batch * stridesOf(c.order, c.heads, 1, c.keys, c.keyWidth).batch,
          c.shift),
      value(device, c.type, c.batch * stridesOf(c.order, c.heads, 1, c.keys, c.valueWidth).batch,
            c.shift),
      bias(device, problem.biasType, c.batch * problem.bias.batch),
      out(device, c.type, c.batch * problem.out.batch, c.shift),
      queryDocuments(device, DType::I32, c.batch * problem.queryDocuments.strides.batch),
      keyDocuments(device, DType::I32, c.batch * problem.keyDocuments.strides.batch),
      seeds(device, DType::I64, c.batch * problem.seeds.strides.batch) {
  if (c.documentGrowth > 0) {
    problem.queryDocuments.values = reinterpret_cast<const int32_t*>(queryDocuments.data());
    problem.keyDocuments.values = reinterpret_cast<const int32_t*>(keyDocuments.data());
  }
  if (c.dropout > 0) problem.seeds.values = reinterpret_cast<const int64_t*>(seeds.data());
}

AttentionValues AttentionArrays::randomize(uint64_t seed) const {
  // Scores differ enough for a key too many or too few to show.
  AttentionValues in{query.randomize(seed, 2), key.randomize(seed + 1, 2),
                     value.randomize(seed + 2, 1), bias.randomize(seed + 3, 2)};
  const int64_t keys = problem.keys;
  for (size_t at = 3; at < in.bias.size(); at += 5) in.bias[at] = -kInfinity;
  if (biasKind == Bias::OfQueriesAndKeys) std::fill_n(&in.bias[keys], keys, -kInfinity);
  if (biasKind == Bias::HugeOnWholeRows || biasKind == Bias::LowestOnWholeRows) {
    // Both swamp the scores in f64 too. The second is bf16's lowest.
    const double huge = biasKind == Bias::HugeOnWholeRows ? -0x1p100 : -0x1.fep127;
    for (const int64_t i : {int64_t{2}, problem.queries - 3})
      std::fill_n(&in.bias[i * keys], keys, huge);
  }
  if (biasKind == Bias::Padding) {
    // Every other sequence is padded on the left.
    for (int64_t at = 0; at < std::ssize(in.bias); ++at) {
      const int64_t fromEdge = at / keys % 2 == 0 ? keys - 1 - at % keys : at % keys;
      in.bias[at] = fromEdge <= keys / 2 ? -kInfinity : 0;
    }
  }
  bias.set(in.bias);

  if (documentGrowth > 0) {
    in.queryDocuments = documentsOf(problem.batch, problem.firstKey + problem.firstQuery,
                                    problem.queries, documentGrowth);
    in.keyDocuments = documentsOf(problem.batch, problem.firstKey, keys, documentGrowth);
    queryDocuments.set(in.queryDocuments);
    keyDocuments.set(in.keyDocuments);
  }
  std::vector<int64_t> exact;
  for (int64_t row = 0; row < seeds.count(); ++row) {
    const bool isIdle = row % 11 == 10;
    exact.push_back(isIdle ? kIdleSeed : static_cast<int64_t>(splitMix(seed, row) >> 11));
    in.seeds.push_back(isIdle ? kIdle : static_cast<double>(exact.back()));
  }
  seeds.setExactly(exact);
  return in;
}

}  // namespace partita::selftest
