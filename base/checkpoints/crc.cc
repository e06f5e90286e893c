#include "base/checkpoints/crc.h"

#include <zlib.h>

#include <cstring>

#ifdef __x86_64__
#include <wmmintrin.h>
#endif

namespace partita {
namespace {

uint32_t withZlib(std::string_view bytes, uint32_t before) {
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

#ifdef __x86_64__

constexpr int kLanes = 4;
constexpr int kGroupBytes = kLanes * sizeof(__m128i);

// x ^ exponent modulo the CRC's polynomial, with its bits reversed as the CRC has them. A product
// of two reversed numbers comes out one bit short, which the shift makes up for.
constexpr int64_t powerOfX(int exponent) {
  uint32_t power = 0x80000000;
  for (int at = 0; at < exponent; ++at) power = (power >> 1) ^ (power % 2 * 0xedb88320);
  return int64_t{power} << 1;
}

// Carry-less products carry each group of bytes onto the next without changing the remainder, until
// one group is left for zlib.
[[gnu::target("pclmul")]] uint32_t byFolding(std::string_view bytes, uint32_t before) {
  constexpr int64_t kEarlier = powerOfX(8 * kGroupBytes + 32),
                    kLater = powerOfX(8 * kGroupBytes - 32);
  const __m128i distance = _mm_set_epi64x(kLater, kEarlier);
  __m128i lanes[kLanes];
  std::memcpy(lanes, bytes.data(), kGroupBytes);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(~before));
  for (bytes.remove_prefix(kGroupBytes); bytes.size() >= kGroupBytes;
       bytes.remove_prefix(kGroupBytes)) {
    const auto* next = reinterpret_cast<const __m128i*>(bytes.data());
    for (__m128i& lane : lanes) {
      lane = _mm_clmulepi64_si128(lane, distance, 0x00) ^
             _mm_clmulepi64_si128(lane, distance, 0x11) ^ _mm_loadu_si128(next++);
    }
  }
  // `before` is in the lanes, and zlib inverts what it starts from.
  return withZlib(bytes, withZlib({reinterpret_cast<const char*>(lanes), kGroupBytes}, ~0U));
}

#endif

}  // namespace

uint32_t blockChecksumOf(std::string_view bytes, uint32_t before) {
#ifdef __x86_64__
  if (bytes.size() >= kGroupBytes && __builtin_cpu_supports("pclmul"))
    return byFolding(bytes, before);
#endif
  return bytes.empty() ? before : withZlib(bytes, before);
}

}  // namespace partita
