// What the fuzzer has found, under found/READER/, and files that are far too deep.

#include "tests/fuzz/readers.h"

#include "gtest/gtest.h"

#include "base/program/manifest.h"
#include "base/support/error.h"
#include "base/support/files.h"

namespace partita::fuzz {
namespace {

namespace fs = std::filesystem;

class Readers : public ::testing::TestWithParam<Reader> {
 protected:
  static bool refuses(std::string_view bytes) {
    try {
      GetParam().read(bytes);
      return false;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Refused) << error.what();
      return true;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(All, Readers, ::testing::ValuesIn(readers()),
                         [](const auto& info) { return info.param.name; });

TEST_P(Readers, AcceptTheirSamplesAndRefuseWhatOnceCrashedThem) {
  for (const std::string& sample : GetParam().samples()) EXPECT_NO_THROW(GetParam().read(sample));
  std::error_code absent;
  const fs::path found = fs::path(PARTITA_SOURCE_DIR "/tests/fuzz/found") / GetParam().name;
  for (const fs::path& file : fs::directory_iterator(found, absent)) {
    EXPECT_TRUE(refuses(readFile(file))) << file;
  }
}

// Whatever walks such a value by recursion overflows the stack.
TEST_P(Readers, RefuseAMillionNestedListsInPlaceOfAnyNumber) {
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  EXPECT_TRUE(refuses(deep));
  for (const std::string& sample : GetParam().samples()) {
    if (!sample.starts_with('{')) continue;
    const size_t number = sample.find_first_of("0123456789", sample.find(':'));
    const size_t colon = sample.rfind(':', number), comma = sample.find(',', number);
    EXPECT_TRUE(refuses(sample.substr(0, colon + 1) + deep + sample.substr(comma)));
  }
}

TEST(ManifestReader, RefusesNumbersThatItsIntegersCannotHold) {
  const auto withBytes = [](const std::string& number) {
    const std::string field = "\"weight_bytes\": ";
    std::string text = toJson(Manifest());
    return text.replace(text.find(field + "0") + field.size(), 1, number);
  };
  EXPECT_EQ(parseManifest(withBytes("4294967296")).weightBytes, int64_t{1} << 32);
  for (const char* number : {"1.5", "1e38", "18446744073709551616", "true"}) {
    EXPECT_THROW(parseManifest(withBytes(number)), Error) << number;
  }
}

}  // namespace
}  // namespace partita::fuzz
