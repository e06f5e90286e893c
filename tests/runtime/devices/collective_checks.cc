// Every collective moves boxes of one [outer, rows, columns] tensor, whose elements any rank can
// work out for itself.

#include <algorithm>
#include <cmath>

#include "base/support/error.h"
#include "tests/runtime/devices/check.h"

namespace partita::selftest {
namespace {

using runtime::AxisList;
using runtime::Cut;
using runtime::Step;

constexpr AxisList kNone = {}, kFirst = {0}, kSecond = {1}, kBoth = {0, 1}, kSwapped = {1, 0};

struct Case {
  AxisList group, kept;
  Shape shape;
  DType type;
  Reduction reduction = Reduction::Sum;
};

uint64_t scramble(uint64_t bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15 + 1;
  return bits >> 32;
}

template <class Element>
std::vector<double> valuesIn(const Shape& shape, const Box& box, const Element& element) {
  std::vector<double> values;
  for (int64_t i = box[0].begin; i < box[0].end; ++i) {
    for (int64_t j = box[1].begin; j < box[1].end; ++j) {
      for (int64_t k = box[2].begin; k < box[2].end; ++k) {
        values.push_back(element((i * shape[1] + j) * shape[2] + k));
      }
    }
  }
  return values;
}

// Small enough for sums and products to be exact in every type.
double partOf(const Case& c, uint64_t seed, int64_t rank, int64_t index) {
  const uint64_t bits = scramble(scramble(seed + index) + rank);
  if (c.type == DType::Bool) return static_cast<double>(bits % 2);
  if (isFloat(c.type) && bits % 17 == 0) return NAN;
  return static_cast<double>(bits % 5) - 2;
}

double combine(const Case& c, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  if (c.reduction == Reduction::Max) return std::max(a, b);
  if (c.reduction == Reduction::Min) return std::min(a, b);
  if (c.reduction == Reduction::Product) return a * b;
  return c.type == DType::Bool ? std::min(a + b, 1.0) : a + b;
}

class Builder {
 public:
  Builder(runtime::Device& device, const Mesh& mesh, int rank)
      : device_(device), mesh_(mesh), rank_(rank) {}

  Check allGather(const Case& c) const {
    const Box to = boxOf(c, c.kept, {});
    std::byte* staging = stagingFor(c);
    return moving("all-gather", c, boxOf(c, joined(c), {}), to,
                  [=](Step& step, const void* in, void* out) {
                    step.allGather(c.group, c.type, rowCut(c), in, out, staging);
                  });
  }

  // Between rows and columns, in either direction.
  Check allToAll(const Case& c, bool toRows) const {
    const Box byRow = boxOf(c, joined(c), {}), byColumn = boxOf(c, c.kept, c.group);
    const Cut columns{c.shape[0] * byRow[1].size(), c.shape[2], 1, kNone};
    const Cut rows{c.shape[0], c.shape[1], byColumn[2].size(), c.kept};
    std::byte* forColumns = arrayFor(c, byRow).data();
    std::byte* forRows = c.shape[0] == 1 ? nullptr : arrayFor(c, byColumn).data();
    if (toRows) {
      return moving("all-to-all to rows", c, byColumn, byRow,
                    [=](Step& step, const void* in, void* out) {
                      step.allToAll(c.group, c.type, rows, columns, in, out, forRows, forColumns);
                    });
    }
    return moving("all-to-all to columns", c, byRow, byColumn,
                  [=](Step& step, const void* in, void* out) {
                    step.allToAll(c.group, c.type, columns, rows, in, out, forColumns, forRows);
                  });
  }

  Check permute(const Case& c, AxisList target) const {
    const Box from = boxOf(c, c.group, {}), to = boxOf(c, target, {});
    return moving("permute", c, from, to, [=](Step& step, const void* in, void* out) {
      step.permute(c.group, target, c.type, countIn(from), countIn(to), in, out);
    });
  }

  Check allReduce(const Case& c) const {
    const Box box = boxOf(c, c.kept, {});
    return reducing("all-reduce", c, box, 0, [=](Step& step, const void* in, void* out) {
      step.allReduce(c.group, c.type, c.reduction, countIn(box), in, out);
    });
  }

  Check reduceScatter(const Case& c) const {
    const Box to = boxOf(c, joined(c), {});
    std::byte* staging = stagingFor(c);
    return reducing("reduce-scatter", c, to, largestPiece(c) - countIn(to),
                    [=](Step& step, const void* in, void* out) {
                      step.reduceScatter(c.group, c.type, c.reduction, rowCut(c), in, out, staging);
                    });
  }

 private:
  using Call = std::function<void(Step&, const void* in, void* out)>;

  static int64_t countIn(const Box& box) { return elementCount(shapeOf(box)); }
  static Cut rowCut(const Case& c) { return {c.shape[0], c.shape[1], c.shape[2], c.kept}; }
  static Axes joined(const Case& c) {
    Axes axes = c.kept;
    axes.insert(axes.end(), c.group);
    return axes;
  }

