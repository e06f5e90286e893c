#pragma once

// What a ring does between its calls of attention. `combineRows` sets out = in + addend, in f32,
// where a missing operand is 0. Operands with statistics are results of attention over different
// keys, and are weighed so as to give the result over all those keys. `out` may be `in`.
// Integers are only copied, and so keep all their bits.

#include "base/program/ring.h"
#include "runtime/core/step.h"
#include "runtime/kernels/math.h"

namespace partita::kernels {

struct RowCounts {
  int64_t batch = 1, heads = 1, groups = 1, positions = 1, width = 1;

  PARTITA_INLINE int64_t rows() const { return batch * heads * groups * positions; }
};

// Either pointer may be null. The statistics are dense [2, batch, heads, groups, pitch]: each row's
// log-sum-exp, and then its remainder.
template <class T>
struct RowsAt {
  T* values;
  runtime::AttentionStrides strides;
  float* statistics;
  int64_t pitch;
};

template <class T>
RowsAt<T> rowsAt(T* values, const runtime::AttentionStrides& strides, float* statistics,
                 int64_t pitch) {
  return {values, strides, statistics, pitch};
}

inline RowsAt<float> rowsAt(std::nullptr_t, const runtime::AttentionStrides& strides,
                            float* statistics, int64_t pitch) {
  return {nullptr, strides, statistics, pitch};
}

// Beside a huge score, a float alone would lose how many keys share it.
struct LogSum {
  float rounded = -INFINITY, remainder = 0;
};

// One row of a call of combineRows.
template <class In, class Addend, class Out>
class CombinedRow {
 public:
  // Rows are numbered in the order in which they mostly lie.
  PARTITA_INLINE CombinedRow(const RowCounts& counts, int64_t row, const RowsAt<In>& in,
                             const RowsAt<Addend>& addend, const RowsAt<Out>& out) {
    const int64_t heads = counts.heads * counts.groups, token = row / heads;
    const int64_t batch = token / counts.positions, position = token - batch * counts.positions;
    const int64_t queryHead = row - token * heads, head = queryHead / counts.groups;
    const int64_t group = queryHead - head * counts.groups, line = batch * heads + queryHead;
    const auto offsetIn = [&](const runtime::AttentionStrides& by) {
      return batch * by.batch + head * by.head + group * by.group + position * by.position;
    };
    const int64_t lines = counts.batch * heads;
    const auto read = [&](const float* statistics, int64_t pitch) {
      if (!statistics) return LogSum{};
      return LogSum{statistics[line * pitch + position],
                    statistics[(lines + line) * pitch + position]};
    };
    if (in.statistics || addend.statistics) {
      weigh(read(in.statistics, in.pitch), read(addend.statistics, addend.pitch));
    }
    // What has no weight may never have been written.
    if (in.values && firstWeight != 0) first = in.values + offsetIn(in.strides);
    if (addend.values && secondWeight != 0) second = addend.values + offsetIn(addend.strides);
    if (out.values) result = out.values + offsetIn(out.strides);
    if (out.statistics) statistic_ = out.statistics + line * out.pitch + position;
    toRemainder_ = lines * out.pitch;
  }

  PARTITA_INLINE void combineAt(int64_t column) const {
    if constexpr (std::is_integral_v<Out>) {
      result[column] = first[column];
    } else {
      float sum = first ? firstWeight * static_cast<float>(first[column]) : 0.0F;
      if (second) sum += secondWeight * static_cast<float>(second[column]);
      result[column] = Out(sum);
    }
  }

  PARTITA_INLINE void storeStatistic() const {
    if (!statistic_) return;
    statistic_[0] = total_.rounded;
    statistic_[toRemainder_] = total_.remainder;
  }

  const In* first = nullptr;
  const Addend* second = nullptr;
  Out* result = nullptr;
  float firstWeight = 1, secondWeight = 1;

 private:
  PARTITA_INLINE void weigh(const LogSum& a, const LogSum& b) {
    if (a.rounded == -INFINITY || b.rounded == -INFINITY) {
      firstWeight = a.rounded == -INFINITY ? 0.0F : 1.0F;
      secondWeight = b.rounded == -INFINITY ? 0.0F : 1.0F;
      total_ = a.rounded == -INFINITY ? b : a;
      return;
    }
    const float lead = (a.rounded - b.rounded) + (a.remainder - b.remainder);
    const LogSum larger = lead >= 0 ? a : b;
    const float ratio = expf(-fabsf(lead)), rest = larger.remainder + log1pf(ratio);
    total_.rounded = larger.rounded + rest;
    total_.remainder = (larger.rounded - total_.rounded) + rest;
    firstWeight = (lead >= 0 ? 1.0F : ratio) / (1 + ratio);
    secondWeight = (lead >= 0 ? ratio : 1.0F) / (1 + ratio);
  }

  LogSum total_;
  float* statistic_ = nullptr;
  int64_t toRemainder_ = 0;
};

}  // namespace partita::kernels
