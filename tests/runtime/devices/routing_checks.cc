// Top-k, the table, dispatch and combine.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/support/error.h"
#include "tests/runtime/devices/expert_cases.h"

namespace partita::selftest {
namespace {

// With `hasTies`, the scores are a few special values.
Check topKCheck(runtime::Device& device, const runtime::TopK& p, bool hasTies) {
  const Array in(device, p.type, p.rows * p.width), out(device, DType::I64, p.rows * p.count);
  const auto prepare = [=](uint64_t seed) {
    std::vector<double> scores = in.randomize(seed, 4);
    if (hasTies) {
      const std::vector<double> few = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 0.0, 1, -1, -2};
      std::mt19937_64 generator(seed);
      for (double& score : scores) score = few[generator() % few.size()];
      in.set(scores);
    }
    Wanted wanted;
    std::vector<int64_t> order(p.width);
    for (int64_t row = 0; row < p.rows; ++row) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int64_t i, int64_t j) {
        const double x = scores[row * p.width + i], y = scores[row * p.width + j];
        if (std::isnan(x) != std::isnan(y)) return std::isnan(x);
        return std::isnan(x) || x == y ? i < j : x > y;
      });
      wanted.insert(wanted.end(), order.begin(), order.begin() + p.count);
    }
    return wanted;
  };
  return {.name = concat("top ", p.count, " of ", p.width, hasTies ? " with ties" : ""),
          .out = out,
          .prepare = prepare,
          .queue = [=](runtime::Step& step) {
            step.experts().topK(p, in.data(), reinterpret_cast<int64_t*>(out.data()));
            return true;
          }};
}

std::string nameOf(const Routing& r) {
  return concat(r.tokens, " tokens, ", r.slots, " slots and ", r.experts, " experts");
}

Check tableCheck(runtime::Device& device, const RoutingCase& c) {
  const Routing r = c.routing;
  const Routed routed(device, c);
  const auto prepare = [=](uint64_t seed) {
    const std::vector<RoutedRow> rows = routed.draw(seed);
    Wanted wanted(r.scratch());
    wanted[0] = rows.size();
    for (int64_t expert = 0; expert <= r.experts; ++expert) {
      wanted[r.firstRows() + expert] =
          std::ranges::lower_bound(rows, expert, {}, &RoutedRow::expert) - rows.begin();
    }
    std::fill(wanted.begin() + r.rowOfSlot(), wanted.end(), -1);
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      const auto [expert, token, slot] = rows[row];
      wanted[r.tokenOfRow() + row] = token;
      wanted[r.expertOfRow() + row] = expert;
      wanted[r.rowOfSlot() + token * r.slots + slot] = row;
    }
    return wanted;
  };
  return {.name = "the table of " + nameOf(r),
          .out = routed.table,
          .prepare = prepare,
          .queue = [=](runtime::Step& step) { return routed.route(step) != nullptr; },
          .spare = r.tableSize() - r.scratch()};
}

// The array's dimensions before the width.
enum class Outer { Tokens, Experts, ExpertsThenTokens, TokensThenExperts };

struct MoveCase {
  RoutingCase routed;
  DType rowType, arrayType;
  int64_t width;
  int64_t shift = 0;
};

Check moveCheck(runtime::Device& device, const MoveCase& c, Outer outer, bool combines) {
  const Routing r = c.routed.routing;
  const int64_t experts = outer == Outer::Tokens ? 1 : r.experts;
  const int64_t tokens = outer == Outer::Experts ? 1 : r.tokens, width = c.width;
  runtime::RowMove move{r, c.rowType, c.arrayType, width};
  if (outer != Outer::Tokens) {
    move.expertStride = (outer == Outer::ExpertsThenTokens ? tokens : 1) * width;
  }
  if (outer != Outer::Experts) {
    move.tokenStride = (outer == Outer::TokensThenExperts ? experts : 1) * width;
  }
  const Routed routed(device, c.routed);
  const Array rows(device, c.rowType, r.mostRows() * width);
  const Array array(device, c.arrayType, experts * tokens * width, c.shift);
  const auto prepare = [=](uint64_t seed) {
    const std::vector<RoutedRow> made = routed.draw(seed);
    const int64_t count = std::ssize(made);
    const std::vector<double> in =
        combines ? randomizeRows(rows, seed, count, width, width) : array.randomize(seed, 1);
    std::vector<double> out(combines ? array.count() : count * width);
    for (int64_t at = 0; at < count * width; ++at) {
      const RoutedRow& row = made[at / width];
      const int64_t place =
          row.expert * move.expertStride + row.token * move.tokenStride + at % width;
      out[combines ? place : at] += in[combines ? at : place];
    }
    return Wanted(out.begin(), out.end());
  };
  const auto queue = [=](runtime::Step& step) {
    const int32_t* table = routed.route(step);
    combines ? step.experts().combine(move, table, rows.data(), array.data())
             : step.experts().dispatch(move, table, array.data(), rows.data());
    return true;
  };
  return {.name = concat(combines ? "combine" : "dispatch", " of ", nameOf(r), ", width ", width,
                         ", strides ", move.expertStride, " and ", move.tokenStride),
          .out = combines ? array : rows,
          .prepare = prepare,
          .queue = queue,
          .tolerance = toleranceOfSum(combines ? c.arrayType : c.rowType)};
}

}  // namespace

std::vector<Check> routingChecks(runtime::Device& device) {
  using enum DType;
  std::vector<Check> checks;
  for (const runtime::TopK& p : std::vector<runtime::TopK>{{F32, 19, 128, 8},
                                                           {BF16, 9, 300, 6},
                                                           {F16, 10, 37, 37},
                                                           {F32, 3, 1, 1},
                                                           {F32, 0, 4, 2},
                                                           {F32, 3, 4, 0}}) {
    for (const bool hasTies : {false, true}) checks.push_back(topKCheck(device, p, hasTies));
  }
  // The first has the most segments, and each is longer than the least.
  for (const RoutingCase& c : std::vector<RoutingCase>{{{4500, 8, 2}, 0.8},
                                                       {{333, 5, 40}, 0.1, 0.3},
                                                       {{1, 8, 130}},
                                                       {{50, 4, 1}, 0.5},
                                                       {{40, 2, 5}, 1},
                                                       {{40, 2, 0}},
                                                       {{40, 0, 3}},
                                                       {{0, 2, 3}}}) {
    checks.push_back(tableCheck(device, c));
  }
  const RoutingCase skewed = {{70, 5, 7}, 0.3, 0.3}, small = {{5, 2, 3}};
  for (const MoveCase& c : std::vector<MoveCase>{{skewed, BF16, BF16, 72},
                                                 {skewed, F32, F32, 1},
                                                 {skewed, F16, F32, 24},
                                                 {skewed, F32, BF16, 5},
                                                 {small, F32, F32, 1100},
                                                 {small, BF16, F32, 8, 1},
                                                 {small, F32, F16, 8},
                                                 {small, F32, F32, 0},
                                                 {{{1, 2, 3}}, F16, F16, 3},
                                                 {{{6, 2, 1}, 0.5}, F32, F32, 4},
                                                 {{{6, 2, 0}}, F32, F32, 4},
                                                 {{{0, 2, 3}}, F32, F32, 4}}) {
    for (const Outer outer :
         {Outer::Tokens, Outer::Experts, Outer::ExpertsThenTokens, Outer::TokensThenExperts}) {
      for (const bool combines : {false, true}) {
        checks.push_back(moveCheck(device, c, outer, combines));
      }
    }
  }
  return checks;
}

}  // namespace partita::selftest