  Box boxOf(const Case& c, const Axes& rows, const Axes& columns) const {
    return localBox(mesh_, {{{}, rows, columns}}, c.shape, rank_);
  }
  Array arrayFor(const Case& c, const Box& box) const { return {device_, c.type, countIn(box)}; }
  int64_t largestPiece(const Case& c) const {
    return c.shape[0] * ceilDiv(c.shape[1], mesh_.size(joined(c))) * c.shape[2];
  }
  std::byte* stagingFor(const Case& c) const {
    if (c.shape[0] == 1 && c.shape[1] % mesh_.size(joined(c)) == 0) return nullptr;
    return Array(device_, c.type, mesh_.size(c.group) * largestPiece(c)).data();
  }

  static Check checkOf(const char* kind, const Case& c, const Array& in, const Array& out,
                       const Call& call) {
    return {.name = concat(kind, " of ", nameOf(c.type), toString(c.shape), " along ",
                           toString(Shape(c.group.begin(), c.group.end())), " within ",
                           toString(Shape(c.kept.begin(), c.kept.end()))),
            .out = out,
            .queue = [=](Step& step) {
              call(step, in.data(), out.data());
              return true;
            }};
  }

  Check moving(const char* kind, const Case& c, const Box& from, const Box& to,
               const Call& call) const {
    const Array in = arrayFor(c, from);
    Check check = checkOf(kind, c, in, arrayFor(c, to), call);
    check.prepare = [=](uint64_t seed) {
      const auto element = [&](int64_t index) {
        return static_cast<double>(scramble(seed + index) % (c.type == DType::Bool ? 2 : 251));
      };
      in.set(valuesIn(c.shape, from, element));
      const std::vector<double> wanted = valuesIn(c.shape, to, element);
      return Wanted(wanted.begin(), wanted.end());
    };
    return check;
  }

  Check reducing(const char* kind, const Case& c, const Box& to, int64_t spare,
                 const Call& call) const {
    const Box from = boxOf(c, c.kept, {});
    const Array in = arrayFor(c, from);
    Check check = checkOf(kind, c, in, {device_, c.type, countIn(to) + spare}, call);
    check.name += concat(", reduction ", static_cast<int>(c.reduction));
    check.spare = spare;
    check.prepare = [=, mesh = mesh_, rank = rank_](uint64_t seed) {
      in.set(valuesIn(c.shape, from, [&](int64_t index) { return partOf(c, seed, rank, index); }));
      const std::vector<double> wanted = valuesIn(c.shape, to, [&](int64_t index) {
        double result = partOf(c, seed, mesh.peer(rank, c.group, 0), index);
        for (int64_t member = 1; member < mesh.size(c.group); ++member) {
          result = combine(c, result, partOf(c, seed, mesh.peer(rank, c.group, member), index));
        }
        return result;
      });
      return Wanted(wanted.begin(), wanted.end());
    };
    return check;
  }

  runtime::Device& device_;
  const Mesh& mesh_;
  int rank_;
};

}  // namespace

std::vector<Check> collectiveChecks(runtime::Device& device, const Mesh& mesh, int rank) {
  const Builder builder(device, mesh, rank);
  std::vector<Check> checks;
  // Even, strided, uneven, both, with fewer rows than ranks, and empty.
  const std::pair<Shape, DType> tensors[] = {{{1, 24, 24}, DType::F32}, {{3, 12, 48}, DType::BF16},
                                             {{1, 7, 5}, DType::I64},   {{2, 13, 7}, DType::F16},
                                             {{3, 1, 3}, DType::Bool},  {{2, 0, 3}, DType::I32}};
  const std::pair<AxisList, AxisList> splits[] = {
      {kBoth, kNone}, {kSwapped, kNone}, {kFirst, kSecond}, {kSecond, kFirst}, {kFirst, kNone}};
  for (const auto& [shape, type] : tensors) {
    for (const auto& [group, kept] : splits) {
      const Case c{group, kept, shape, type};
      checks.insert(checks.end(),
                    {builder.allReduce(c), builder.allGather(c), builder.reduceScatter(c),
                     builder.allToAll(c, false), builder.allToAll(c, true)});
    }
    checks.push_back(builder.permute({kBoth, kNone, shape, type}, kSwapped));
    checks.push_back(builder.permute({kSwapped, kNone, shape, type}, kBoth));
  }
  for (const DType type :
       {DType::Bool, DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32}) {
    for (const Reduction reduction :
         {Reduction::Sum, Reduction::Max, Reduction::Min, Reduction::Product}) {
      const Case c{kSwapped, kNone, {2, 7, 9}, type, reduction};
      checks.insert(checks.end(), {builder.allReduce(c), builder.reduceScatter(c)});
    }
  }
  // Longer than the buffers that carry data to and from a GPU.
  checks.push_back(builder.allGather({kBoth, kNone, {1, 1100, 1001}, DType::I64}));
  return checks;
}

}  // namespace partita::selftest
