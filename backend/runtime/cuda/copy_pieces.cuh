#pragma once

// Packs or unpacks all of a collective's pieces in one launch.

#include <cstddef>

#include "backend/runtime/kernels/cuda.cuh"
#include "backend/runtime/pieces.h"

namespace partita::kernels {

constexpr int kCopyThreads = 256;

// Blocks take the members in turn, and a thread moves kBytes at a time.
template <int kBytes>
__global__ void __launch_bounds__(kCopyThreads)
    copyPiecesKernel(const runtime::Pieces pieces, bool packs, uint8_t* __restrict__ to,
                     const uint8_t* __restrict__ from) {
  const int64_t member = blockIdx.x % pieces.count;
  const int64_t run = pieces.run(member), arrayRun = pieces.arrayRun();
  const int64_t arrayStart = pieces.firstRow(member) * pieces.rowBytes;
  const int64_t packedStart = pieces.packedOffset(member);
  const int64_t stride = gridDim.x / pieces.count * kCopyThreads * kBytes;
  for (int64_t at = (blockIdx.x / pieces.count * kCopyThreads + threadIdx.x) * kBytes;
       at < pieces.outer * run; at += stride) {
    const int64_t inArray = arrayStart + at / run * arrayRun + at % run, packed = packedStart + at;
    storeVector(to + (packs ? packed : inArray),
                loadVector<kBytes>(from + (packs ? inArray : packed)));
  }
}

inline void launchCopyPieces(const runtime::Pieces& pieces, runtime::Direction direction,
                             std::byte* to, const std::byte* from, void* stream) {
  // The widest access that divides every address and run.
  uint64_t bits =
      reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | pieces.pitch;
  for (int64_t member = 0; member < pieces.count; ++member) bits |= pieces.run(member);
  const auto width = static_cast<int64_t>(accessWidth(bits));
  const auto kernel = width == 16  ? copyPiecesKernel<16>
                      : width == 8 ? copyPiecesKernel<8>
                      : width == 4 ? copyPiecesKernel<4>
                      : width == 2 ? copyPiecesKernel<2>
                                   : copyPiecesKernel<1>;
  constexpr int64_t kMostBlocksPerPiece = 2048;
  const int64_t blocksPerPiece = minimum(
      (pieces.largestBytes() / width + kCopyThreads - 1) / kCopyThreads, kMostBlocksPerPiece);
  launch(kernel, blocksPerPiece * pieces.count, kCopyThreads, stream, pieces,
         direction == runtime::Direction::Pack, reinterpret_cast<uint8_t*>(to),
         reinterpret_cast<const uint8_t*>(from));
}

}  // namespace partita::kernels
