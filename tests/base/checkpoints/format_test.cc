#include "base/program/manifest.h"
#include "tests/base/checkpoints/support.h"

namespace partita {
namespace {

using testing::ElementsAre;

Slice randomSlice(std::mt19937& random, int64_t count) {
  Slice slice{randomFactors(random, count)};
  for (const int64_t size : slice.factors) {
    const int64_t parts = 1 + below(random, 3);
    slice.box.push_back(sliceOf(size, parts, below(random, parts)));
  }
  return slice;
}

// Tries each of the tensor's elements.
std::vector<int64_t> positionsIn(const Slice& slice) {
  std::vector<int64_t> positions;
  for (int64_t position = 0; position < elementCount(slice.factors); ++position) {
    bool isInside = true;
    int64_t rest = position;
    for (size_t dim = slice.factors.size(); dim-- > 0; rest /= slice.factors[dim]) {
      const int64_t index = rest % slice.factors[dim];
      isInside &= slice.box[dim].begin <= index && index < slice.box[dim].end;
    }
    if (isInside) positions.push_back(position);
  }
  return positions;
}

TEST(Overlaps, OfAnyTwoFactorisationsAreTheElementsThatBothHave) {
  int64_t shared = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const int64_t count = std::vector{0, 1, 7, 30, 72, 210, 360}[seed % 7];
    const Slice held = randomSlice(random, count), wanted = randomSlice(random, count);
    const std::vector<int64_t> inHeld = positionsIn(held), inWanted = positionsIn(wanted);
    const Range part = sliceOf(wanted.count(), 1 + seed % 3, below(random, 1 + seed % 3));
    std::vector<std::pair<int64_t, int64_t>> expected, found;
    for (int64_t at = part.begin; at < part.end; ++at) {
      const auto same = std::ranges::find(inHeld, inWanted[at]);
      if (same != inHeld.end()) expected.emplace_back(same - inHeld.begin(), at);
    }
    forEachOverlap(held, wanted, part, [&](const Overlap& overlap) {
      for (int64_t at = 0; at < overlap.count; ++at) {
        found.emplace_back(overlap.inHeld + at, overlap.inWanted + at);
      }
    });
    ASSERT_EQ(found, expected) << "seed " << seed;
    shared += std::ssize(found);
  }
  EXPECT_GT(shared, 10000);
}

TEST(Overlaps, LieBeyondFourBillionElements) {
  constexpr int64_t kRows = int64_t{1} << 20, kColumns = int64_t{1} << 14;
  const Slice lastRow{{kRows, kColumns}, {{kRows - 1, kRows}, {0, kColumns}}};
  const Slice rightHalf{{kRows, 2, kColumns / 2}, {{0, kRows}, {1, 2}, {0, kColumns / 2}}};
  std::vector<Shape> found;
  forEachOverlap(lastRow, rightHalf, {0, rightHalf.count()}, [&](const Overlap& overlap) {
    found.push_back({overlap.inHeld, overlap.inWanted, overlap.count});
  });
  EXPECT_THAT(found, ElementsAre(Shape{kColumns / 2, (kRows - 1) * kColumns / 2, kColumns / 2}));
}

TEST(FirstVersion, StaysReadable) {
  const fs::path folder = PARTITA_SOURCE_DIR "/tests/base/checkpoints/version_1";
  EXPECT_EQ(CheckpointReader(folder).index().state, R"({"step":7})");
  EXPECT_EQ(readWhole(folder, "qkv.weight"), ramp(2520, 1));
  EXPECT_EQ(readWhole(folder, "qkv.weight", SavedRole::FirstMoment), ramp(2520, 2));
  EXPECT_THAT(readWhole(folder, "norm.weight"), ElementsAre(1, -2, 0.5));
  EXPECT_THAT(readWhole(folder, "partita.updates", SavedRole::Counter), ElementsAre(7));
}

TEST(SecondVersion, StaysReadable) {
  const fs::path folder = PARTITA_SOURCE_DIR "/tests/base/checkpoints/version_2";
  const std::string name = "e.{0..2}.{gate,up}.w";
  EXPECT_TRUE(CheckpointReader(folder).find(name, SavedRole::Parameter)->isStacked);
  EXPECT_THAT(readWhole(folder, name), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
}

class Format : public testing::Test {
 protected:
  // Changes the index as a faulty writer might, so that its checksum holds.
  std::string refusalAfter(const std::function<void(CheckpointIndex&)>& change) const {
    CheckpointIndex index = CheckpointReader(folder).index();
    change(index);
    return refusalOf([&] { CheckpointReader(folder, toJson(index)); });
  }

  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "ckpt";
  const fs::path shard = folder / "shards-1/rank-00001.safetensors";
  const fs::path indexFile = folder / "checkpoint.json";
};

TEST_F(Format, ShardsAreSafetensorsOfTheirSlices) {
  saveTensors(folder, {{"w", {2, 3}, {0, 1, 2, 3, 4, 5}}, {"a", {1}, {8}, DType::BF16}});
  const std::vector<HostTensor> tensors = readTensors(shard);
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].name, "parameter/w");
  EXPECT_EQ(tensors[0].shape, (Shape{2, 2}));
  EXPECT_THAT(toDoubles(tensors[0]), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(toDoubles(tensors[1]), ElementsAre(8));
  EXPECT_EQ(tensors[2].name, "checksums");
}

TEST_F(Format, RanksMayHoldDifferentTensorsAndLayersKeepTheirOrder) {
  {
    CheckpointUpdate update(folder);
    CheckpointIndex index;
    for (const int layer : {10, 2, 11, 1}) {
      const SavedTensor tensor{concat("h.", layer, ".w"), {}, {}, DType::I64, DType::I64};
      const auto source = [=](int64_t, int64_t, std::byte* into) {
        const int64_t value = layer;
        std::memcpy(into, &value, sizeof(value));
      };
      index.add(writeShard(update.files(), layer, {{tensor, {}, source}}));
    }
    update.commit(index);
  }
  const CheckpointReader reader(folder);
  std::vector<float> layers;
  for (const SavedTensor& tensor : reader.index().tensors) {
    layers.push_back(readWhole(folder, tensor.name).at(0));
  }
  EXPECT_THAT(layers, ElementsAre(1, 2, 10, 11));
}

TEST_F(Format, SlicesLongerThanAnyBufferComeBackWhole) {
  const std::vector<float> values = ramp(int64_t{1201} * 701, 0);
  saveTensors(folder, {{"w", {1201, 701}, values}});
  EXPECT_EQ(readWhole(folder, "w"), values);
}

TEST_F(Format, EveryAlteredByteOfAShardIsRefusedByName) {
  saveTensors(folder, {{"w", {3, 20}, ramp(60, 0)}});
  for (int64_t byte = 0; byte < static_cast<int64_t>(file_size(shard)); ++byte) {
    flipBit(shard, byte);
    ASSERT_THAT(refusalOf([&] { readWhole(folder, "w"); }), mentions(shard.string(), "damaged"));
    flipBit(shard, byte);
  }
}

TEST_F(Format, EveryAlteredByteOfTheIndexIsRefusedByName) {
  saveTensors(folder, {{"w", {3, 20}, ramp(60, 0)}});
  for (int64_t byte = 0; byte < static_cast<int64_t>(file_size(indexFile)); ++byte) {
    flipBit(indexFile, byte);
    ASSERT_THAT(refusalOf([&] { readWhole(folder, "w"); }), mentions(indexFile.string())) << byte;
    flipBit(indexFile, byte);
  }
}

TEST_F(Format, AReadTouchesOnlyTheBlocksThatItNeeds) {
  const std::vector<float> values = ramp(int64_t{4} * 4096, 0);
  saveTensors(folder, {{"w", {4, 4096}, values}}, /*ranks=*/1);
  CheckpointReader reader(folder);
  const SavedTensor& saved = reader.index().tensors[0];
  // The last element of row 1's third quarter.
  flipBit(folder / "shards-1" / shardName(0), saved.slices[0].offset + int64_t{4096 + 3071} * 4);
  std::vector<float> quarter(4096);
  const auto read = [&](int64_t which) {
    reader.read(saved, {{4, 4, 1024}, {{0, 4}, {which, which + 1}, {0, 1024}}}, {0, 4096},
                reinterpret_cast<std::byte*>(quarter.data()));
  };
  for (const int which : {0, 1, 3}) {
    read(which);
    EXPECT_EQ(quarter[1024], values[4096 + which * 1024]);
  }
  EXPECT_THAT(refusalOf([&] { read(2); }), mentions("rank-00000", "parameter/w"));
}

TEST_F(Format, MissingCutOffAndSwappedFilesAreRefusedByName) {
  const auto refusal = [&] { return refusalOf([&] { readWhole(folder, "w"); }); };
  EXPECT_THAT(refusal(), mentions(folder.string(), "No such file"));
  saveTensors(folder, {{"w", {3, 20}, ramp(60, 0)}}, 2, {{"config.json", "{}"}});
  saveTensors(scratch.path() / "other", {{"w", {3, 20}, ramp(60, 1)}});

  writeFileAtomically(shard, readFile(scratch.path() / "other/shards-1" / shardName(1)));
  EXPECT_THAT(refusal(), mentions(shard.string(), "another checkpoint"));
  flipBit(folder / "shards-1/model/config.json", 0);
  EXPECT_THAT(refusal(), mentions("config.json", "damaged"));
  resize_file(shard, file_size(shard) - 1);
  EXPECT_THAT(refusal(), mentions(shard.string(), "cut off"));
  fs::remove(shard);
  EXPECT_THAT(refusal(), mentions(shard.string(), "No such file"));
  resize_file(indexFile, 100);
  EXPECT_THAT(refusal(), mentions(indexFile.string(), "cut off"));
  fs::remove(indexFile);
  EXPECT_THAT(refusal(), mentions(folder.string(), "not a weight checkpoint"));
}

TEST_F(Format, HasVersion2OnlyWithAStackedTensor) {
  saveTensors(folder, {{"e.{0..2}.w", {3, 2}, ramp(6, 0)}});
  EXPECT_THAT(readFile(indexFile), mentions("\"format_version\": 1,"));
  CheckpointIndex index = CheckpointReader(folder).index();
  EXPECT_FALSE(index.tensors[0].isStacked);
  index.tensors[0].isStacked = true;
  EXPECT_THAT(toJson(index), mentions("\"format_version\": 2,"));
  EXPECT_TRUE(CheckpointReader(folder, toJson(index)).index().tensors[0].isStacked);
  index.tensors[0].name = "e.{0..3}.w";
  EXPECT_THAT(refusalOf([&] { CheckpointReader(folder, toJson(index)); }),
              mentions("e.{0..3}.w", "does not match its shape"));
}

TEST_F(Format, ANewerVersionIsRefusedWhateverElseItHas) {
  create_directory(folder);
  writeFileAtomically(indexFile, R"({"format": "partita-weights", "format_version": 3})");
  EXPECT_THAT(refusalOf([&] { readWhole(folder, "w"); }), mentions("version 3", "newer"));
  EXPECT_THAT(refusalOf([&] { saveTensors(folder, {}); }), mentions("version 3"));
}

TEST_F(Format, AnIndexWithWindowsLineEndsIsNoDamage) {
  saveTensors(folder, {{"w", {2}, {1, 2}}});
  std::string text = "\xef\xbb\xbf";
  for (const char letter : readFile(indexFile)) text += letter == '\n' ? "\r\n" : concat(letter);
  writeFileAtomically(indexFile, text);
  EXPECT_THAT(readWhole(folder, "w"), ElementsAre(1, 2));
}

TEST_F(Format, APathThatLeavesTheFolderIsRefused) {
  saveTensors(folder, {{"w", {2}, {1, 2}}}, 2, {{"config.json", "{}"}});
  for (const std::string name : {"../x", "/x", "a/../../x"}) {
    EXPECT_THAT(refusalAfter([&](CheckpointIndex& index) { index.shards[0].name = name; }),
                mentions(name, "inside its folder"));
    EXPECT_THAT(refusalAfter([&](CheckpointIndex& index) { index.modelFiles[0].name = name; }),
                mentions(name, "inside its folder"));
    EXPECT_THAT(
        refusalAfter([&](CheckpointIndex& index) { index.tensors[0].slices[0].file = name; }),
        mentions(name, "no shard"));
  }
}

TEST_F(Format, SlicesMustHoldEachElementOnce) {
  saveTensors(folder, {{"w", {3, 20}, ramp(60, 0)}});
  const auto after = [&](const std::function<void(SavedTensor&)>& change) {
    return refusalAfter([&](CheckpointIndex& index) { change(index.tensors[0]); });
  };
  EXPECT_THAT(after([](SavedTensor& w) { w.slices.pop_back(); }), mentions("60", "hold 30"));
  EXPECT_THAT(after([](SavedTensor& w) { w.slices[1].box[1] = {9, 19}; }), mentions("overlap"));
  EXPECT_THAT(after([](SavedTensor& w) { w.slices[1].box[1] = {11, 21}; }), mentions("outside"));
  EXPECT_THAT(after([](SavedTensor& w) { w.slices[1].offset += 8; }), mentions("outside its file"));
  EXPECT_THAT(after([](SavedTensor& w) { w.factors = {3, 21}; }), mentions("factors"));
  EXPECT_THAT(after([](SavedTensor& w) { w.shape = {1LL << 40, 1LL << 40}; }),
              mentions("impossible"));
  EXPECT_THAT(refusalAfter([](CheckpointIndex& index) {
                index.tensors.push_back(index.tensors[0]);
                index.tensors[1].role = SavedRole::Frozen;
              }),
              mentions("twice"));
}

}  // namespace
}  // namespace partita
