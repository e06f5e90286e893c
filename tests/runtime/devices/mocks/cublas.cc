// Stands in for the calls of cuBLASLt that need a GPU. Descriptors are the real library's, and are
// read as its manual says: column-major, with the bias along the rows.

#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/tensors/float8.h"
#include "base/tensors/half.h"

namespace {

// What the heuristic offers, in order.
enum Algorithm : uint64_t { kUnsupported, kRight, kAlsoRight, kFastButWrong, kAlgorithmCount };

template <class T, class Descriptor, class Key>
T attribute(cublasStatus_t (*get)(Descriptor, Key, void*, size_t, size_t*), Descriptor descriptor,
            Key key) {
  T value = {};
  size_t written = 0;
  if (get(descriptor, key, static_cast<void*>(&value), sizeof(T), &written) != 0) std::abort();
  return value;
}

struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, const void* start)
      : data(const_cast<void*>(start)),
        type(read<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
        count(read<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        rows(read<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(read<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS)),
        pitch(read<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD)),
        stride(read<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {}

  template <class T>
  static T read(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key) {
    return attribute<T>(cublasLtMatrixLayoutGetAttribute, layout, key);
  }
  template <class T>
  T& at(int64_t entry, int64_t row, int64_t column) const {
    return static_cast<T*>(data)[entry * stride + column * pitch + row];
  }

  void* data;
  uint32_t type;
  int64_t count, rows, columns, pitch, stride;
};

template <class T, class Out = T, class B = T>
cublasStatus_t multiply(cublasLtMatmulDesc_t operation, float beta, const Matrices& a,
                        const Matrices& b, const Matrices& c, const Matrices& d, float error) {
  const auto get = cublasLtMatmulDescGetAttribute;
  const bool flipsA = attribute<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSA) != 0;
  const bool flipsB = attribute<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSB) != 0;
  const auto epilogue = attribute<uint32_t>(get, operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  const Out* bias = attribute<const Out*>(get, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  const auto* scale = attribute<const float*>(get, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  if (sizeof(T) == 1 && (!flipsA || flipsB || (a.rows | a.pitch | b.pitch | d.rows) % 16 != 0)) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  const int64_t k = flipsA ? a.rows : a.columns;
  if ((flipsA ? a.columns : a.rows) != d.rows || (flipsB ? b.rows : b.columns) != d.columns ||
      (flipsB ? b.columns : b.rows) != k || a.pitch < a.rows || b.pitch < b.rows ||
      d.pitch < d.rows || d.rows * d.columns == 0 || reinterpret_cast<uintptr_t>(bias) % 16 != 0) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  for (int64_t index = 0; index < d.count * d.columns * d.rows; ++index) {
    const int64_t i = index % d.rows, j = index / d.rows % d.columns,
                  z = index / d.rows / d.columns;
    float x = beta == 0 ? error : error + beta * static_cast<float>(c.at<Out>(z, i, j));
    for (int64_t l = 0; l < k; ++l) {
      x += (scale ? *scale : 1) * static_cast<float>(flipsA ? a.at<T>(z, l, i) : a.at<T>(z, i, l)) *
           static_cast<float>(flipsB ? b.at<B>(z, j, l) : b.at<B>(z, l, j));
    }
    if (epilogue & CUBLASLT_EPILOGUE_BIAS) x += static_cast<float>(bias[i]);
    if (epilogue & CUBLASLT_EPILOGUE_RELU) x = std::max(x, 0.0F);
    if (epilogue & CUBLASLT_EPILOGUE_GELU) {
      x *= 0.5F * (1 + std::tanh(0.7978846F * (x + 0.044715F * x * x * x)));
    }
    d.at<Out>(z, i, j) = Out(x);
  }
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* library) {
  *library = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

// It has nothing for a result of one row, so that the runtime's own kernel gets a turn.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t, int most,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  if (Matrices(d, nullptr).rows == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
  *found = std::min<int>(most, kAlgorithmCount);
  for (int at = 0; at < *found; ++at) results[at].algo.data[0] = at;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t aLayout, const void* b,
                              cublasLtMatrixLayout_t bLayout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t cLayout, void* d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t* algorithm,
                              void*, size_t, cudaStream_t) {
  if (algorithm->data[0] == kUnsupported) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (*static_cast<const float*>(alpha) != 1) return CUBLAS_STATUS_EXECUTION_FAILED;
  const Matrices left(aLayout, a), result(dLayout, d);
  const auto multiplyOf = [&]<class T>(T) {
    return result.type == CUDA_R_32F ? &multiply<T, float> : &multiply<T>;
  };
  const auto ofCodes = [&]<class Out>(Out) {
    using partita::Float8E4M3, partita::Float8E5M2;
    return left.type == CUDA_R_8F_E5M2                   ? &multiply<Float8E5M2, Out, Float8E4M3>
           : Matrices(bLayout, b).type == CUDA_R_8F_E5M2 ? &multiply<Float8E4M3, Out, Float8E5M2>
                                                         : &multiply<Float8E4M3, Out>;
  };
  const bool takesCodes = left.type == CUDA_R_8F_E4M3 || left.type == CUDA_R_8F_E5M2;
  const auto typed = takesCodes && result.type == CUDA_R_32F ? ofCodes(float{})
                     : takesCodes                            ? ofCodes(partita::BFloat16{})
                     : left.type == CUDA_R_32F               ? multiplyOf(float{})
                     : left.type == CUDA_R_16BF              ? multiplyOf(partita::BFloat16{})
                                                             : multiplyOf(partita::Float16{});
  return typed(operation, *static_cast<const float*>(beta), left, {bLayout, b}, {cLayout, c},
               result, algorithm->data[0] == kFastButWrong ? 1 : 0);
}
