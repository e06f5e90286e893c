#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "tests/gpu/check.h"

namespace partita::selftest {
namespace {

using runtime::Attention;
using runtime::AttentionStrides;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

enum class Order {
  HeadsFirst,      // [batch, head, position, column]
  PositionsFirst,  // [batch, position, head, column]
  Packed,          // The same, with room for three tensors' heads at each position.
  GroupsFirst,     // [batch, group, head, position, column]
};
enum class Bias { None, OfKeys, OfQueriesAndKeys, OfHeads };

struct Case {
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
  float scaleSign = 1;
  bool mayBeRefused = false;
};

std::vector<Case> cases() {
  return {{.name = "plain"},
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
          {.name = "f32 bias of keys", .bias = Bias::OfKeys, .hasWideBias = true},
          {.name = "bias with masked rows", .bias = Bias::OfQueriesAndKeys},
          {.name = "bias of heads", .groups = 2, .bias = Bias::OfHeads},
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
          {.name = "window", .causal = true, .window = 9},
          {.name = "window with a bias", .bias = Bias::OfKeys, .causal = true, .window = 9},
          {.name = "window beyond all keys", .causal = true, .window = int64_t{1} << 32},
          {.name = "first queries", .queries = 16, .causal = true},
          {.name = "middle queries", .queries = 16, .causal = true, .firstQuery = 13},
          {.name = "last queries", .queries = 16, .causal = true, .window = 20, .firstQuery = 24},
          {.name = "one query", .queries = 1, .causal = true, .firstQuery = 30},
          {.name = "no queries", .queries = 0},

          {.name = "f32", .type = DType::F32, .bias = Bias::OfKeys, .mayBeRefused = true},
          {.name = "width 12", .keyWidth = 12, .valueWidth = 12, .mayBeRefused = true},
          {.name = "misaligned", .shift = 4, .mayBeRefused = true},
          {.name = "bias of odd length", .keys = 37, .bias = Bias::OfKeys, .mayBeRefused = true},
          {.name = "groups first", .groups = 3, .order = Order::GroupsFirst, .mayBeRefused = true},
          {.name = "negative scale", .scaleSign = -1, .mayBeRefused = true},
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

AttentionStrides stridesOf(Order order, int64_t heads, int64_t groups, int64_t positions,
                           int64_t width) {
  const int64_t head = positions * width, row = (order == Order::Packed ? 3 : 1) * heads * groups;
  AttentionStrides strides{row * head, groups * width, width, row * width};
  if (order == Order::HeadsFirst) strides = {row * head, groups * head, head, width};
  if (order == Order::GroupsFirst) strides = {row * head, head, heads * head, width};
  if (groups == 1) strides.group = 0;
  return strides;
}

Attention problemOf(const Case& c) {
  Attention p{c.type,      c.hasWideBias ? DType::F32 : c.type,
              c.batch,     c.heads,
              c.groups,    c.queries,
              c.keys,      c.keyWidth,
              c.valueWidth};
  p.query = stridesOf(c.order, c.heads, c.groups, c.queries, c.keyWidth);
  p.key = stridesOf(c.order, c.heads, 1, c.keys, c.keyWidth);
  p.value = stridesOf(c.order, c.heads, 1, c.keys, c.valueWidth);
  p.out = stridesOf(c.order, c.heads, c.groups, c.queries, c.valueWidth);
  if (c.bias == Bias::OfKeys) p.bias = {c.keys, 0, 0, 0};
  if (c.bias == Bias::OfQueriesAndKeys) p.bias = {c.queries * c.keys, 0, 0, c.keys};
  if (c.bias == Bias::OfHeads) {
    p.bias = stridesOf(Order::HeadsFirst, c.heads, c.groups, c.queries, c.keys);
  }
  p.scale = c.scaleSign / std::sqrt(static_cast<float>(c.keyWidth));
  p.causal = c.causal;
  p.window = c.window;
  p.firstQuery = c.firstQuery;
  return p;
}

struct Operands {
  std::vector<double> query, key, value, bias;
};

void attendRow(const Attention& p, const Operands& in, int64_t head, int64_t i, Wanted& wanted) {
  const auto row = [&](const AttentionStrides& strides, int64_t position) {
    return head / p.groups / p.heads * strides.batch + head / p.groups % p.heads * strides.head +
           head % p.groups * strides.group + position * strides.position;
  };
  std::vector<double> sums(p.valueWidth);
  double total = 0;
  for (int64_t j = 0; j < p.keys; ++j) {
    const int64_t behind = p.firstQuery + i - j;
    if (p.causal && (behind < 0 || (p.window != 0 && behind >= p.window))) continue;
    const double *query = &in.query[row(p.query, i)], *key = &in.key[row(p.key, j)];
    double score = 0;
    for (int64_t at = 0; at < p.keyWidth; ++at) score += query[at] * key[at];
    const double weight =
        std::exp(score * p.scale + (in.bias.empty() ? 0 : in.bias[row(p.bias, i) + j]));
    total += weight;
    const double* value = &in.value[row(p.value, j)];
    for (int64_t at = 0; at < p.valueWidth; ++at) sums[at] += weight * value[at];
  }
  for (int64_t at = 0; at < p.valueWidth; ++at) {
    wanted[row(p.out, i) + at] = total == 0 ? 0 : sums[at] / total;
  }
}

Check checkOf(runtime::Device& device, const Case& c) {
  const Attention p = problemOf(c);
  const Array query(device, p.type, p.batch * p.query.batch, c.shift);
  const Array key(device, p.type, p.batch * p.key.batch, c.shift);
  const Array value(device, p.type, p.batch * p.value.batch, c.shift);
  const Array bias(device, p.biasType, p.batch * p.bias.batch);
  const Array out(device, p.type, p.batch * p.out.batch, c.shift);
  const auto prepare = [=](uint64_t seed) {
    // Scores differ enough for a key too many or too few to show.
    Operands in{query.randomize(seed, 2), key.randomize(seed + 1, 2), value.randomize(seed + 2, 1),
                bias.randomize(seed + 3, 2)};
    for (size_t at = 3; at < in.bias.size(); at += 5) in.bias[at] = -kInfinity;
    if (c.bias == Bias::OfQueriesAndKeys) std::fill_n(&in.bias[p.keys], p.keys, -kInfinity);
    bias.set(in.bias);
    Wanted wanted(out.count());
    for (int64_t head = 0; head < p.batch * p.heads * p.groups; ++head) {
      for (int64_t i = 0; i < p.queries; ++i) attendRow(p, in, head, i, wanted);
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    return step.attention(p, query.data(), key.data(), value.data(),
                          c.bias == Bias::None ? nullptr : bias.data(), out.data());
  };
  return {.name = concat("attention: ", c.name),
          .out = out,
          .prepare = prepare,
          .queue = queue,
          .tolerance = p.type == DType::F32 ? 3e-5 : 1e-2,
          .mayBeRefused = c.mayBeRefused};
}

}  // namespace

std::vector<Check> attentionChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const Case& c : cases()) checks.push_back(checkOf(device, c));
  return checks;
}

}  // namespace partita::selftest
