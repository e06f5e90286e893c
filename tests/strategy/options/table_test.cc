// What holds for every row of the table of options, so also for the next one.

#include "absl/strings/str_split.h"

#include "strategy/formats/strategy_file.h"
#include "strategy/options/recorded.h"
#include "tests/strategy/refusals.h"

namespace partita {
namespace {

using testing::isRefusedWith;
using Words = std::vector<std::string>;

// Legal values of the option, each in its usual spelling.
Words samplesOf(const Option& option) {
  Words words = absl::StrSplit(option.field.placeholder, '|');
  if (option.field.kind == ValueKind::Toggle) return {"true"};
  words.insert(words.end(), {"3", "0.3333333333333333", "1e-05", "it's \"caf\xc3\xa9\"\n", "n=4",
                             "a=((2,1),(1,))"});
  std::erase_if(words, [&](const std::string& word) {
    return (option.flag == "--shard" && !word.starts_with("a=")) || !isValueOf(option, word);
  });
  return words;
}

Options parsed(const std::string& flag, const Words& values) {
  return parseOptions({{flag, values}});
}

TEST(OptionTable, EachValueComesBackFromItsMemberAndFromNoOther) {
  for (const Option& option : optionTable()) {
    EXPECT_THAT(samplesOf(option), ::testing::Not(::testing::IsEmpty())) << option.flag;
    for (const std::string& word : samplesOf(option)) {
      OptionWords words = wordsOf(parsed(option.flag, {word}));
      EXPECT_EQ(words[option.flag], Words{word}) << option.flag;
      // These three members cannot be left open.
      for (const char* flag : {"--mode", "--loss", "--optimizer"}) words.erase(flag);
      words.erase(option.flag);
      EXPECT_THAT(words, ::testing::IsEmpty()) << option.flag;
    }
  }
}

TEST(OptionTable, EachSavedOptionSurvivesBothFormsOfAStrategyCheckpoint) {
  for (const Option& option : optionTable()) {
    if (!option.isSaved) continue;
    for (const std::string& word : samplesOf(option)) {
      OptionWords words;
      if (option.topic == Topic::Training) words = {{"--train", {"true"}}, {"--loss", {"mse"}}};
      if (option.topic == Topic::Generation) words = {{"--generate", {"true"}}};
      words[option.flag] = Words(option.field.isRepeatable ? 2 : 1, word);
      StrategyFile file;
      restoreOptions(words, file.plan);
      for (const StrategyFormat format : {StrategyFormat::Partita, StrategyFormat::Json}) {
        Words notes;
        const Plan read = decodeStrategyFile(encodeStrategyFile(file, format, notes), "f").plan;
        EXPECT_THAT(recordedOptions(read), ::testing::IsSupersetOf(words)) << option.flag;
      }
    }
  }
}

TEST(OptionTable, ABadMemberIsRefusedAsItsFlagWouldBe) {
  const auto checking = [](const v1::PlanOptions& given) {
    return [given] { parseOptions(wordsOf({{}, given})); };
  };
  EXPECT_THAT(checking({.dtype = v1::ElementType::I8}), isRefusedWith("--dtype i8", "bf16"));
  EXPECT_THAT(checking({.mode = static_cast<Mode>(7)}), isRefusedWith("--mode 7", "semi-auto"));
  EXPECT_THAT(checking({.training = {{.zero = 4}}}), isRefusedWith("--zero 4", "0 to 3"));
  EXPECT_THAT(checking({.timeLimitSeconds = -1}), isRefusedWith("--time-limit -1"));
}

TEST(OptionTable, ValuesThatDisagreeAreRefused) {
  const auto giving = [](const char* flag, const Words& values) {
    return [=] { parsed(flag, values); };
  };
  EXPECT_EQ(parsed("--memory-limit", {"1KiB", "1024"}).memoryLimit, 1024);
  EXPECT_THAT(giving("--devices", {"2", "4"}), isRefusedWith("--devices 4", "given as 2"));
  EXPECT_THAT(giving("--dim", {"m=1", "n=2", "n=4"}), isRefusedWith("--dim n=4", "given as n=2"));
  EXPECT_THAT(giving("--shard", {"a=(2,1)", "a=(1,2)"}), isRefusedWith("given as a=((2,1),)"));
}

TEST(OptionTable, SizesAndTimesTakeUnits) {
  EXPECT_EQ(parsed("--memory-limit", {"80GB"}).memoryLimit, 80'000'000'000);
  EXPECT_EQ(parsed("--memory-limit", {"80GiB"}).memoryLimit, 85'899'345'920);
  EXPECT_EQ(parsed("--memory-limit", {" 1.5 mib"}).memoryLimit, 1'572'864);
  EXPECT_EQ(parsed("--memory-limit", {"9007199254740993"}).memoryLimit, 9'007'199'254'740'993);
  EXPECT_EQ(parsed("--time-limit", {"5min"}).timeLimitSeconds, 300);
}

TEST(OptionTable, PrintedFlagsAreQuotedForAShell) {
  EXPECT_EQ(asFlags({{"--freeze", {"*.bias", "it's", "head"}}, {"--zero", {"1"}}}, Topic::Training),
            R"(--freeze '*.bias' --freeze 'it'\''s' --freeze head --zero 1)");
}

}  // namespace
}  // namespace partita
