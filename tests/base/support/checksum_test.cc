#include "base/support/checksum.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <random>

namespace partita {
namespace {

// Weight checkpoints and strategy checkpoints store these values.
TEST(Checksum, IsZlibsAtAnyLengthAndAcrossAnyCut) {
  EXPECT_EQ(checksumOf("123456789"), 0xcbf43926);
  EXPECT_EQ(checksumOf({}, 0xcbf43926), 0xcbf43926);
  std::mt19937 random(1);
  std::string bytes(5000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  for (size_t size = 0; size < bytes.size(); ++size) {
    const std::string_view block = std::string_view(bytes).substr(1, size);
    const size_t cut = random() % (size + 1);
    ASSERT_EQ(checksumOf(block.substr(cut), checksumOf(block.substr(0, cut))),
              crc32_z(0, reinterpret_cast<const Bytef*>(block.data()), size))
        << size << " bytes, cut at " << cut;
  }
}

}  // namespace
}  // namespace partita
