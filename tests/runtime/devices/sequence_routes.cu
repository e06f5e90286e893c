#include "tests/runtime/devices/sequence_routes.h"

#include <bit>

#ifdef PARTITA_CPU_KERNELS
#include "runtime/kernels/cpu_step.h"
#else
#include "runtime/kernels/recurrence.cuh"
#include "runtime/kernels/scattering.cuh"
#include "runtime/kernels/sorting.cuh"
#endif

namespace partita::selftest {
namespace {

using namespace kernels;

template <Cell kCell, class T>
void queueRecurrent(runtime::Step& step, const Recurrence& problem,
                    const RecurrentArrays<void>& forward,
                    const RecurrentGradientArrays<void>& backward, float* scratch) {
  recur<kCell, T>(step, problem, std::bit_cast<RecurrentArrays<T>>(forward), scratch);
  if (!forward.gates) return;
  recurBackward<kCell, T>(step, problem, std::bit_cast<RecurrentGradientArrays<T>>(backward),
                          scratch);
}

template <class T>
void queueSort(runtime::Step& step, const Sorting& problem, const void* in, int64_t* out,
               int32_t* scratch) {
  sortRows(step, problem, static_cast<const T*>(in), out, scratch);
}

template <class Combine, class T, class Out = T>
void queueScatter(runtime::Step& step, const Scattering& problem, const void* updates,
                  const int64_t* indices, void* out) {
  scatter<Combine>(step, problem, static_cast<const T*>(updates), indices, static_cast<Out*>(out));
}

}  // namespace

std::vector<RecurrentRoute> recurrentRoutes() {
  return {{Cell::Tanh, DType::F32, queueRecurrent<Cell::Tanh, float>},
          {Cell::Relu, DType::F32, queueRecurrent<Cell::Relu, float>},
          {Cell::Gru, DType::F32, queueRecurrent<Cell::Gru, float>},
          {Cell::Lstm, DType::F32, queueRecurrent<Cell::Lstm, float>},
          {Cell::Gru, DType::F16, queueRecurrent<Cell::Gru, f16>},
          {Cell::Lstm, DType::BF16, queueRecurrent<Cell::Lstm, bf16>}};
}

std::vector<SortRoute> sortRoutes() {
  return {{DType::F32, queueSort<float>},
          {DType::BF16, queueSort<bf16>},
          {DType::I32, queueSort<int32_t>},
          {DType::I64, queueSort<int64_t>}};
}

std::vector<ScatterRoute> scatterRoutes() {
  return {{Reduction::Sum, DType::I32, queueScatter<Sum, int32_t>},
          {Reduction::Sum, DType::I64, queueScatter<Sum, int64_t>},
          {Reduction::Max, DType::F32, queueScatter<Max, float>},
          {Reduction::Min, DType::BF16, queueScatter<Min, bf16, float>},
          {Reduction::Max, DType::I64, queueScatter<Max, int64_t>},
          {Reduction::Min, DType::I32, queueScatter<Min, int32_t>},
          {Reduction::Product, DType::F16, queueScatter<kernels::Product, f16, float>}};
}

}  // namespace partita::selftest
