#pragma once

// The calls of expert layers. base/program/routing.h says what rows and tables are. Like the rest
// of a step, they only queue work, allocate nothing, and never bring a count to the host. Any size
// may be 0. Rows beyond a table's count are never read, and may hold anything.

#include "base/layout/dtype.h"
#include "base/layout/narrow.h"
#include "base/program/routing.h"
#include "runtime/core/step.h"

namespace partita::runtime {

// out[r, i] is the index of the i-th largest of in[r, :]. NaN beats every number, and the lower
// index wins a tie. Both are dense, and `count` is at most `width`.
struct TopK {
  DType type = DType::F32;  // A float.
  int64_t rows = 1, width = 1, count = 1;
};

// Dense rows of `width`, and an array whose element for (expert, token, i) lies at
// expert * expertStride + token * tokenStride + i.
struct RowMove {
  Routing routing;
  DType rowType = DType::F32, arrayType = DType::F32;  // Floats: equal, or one of them is f32.
  int64_t width = 1;
  // 0 if the array lacks that dimension. It has one at least.
  int64_t expertStride = 0, tokenStride = 0;
};

// Row-major, and summed in f32. Pitches and strides count elements.
struct GroupedMatmul {
  enum class Form {
    Rows,     // out[row, n] = a[row, k] * b[the row's expert, k, n]
    Weights,  // out[expert, k, n] = the sum over its rows of a[row, k] * b[row, n]; 0 without rows
  };

  Routing routing;
  Form form = Form::Rows;
  DType type = DType::F32;
  int64_t n = 1, k = 1;
  bool transposeB = false;  // For Rows: b is stored [expert, n, k].
  int64_t pitchA = 0, pitchB = 0, pitchOut = 0;
  int64_t expertStride = 0;  // Of whichever array has experts.
  bool isWide = false;       // `out` is f32.
  bool accumulates = false;  // It adds to what `out` holds.
  // For Rows, and as in Matmul: pitchB and expertStride then count bytes.
  NarrowRows narrowB;
  bool mayPackB = false;
  Fp8Operands fp8;  // For Rows, and without a scale.

  DType outType() const { return isWide ? DType::F32 : type; }
};

class ExpertCalls {
 public:
  virtual ~ExpertCalls() = default;

  virtual void topK(const TopK& problem, const void* in, int64_t* out) = 0;
  // `choices` is dense [tokens, slots]: an index among this rank's experts, or -1.
  virtual void route(const Routing& routing, const int64_t* choices, int32_t* table) = 0;
  // Copies each row from the array.
  virtual void dispatch(const RowMove& move, const int32_t* table, const void* array,
                        void* rows) = 0;
  // The transpose. It writes the whole array, which is dense, with the f32 sum of each element's
  // rows in a fixed order, or 0.
  virtual void combine(const RowMove& move, const int32_t* table, const void* rows,
                       void* array) = 0;
  virtual void matmul(const GroupedMatmul& problem, const int32_t* table, const void* a,
                      const void* b, void* out) = 0;
};

}  // namespace partita::runtime
