#include "runtime/core/inputs.h"

#include <gmock/gmock.h>

#include "tests/runtime/core/lookup_folder.h"

namespace partita::runtime {
namespace {

using testing::ElementsAre;

std::vector<HostTensor> bound(std::vector<HostTensor> given) {
  return bindInputs(lookupManifest({1, 1}), std::move(given), [](const std::string&) {});
}

std::string refusalFor(const std::vector<HostTensor>& given) {
  return refusalOf([&] { bound(given); });
}

TEST(Inputs, TakeIntegersOfAnyWidthAndFillWhatIsLeftOut) {
  const std::vector<HostTensor> inputs =
      bound({makeTensor<uint8_t>("ids", DType::U8, {1, 3}, {200, 0, 6})});
  EXPECT_EQ(inputs.at(0).type, DType::I32);
  EXPECT_THAT(toDoubles(inputs.at(0)), ElementsAre(200, 0, 6));
  EXPECT_EQ(inputs.at(1).shape, (Shape{1, 3}));
  EXPECT_THAT(toDoubles(inputs.at(1)), ElementsAre(1, 1, 1));
}

TEST(Inputs, TakeFloatsForIntegersOnlyAsAMask) {
  const auto floats = [](const char* name, float last) {
    return makeTensor<float>(name, DType::F32, {1, 3}, {1, 0, last});
  };
  EXPECT_THAT(toDoubles(bound({tokens("ids", {1, 2, 3}), floats("mask", 1)}).at(1)),
              ElementsAre(1, 0, 1));
  EXPECT_THAT(refusalFor({floats("ids", 2.5)}), mentions("ids", "2.5", "integers"));
}

TEST(Inputs, AreRefusedRatherThanWrappedOrGuessedAt) {
  const HostTensor ids = tokens("ids", {1, 2, 3});
  EXPECT_THAT(refusalFor({tokens("ids", {1, 2, 4294967297})}), mentions("ids", "4294967297"));
  EXPECT_THAT(refusalFor({ids, tokens("Masks", {1, 1, 0})}), mentions("Masks", "mask"));
  EXPECT_THAT(refusalFor({ids, tokens("mask", {1, 1, 1, 1, 1, 1})}), mentions("[2, 3]", "[1, 3]"));
  EXPECT_THAT(refusalFor({makeTensor<int64_t>("ids", DType::I64, {3}, {1, 2, 3})}),
              mentions("[3]", "[4, 3]"));
}

}  // namespace
}  // namespace partita::runtime
