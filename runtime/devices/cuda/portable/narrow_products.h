#pragma once

// Products with narrow weights. For few rows, a kernel widens the weights in its registers. For
// more, that work would be repeated too often, so they are widened once, for the library.

#include <functional>

#include "runtime/devices/cuda/portable/expert_kernels.h"
#include "runtime/devices/cuda/portable/product.h"

namespace partita::runtime {

// As Step::widen, for rows that start `inPitch` bytes and `outPitch` elements apart.
void launchWidening(const Widening& problem, const void* in, int64_t inPitch, const int64_t* picks,
                    void* out, int64_t outPitch, void* stream);

inline void launchWidening(const Widening& problem, const void* in, const int64_t* picks, void* out,
                           void* stream) {
  launchWidening(problem, in, problem.narrow.rowBytes(), picks, out, problem.columns, stream);
}

// Both are false, with nothing queued, unless the product has few rows and suits the kernel.
bool launchFewNarrowRows(const Product& product, void* stream);
bool launchFewNarrowRows(const GroupedProduct& product, void* stream);

// Multiplies each column of a product of FP8 codes by the scale of its row of the weight.
void launchColumnScales(const Product& product, void* stream);

struct WideningSpace {
  std::byte* start = nullptr;
  int64_t bytes = 0;
};

// `queuePlain` gets parts of the product whose weights have been widened into the space.
void queueNarrowProduct(const Product& product, const WideningSpace& space,
                        const std::function<void(const Product&)>& queuePlain, void* stream);

}  // namespace partita::runtime
