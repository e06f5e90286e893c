// An epoch reads each row once, whatever changes when its run resumes.

#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "base/checkpoints/reader.h"
#include "tests/runtime/train/tracing_folder.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

Values rowsUpTo(int end) {
  Values values(end);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

class Epochs : public TracingFolder {
 protected:
  Epochs() {
    makeFolder(tokenModel({1, 1}));
    writeTensors(at("a"), {tokenRows(0, 22)});
    writeTensors(at("b"), {tokenRows(22, 31)});
    writeTensors(at("c"), {tokenRows(31, 40)});
  }
  // Returns the rows of this part of the run, and adds them to `seen`.
  Values goOn(int steps, const std::string& options) {
    train(concat("--resume-if-present ckpt --save ckpt --epochs 2 --steps ", steps, " ", options));
    Values rows = rowsSeen();
    seen.insert(seen.end(), rows.begin(), rows.end());
    return rows;
  }

  Values seen;
};

TEST_F(Epochs, FilesMayBeAddedAnywhereAndPutInAnyOrder) {
  for (int seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    fs::remove_all(at("ckpt"));
    seen.clear();
    Words files;
    for (const auto& [file, steps] : {std::pair("a", 3), {"b", 6}, {"c", 8}, {"", 10}}) {
      files.emplace_back(file);
      std::ranges::shuffle(files, random);
      std::string options =
          seed % 3 == 0 ? "--data" : concat("--shuffle ", random() % 3, " --data");
      for (const std::string& name : files) options += " " + name;
      goOn(steps, options);
    }
    EXPECT_THAT(seen, UnorderedElementsAreArray(rowsUpTo(40))) << seed;
  }
}

TEST_F(Epochs, AFileMayGrowAtEitherEndOrBeJoinedWithOthers) {
  writeTensors(at("one"), {tokenRows(10, 24)});
  goOn(2, "--data one --shuffle 1");
  writeTensors(at("one"), {tokenRows(10, 31)});
  goOn(4, "");
  writeTensors(at("one"), {tokenRows(0, 31)});
  goOn(6, "--data one c");
  writeTensors(at("joined"), {tokenRows(0, 40)});
  goOn(10, "--data joined");
  EXPECT_THAT(seen, UnorderedElementsAreArray(rowsUpTo(40)));
}

TEST_F(Epochs, AnotherSeedTakesEffectAtTheNextEpoch) {
  train("--data a b c --steps 10 --shuffle 1");
  const Values first = rowsSeen();
  train("--data a b c --steps 20 --epochs 2 --shuffle 2");
  const Values second = rowsSeen();
  goOn(3, "--data a b c --shuffle 1");
  goOn(5, "--shuffle 2");
  goOn(10, "");
  EXPECT_EQ(seen, first);
  EXPECT_EQ(goOn(20, ""), Values(second.begin() + 40, second.end()));
}

TEST_F(Epochs, MendedDataKeepsItsPlaceAndOtherDataWithTheSameFirstRowDoesNot) {
  goOn(1, "--data a");
  HostTensor mended = tokenRows(0, 22), other = tokenRows(30, 52);
  std::ranges::copy(tokenRows(50, 51).bytes, mended.bytes.begin());
  std::ranges::copy(tokenRows(50, 51).bytes, other.bytes.begin());
  writeTensors(at("mended"), {mended});
  EXPECT_THAT(goOn(2, "--data mended"), ElementsAre(4, 5, 6, 7));
  writeTensors(at("mended"), {other});
  EXPECT_THAT(goOn(3, ""), ElementsAre(50, 31, 32, 33));
}

TEST_F(Epochs, ACheckpointThatKnowsOnlyItsDatasSizeAndFirstRowKeepsItsOrder) {
  goOn(3, "--data a --shuffle 1");
  CheckpointIndex index = CheckpointReader(at("ckpt")).index();
  nlohmann::json state = nlohmann::json::parse(index.state);
  ASSERT_EQ(state["data"].erase("parts") + state["data"].erase("order"), 2);
  index.state = state.dump();
  writeFileAtomically(at("ckpt/checkpoint.json"), toJson(index));
  goOn(10, "--data a b c --shuffle 2");
  EXPECT_THAT(seen, UnorderedElementsAreArray(rowsUpTo(40)));
}

TEST_F(Epochs, AnUncompressedArchiveWithAnAlteredRowIsRefused) {
  writeTensors(at("data.npz"), {tokenRows(0, 8)});
  std::string bytes = readFile(at("data.npz"));
  bytes[bytes.find(bytesOf(std::vector<int64_t>{5, 6}))] = 4;
  writeFileAtomically(at("data.npz"), bytes);
  EXPECT_THAT(errorOf("train --data data.npz --steps 2"), mentions("data.npz", "checksum"));
}

}  // namespace
}  // namespace partita
