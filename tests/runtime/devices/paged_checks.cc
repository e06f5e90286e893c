// Two steps of paged attention against whole sequences kept in order. The second step decodes a
// token of each, and so reads what the first one cached.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/support/error.h"
#include "tests/runtime/devices/check.h"
#include "tests/runtime/devices/paged_route.h"

namespace partita::selftest {
namespace {

constexpr int kPaddingTokens = 5, kPaddingSequences = 2, kLongest = 512, kWideHead = 256;
constexpr float kScale = 0.25;

struct Span {
  int seen, length;
};

struct PagedCase {
  const char* name;
  int heads, groups, window;
  std::vector<Span> spans;
  float softCap = 0;
  bool hasSinks = false;
  bool hasOneCache = false;  // The values are the keys.
};

class PagedSteps {
 public:
  PagedSteps(runtime::Device& device, const PagedRoute& route, const PagedCase& c)
      : route_(route),
        case_(c),
        steps_{stepOf(0), stepOf(1)},
        rows_(device, route.type, tokens() * tokenWidth()),
        keys_(device, route.type, pages_ * c.heads * kPageTokens * route.width),
        values_(device, route.type, keys_.count()),
        sinks_(device, route.type, int64_t{c.heads} * c.groups),
        tables_(device, DType::I32, tableWords() * 2 + pages_),
        scratch_(device, DType::F32, kernels::pagedScratchFloats(route.width)),
        out_(device, route.type, tokens() * c.heads * c.groups * route.width) {}

  const Array& out() const { return out_; }

  Wanted prepare(uint64_t seed) const {
    std::vector<double> pages(pages_);
    std::iota(pages.begin(), pages.end(), 0);
    std::shuffle(pages.begin(), pages.end(), std::mt19937_64(seed));
    std::vector<double> tables;
    for (const Step& step : steps_) {
      for (const auto [start, length, seen, firstPage] : step.sequences) {
        for (const int32_t word : {start, length, seen, firstPage}) tables.push_back(word);
      }
    }
    tables.insert(tables.end(), pages.begin(), pages.end());
    tables_.set(tables);

    const std::vector<double> rows = rows_.randomize(seed, 2);
    const std::vector<History> keys = fill(keys_, 0, rows, pages, seed + 1);
    const std::vector<History> values =
        case_.hasOneCache ? keys : fill(values_, 1, rows, pages, seed + 2);
    const std::vector<double> sinks = sinks_.randomize(seed + 3, 6);
    Wanted wanted(out_.count());
    forEachNewToken([&](size_t sequence, int position, int64_t token) {
      for (int64_t row = 0; row < int64_t{case_.heads} * case_.groups; ++row) {
        const size_t history = sequence * case_.heads + row / case_.groups;
        std::ranges::copy(
            attend(&rows[token * tokenWidth() + row * route_.width], keys[history], values[history],
                   position, case_.hasSinks ? sinks[row] : -HUGE_VAL),
            wanted.begin() + (token * case_.heads * case_.groups + row) * route_.width);
      }
    });
    return wanted;
  }

  void queue(void* stream) const {
    const auto* tables = reinterpret_cast<const int32_t*>(tables_.data());
    const int64_t width = route_.width, bytes = byteWidth(route_.type);
    for (const int index : {0, 1}) {
      const int64_t first = index * steps_[0].tokens;
      const auto rowsAt = [&](int64_t offset) {
        return rows_.data() + (first * tokenWidth() + offset) * bytes;
      };
      route_.queue(
          {.extents = {steps_[index].tokens, std::ssize(steps_[index].sequences), index == 0},
           .heads = case_.heads,
           .groups = case_.groups,
           .longest = kLongest,
           .window = case_.window,
           .scale = kScale,
           .softCap = case_.softCap,
           .query = {rowsAt(0), tokenWidth(), case_.groups * width, width},
           .key = {rowsAt(freshOffset(0, 0)), tokenWidth(), width},
           .value = {rowsAt(freshOffset(case_.hasOneCache ? 0 : 1, 0)), tokenWidth(), width},
           .keyCache = keys_.data(),
           .valueCache = (case_.hasOneCache ? keys_ : values_).data(),
           .sequences = tables + index * tableWords(),
           .pages = tables + 2 * tableWords(),
           .sinks = case_.hasSinks ? sinks_.data() : nullptr,
           .out = out_.data() + first * case_.heads * case_.groups * width * bytes},
          reinterpret_cast<float*>(scratch_.data()), stream);
    }
  }

 private:
  using Row = std::vector<double>;
  using History = std::vector<Row>;  // Of one head of one sequence, by position.

  struct Step {
    std::vector<BatchSequence> sequences;
    int64_t tokens = 0;
  };

  Step stepOf(int index) {
    Step step;
    pages_ = 0;
    for (const auto [seen, length] : case_.spans) {
      step.sequences.push_back({static_cast<int32_t>(step.tokens), index == 0 ? length : 1,
                                seen + index * length, static_cast<int32_t>(pages_)});
      step.tokens += step.sequences.back().length;
      pages_ += pagesFor(seen + length + 1);
    }
    step.tokens += kPaddingTokens;
    step.sequences.resize(step.sequences.size() + kPaddingSequences);
    return step;
  }

