#pragma once

// The few kernels that the runtime launches for itself.

#include <cstddef>
#include <cstdint>

#include "base/layout/dtype.h"
#include "runtime/core/pieces.h"
#include "runtime/devices/cuda/portable/product.h"

namespace partita::runtime {

// Packs or unpacks all of a collective's pieces in one launch.
void launchCopyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                      const std::byte* from, void* stream);

// Slow, but takes every product.
void launchPlainProduct(const Product& product, void* stream);
// Applies the problem's activation to its result, in place.
void launchActivation(const Matmul& problem, float* out, void* stream);

// out[i] = the Max or Min of parts[0..members, i], for a float type. NaN propagates.
void launchExtremum(DType type, Reduction reduction, int64_t members, int64_t count,
                    const std::byte* parts, std::byte* out, void* stream);

// Zeroes a 16-bit gradient of keys or values, whose rows are aligned to 16 bytes at both ends.
void launchClearKeyRows(const Attention& problem, const AttentionStrides& strides, int64_t width,
                        void* out, void* stream);

void launchReadClock(int64_t* nanoseconds, void* stream);

constexpr int64_t kFingerprintWords = 16384;
// Hashes the bits of a product's result into kFingerprintWords words.
void launchFingerprint(const Matmul& problem, const std::byte* out, uint64_t* words, void* stream);

}  // namespace partita::runtime
