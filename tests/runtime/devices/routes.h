#pragma once

// The ways in which a target runs attention and then its gradient. nvcc reads this too.

#include <vector>

#include "runtime/core/step.h"

namespace partita::selftest {

struct AttentionRoundTrip {
  runtime::Attention problem;
  runtime::AttentionGradientStrides strides;
  const void *query, *key, *value, *bias, *outGradient;
  void *out, *queryGradient, *keyGradient, *valueGradient;
  float* scratch;
};

struct Route {
  const char* name;
  bool (*queue)(runtime::Step&, const AttentionRoundTrip&);  // False if the library refuses.
  bool isCudnnAlone = false;
};

inline bool queueInLibrary(runtime::Step& step, const AttentionRoundTrip& a) {
  return step.attention(a.problem, a.query, a.key, a.value, a.bias, a.out) &&
         step.attentionBackward(a.problem, a.query, a.key, a.value, a.bias, a.out, a.outGradient,
                                a.strides, a.queryGradient, a.keyGradient, a.valueGradient);
}

// Defined by cpu_routes.cc or cuda_routes.cu.
std::vector<Route> attentionRoutes();
bool takesFp8();

}  // namespace partita::selftest
