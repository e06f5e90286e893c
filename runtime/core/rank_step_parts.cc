// The calls of RankStep that work on one part of every member's piece.

#include <algorithm>

#include "runtime/core/rank_step.h"

namespace partita::runtime {
namespace {

// Pieces of one byte an item give their sizes in items.
constexpr DType kItem = DType::Bool;

int64_t itemsOf(const Part& part, const Pieces& pieces, int64_t member) {
  return std::clamp<int64_t>(pieces.run(member) - part.first, 0, part.count);
}

int64_t placeOf(const Part& part, const Pieces& pieces, int64_t member) {
  return pieces.packedOffset(member) + part.first;
}

}  // namespace

void RankStep::matmulPart(const Part& part, bool packsOut, const Matmul& problem, const void* a,
                          const void* b, const void* bias, const void* residual, void* out) {
  const Pieces pieces = piecesOf(part.group, kItem, part.cut);
  const bool areEqual = pieces.areEqual();
  Matmul some = problem;
  some.batch = areEqual ? pieces.count : 1;
  some.strideA = areEqual ? (packsOut ? pieces.run(0) : part.count) * problem.pitchA : 0;
  some.strideB = 0;
  some.strideOut = areEqual ? (packsOut ? part.count : pieces.run(0)) * problem.pitchOut : 0;
  for (int64_t member = 0; member < pieces.count; member += some.batch) {
    some.m = itemsOf(part, pieces, member);
    if (some.m == 0) continue;
    const int64_t whole = placeOf(part, pieces, member), packed = member * part.count;
    const int64_t inA = (packsOut ? whole : packed) * problem.pitchA * byteWidth(problem.typeOfA());
    const int64_t inOut =
        (packsOut ? packed : whole) * problem.pitchOut * byteWidth(problem.outType());
    matmul(some, static_cast<const std::byte*>(a) + inA, b, bias,
           residual ? static_cast<const std::byte*>(residual) + inOut : nullptr,
           static_cast<std::byte*>(out) + inOut);
  }
}

void RankStep::unpackPart(const Part& part, DType type, const void* packed, void* whole) {
  const Pieces pieces = piecesOf(part.group, kItem, part.cut);
  const int64_t width = byteWidth(type);
  for (int64_t member = 0; member < pieces.count; ++member) {
    const int64_t bytes = itemsOf(part, pieces, member) * width;
    if (bytes == 0) continue;
    std::byte* to = static_cast<std::byte*>(whole) + placeOf(part, pieces, member) * width;
    const std::byte* from = static_cast<const std::byte*>(packed) + member * part.count * width;
    queue(kUnpack, [=, this] { device_.copy(to, from, bytes); });
  }
}

}  // namespace partita::runtime
