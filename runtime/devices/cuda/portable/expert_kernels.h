#pragma once

// The runtime's own kernels for the calls of runtime/core/expert_calls.h. None uses atomics, so
// every run gives the same bits. Grids follow the bound on the rows, up to what fills a GPU, and
// loops follow the count in the table.

#include "runtime/core/expert_calls.h"
#include "runtime/devices/cuda/portable/product_list.h"

namespace partita::runtime {

void launchTopK(const TopK& problem, const void* in, int64_t* out, void* stream);
void launchRouting(const Routing& routing, const int64_t* choices, int32_t* table, void* stream);

void launchDispatch(const RowMove& move, const int32_t* table, const void* array, void* rows,
                    void* stream);
void launchCombine(const RowMove& move, const int32_t* table, const void* rows, void* array,
                   void* stream);

// The arguments of ExpertCalls::matmul.
struct GroupedProduct {
  GroupedMatmul problem;
  const int32_t* table = nullptr;
  const void *a = nullptr, *b = nullptr;
  void* out = nullptr;

  const int32_t* firstRows() const { return table + problem.routing.firstRows(); }
};

inline Transposed transposedOperand(const GroupedMatmul& problem) {
  if (problem.form == GroupedMatmul::Form::Weights) return Transposed::A;
  return problem.transposeB ? Transposed::B : Transposed::Neither;
}

inline int64_t operandBytesOf(const GroupedMatmul& problem) {
  return problem.fp8.exist ? 1 : byteWidth(problem.type);
}

// Whether every row of the three arrays starts and ends on a multiple of 16 bytes.
bool hasAlignedRows(const GroupedProduct& product);

// Takes every product, with narrow weights too, and multiplies 16-bit types on the tensor cores.
void launchTiledProduct(const GroupedProduct& product, void* stream);
// Streams an expert's weights once for each of its rows. It takes the rows' form, if aligned.
void launchProductByRow(const GroupedProduct& product, void* stream);

// Writes an entry for each expert. One without rows gets an m of 0, and its result is made here.
void launchListProducts(const GroupedProduct& product, const ProductList& list, void* stream);

}  // namespace partita::runtime