  int64_t tokens() const { return steps_[0].tokens + steps_[1].tokens; }
  int64_t tableWords() const { return std::ssize(steps_[0].sequences) * kSequenceWords; }
  // A token's queries, keys (0) and values (1) lie side by side, as after one product.
  int64_t freshOffset(int64_t kind, int64_t head) const {
    return ((case_.groups + kind) * case_.heads + head) * route_.width;
  }
  int64_t tokenWidth() const { return freshOffset(2, 0); }

  template <class Visit>
  void forEachNewToken(const Visit& visit) const {
    for (const int index : {0, 1}) {
      for (size_t at = 0; at < case_.spans.size(); ++at) {
        const BatchSequence& sequence = steps_[index].sequences[at];
        for (int token = 0; token < sequence.length; ++token) {
          visit(at, sequence.seen + token, index * steps_[0].tokens + sequence.start + token);
        }
      }
    }
  }

  // Whatever no token may see is NaN.
  std::vector<History> fill(const Array& cache, int kind, const std::vector<double>& rows,
                            const std::vector<double>& pages, uint64_t seed) const {
    const std::vector<double> drawn = cache.randomize(seed, 2);
    std::vector<double> held(drawn.size(), NAN);
    std::vector<History> histories(case_.spans.size() * case_.heads);
    for (size_t at = 0; at < histories.size(); ++at) {
      const BatchSequence& sequence = steps_[0].sequences[at / case_.heads];
      for (int position = 0; position < sequence.seen; ++position) {
        const auto page = static_cast<size_t>(pages[sequence.firstPage + position / kPageTokens]);
        const size_t offset =
            ((page * case_.heads + at % case_.heads) * kPageTokens + position % kPageTokens) *
            route_.width;
        histories[at].emplace_back(&drawn[offset], &drawn[offset] + route_.width);
        if (position > sequence.seen - case_.window) {
          std::ranges::copy(histories[at].back(), &held[offset]);
        }
      }
    }
    cache.set(held);
    forEachNewToken([&](size_t sequence, int /*position*/, int64_t token) {
      for (int head = 0; head < case_.heads; ++head) {
        const double* row = &rows[token * tokenWidth() + freshOffset(kind, head)];
        histories[sequence * case_.heads + head].emplace_back(row, row + route_.width);
      }
    });
    return histories;
  }

  Row attend(const double* query, const History& keys, const History& values, int position,
             double sink) const {
    Row sums(route_.width);
    double total = std::exp(sink);
    for (int key = std::max(position + 1 - case_.window, 0); key <= position; ++key) {
      const double score =
          kScale * std::inner_product(keys[key].begin(), keys[key].end(), query, 0.0);
      const double cap = case_.softCap;
      const double weight = std::exp(cap == 0 ? score : cap * std::tanh(score / cap));
      total += weight;
      for (int at = 0; at < route_.width; ++at) sums[at] += weight * values[key][at];
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  PagedRoute route_;
  PagedCase case_;
  int64_t pages_ = 0;
  Step steps_[2];
  Array rows_, keys_, values_, sinks_, tables_, scratch_, out_;
};

}  // namespace

std::vector<Check> pagedChecks(runtime::Device& device) {
  const PagedCase cases[] = {
      {"prompts among single tokens", 2, 3, kLongest, {{0, 47}, {15, 1}, {0, 1}, {30, 2}}},
      {"contexts that are split", 1, 2, kLongest, {{300, 1}, {127, 1}}},
      {"a window", 2, 1, 21, {{40, 35}, {200, 1}, {0, 3}}},
      {"more groups than a tile has rows", 1, 18, 200, {{260, 1}, {3, 2}}},
      {"sinks", 2, 2, kLongest, {{140, 1}, {0, 1}, {3, 5}}, 0, true},
      {"a soft cap", 2, 2, kLongest, {{140, 1}, {3, 5}}, 3},
      {"one cache for keys and values", 1, 18, kLongest, {{33, 1}, {14, 3}}, 0, false, true}};
  std::vector<Check> checks;
  for (const PagedRoute& route : pagedRoutes()) {
    for (const PagedCase& c : cases) {
      if (route.isCapped != (c.softCap != 0)) continue;
      // The emulated tensor cores would take long over the others.
      if (route.width > kWideHead && !c.hasSinks && !c.hasOneCache) continue;
      const PagedSteps steps(device, route, c);
      checks.push_back({.name = concat("paged attention, ", nameOf(route.type), " of ", route.width,
                                       ": ", c.name),
                        .out = steps.out(),
                        .prepare = [=](uint64_t seed) { return steps.prepare(seed); },
                        .queue =
                            [=](runtime::Step& step) {
                              steps.queue(step.stream());
                              return true;
                            },
                        .tolerance = route.type == DType::F32   ? 3e-5
                                     : route.type == DType::F16 ? 2e-3
                                                                : 1e-2});
    }
  }
  return checks;
}

}  // namespace partita::selftest
