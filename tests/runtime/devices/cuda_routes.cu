#include "runtime/kernels/cuda_step.cuh"
#include "tests/runtime/devices/routes.h"

namespace partita::selftest {
namespace {

using kernels::bf16;
using kernels::f16;

// Which direction runs in the kernels even if cuDNN would take it.
enum class Forced { Neither, Forward, Backward };

template <class T, class Bias, int kKeyWidth, int kValueWidth>
void queueTyped(runtime::Step& step, const AttentionRoundTrip& trip, Forced forced) {
  const kernels::AttentionBackward<T, Bias> a{trip.problem,
                                              trip.strides,
                                              static_cast<const T*>(trip.query),
                                              static_cast<const T*>(trip.key),
                                              static_cast<const T*>(trip.value),
                                              static_cast<const Bias*>(trip.bias),
                                              static_cast<const T*>(trip.out),
                                              static_cast<const T*>(trip.outGradient),
                                              static_cast<T*>(trip.queryGradient),
                                              static_cast<T*>(trip.keyGradient),
                                              static_cast<T*>(trip.valueGradient),
                                              reinterpret_cast<kernels::QueryTerms*>(trip.scratch),
                                              false};
  T* out = static_cast<T*>(trip.out);
  if (forced == Forced::Forward) {
    kernels::launchAttention<T, Bias, kKeyWidth, kValueWidth>(a.problem, a.query, a.key, a.value,
                                                              a.bias, out, step.stream());
  } else {
    kernels::attend<T, Bias, kKeyWidth, kValueWidth, true>(step, a.problem, a.query, a.key, a.value,
                                                           a.bias, out);
  }
  if (forced == Forced::Backward) {
    kernels::launchAttentionBackward<kKeyWidth, kValueWidth>(a, step.stream());
  } else {
    kernels::attendBackward<T, Bias, kKeyWidth, kValueWidth>(
        step, a.problem, a.query, a.key, a.value, a.bias, a.out, a.outGradient, a.strides,
        a.queryGradient, a.keyGradient, a.valueGradient, trip.scratch);
  }
}

// False if none of the few kernels that are built here has the problem's types and widths.
template <Forced kForced>
bool queueInKernels(runtime::Step& step, const AttentionRoundTrip& trip) {
  const runtime::Attention& p = trip.problem;
  struct Built {
    DType type, biasType;
    int64_t keyWidth, valueWidth;
    void (*queue)(runtime::Step&, const AttentionRoundTrip&, Forced);
  };
  for (const Built& built :
       {Built{DType::BF16, DType::BF16, 16, 16, queueTyped<bf16, bf16, 16, 16>},
        Built{DType::BF16, DType::BF16, 64, 64, queueTyped<bf16, bf16, 64, 64>},
        Built{DType::BF16, DType::BF16, 192, 128, queueTyped<bf16, bf16, 192, 128>},
        Built{DType::BF16, DType::BF16, 256, 256, queueTyped<bf16, bf16, 256, 256>},
        Built{DType::BF16, DType::F32, 16, 16, queueTyped<bf16, float, 16, 16>},
        Built{DType::F16, DType::F16, 16, 16, queueTyped<f16, f16, 16, 16>},
        Built{DType::F16, DType::F32, 17, 18, queueTyped<f16, float, 17, 18>},
        Built{DType::F32, DType::F32, 16, 16, queueTyped<float, float, 16, 16>},
        Built{DType::F32, DType::F32, 512, 511, queueTyped<float, float, 512, 511>}}) {
    if (built.type == p.type && (built.biasType == p.biasType || !trip.bias) &&
        built.keyWidth >= p.keyWidth && built.valueWidth >= p.valueWidth) {
      built.queue(step, trip, kForced);
      return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Route> attentionRoutes() {
  return {{"in cuDNN alone", queueInLibrary, true},
          {"as a step calls it", queueInKernels<Forced::Neither>},
          {"after the forward kernel", queueInKernels<Forced::Forward>},
          {"in the kernels", queueInKernels<Forced::Backward>}};
}

bool takesFp8() { return true; }

}  // namespace partita::selftest
