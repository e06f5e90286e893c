#include <nlohmann/json.hpp>

#include "tests/base/checkpoints/support.h"
#include "tools/partita/checkpoint/command.h"
#include "tools/partita/checkpoint/convert.h"
#include "tools/partita/checkpoint/export.h"

namespace partita::checkpoint {
namespace {

using Json = nlohmann::json;
using testing::ContainsRegex;
using testing::ElementsAre;

class Tool : public testing::Test {
 protected:
  static std::string run(const std::vector<std::string>& words) {
    std::ostringstream out;
    runCommand(words, out);
    return out.str();
  }
  static std::string refusal(const std::vector<std::string>& words) {
    return refusalOf([&] { run(words); });
  }
  void saveModel() const {
    saveTensors(saved,
                {{"w", {2, 3}, {0, 1, 2, 3, 4, 70001}},
                 {"w", {2, 3}, ramp(6, 0), DType::F32, SavedRole::FirstMoment},
                 {"norm", {3}, {1, 2, 3}, DType::BF16, SavedRole::Frozen},
                 {"ids", {2}, {8, 9}, DType::I64, SavedRole::Unused}},
                2, {{"config.json", R"({"torch_dtype": "bfloat16"})"}, {"vocab.txt", "a\r\nb"}});
  }
  std::map<std::string, HostTensor> exportedIn(
      const std::string& file = "model.safetensors") const {
    std::map<std::string, HostTensor> tensors;
    for (const HostTensor& tensor : readTensors(folder / file)) tensors[tensor.name] = tensor;
    return tensors;
  }
  Json jsonIn(const std::string& file) const { return Json::parse(readFile(folder / file)); }

  const TemporaryFolder scratch;
  const fs::path saved = scratch.path() / "ckpt", folder = scratch.path() / "exported";
};

TEST_F(Tool, ShowsWhichSliceLiesInWhichFile) {
  saveModel();
  const std::string text = run({"show", saved});
  EXPECT_THAT(text, mentions("Step 7, saved by 2 devices: 11 parameters, 6 of them trained"));
  EXPECT_THAT(text, ContainsRegex(R"(w +first_moment +f32 +\[2, 3] +\[:, 1:3] +rank-00001)"));

  const Json shown = Json::parse(run({"show", "--json", saved}));
  EXPECT_EQ(shown["step"], 7);
  EXPECT_EQ(shown["tensors"][2]["slices"][1], Json::parse(R"({"box": [[0, 2], [1, 3]],
      "file": "shards-1/rank-00001.safetensors", "key": "parameter/w"})"));
}

TEST_F(Tool, ExportsTheWholeModelAsSavedAndNoOptimizerState) {
  saveModel();
  EXPECT_THAT(run({"export", saved, "-o", folder}), mentions("3 tensors"));
  const auto tensors = exportedIn();
  EXPECT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors.at("w").shape, (Shape{2, 3}));
  EXPECT_THAT(toDoubles(tensors.at("w")), ElementsAre(0, 1, 2, 3, 4, 70001));
  EXPECT_EQ(tensors.at("norm").type, DType::BF16);
  EXPECT_THAT(readFile(folder / "model.safetensors"),
              mentions(R"("__metadata__":{"format":"pt"})"));
  EXPECT_EQ(jsonIn("config.json"), Json::parse(R"({"torch_dtype": "float32"})"));
  EXPECT_EQ(readFile(folder / "vocab.txt"), "a\r\nb");
}

TEST_F(Tool, NeverRoundsARoutersCorrectionBias) {
  const std::string bias = "gate.e_score_correction_bias";
  saveTensors(saved,
              {{"w", {2}, {1, 2}}, {bias, {2}, {5.00390625, 5}, DType::F32, SavedRole::Frozen}}, 2,
              {{"config.json", "{}"}});
  run({"export", saved, "-o", folder, "--dtype", "bf16"});
  EXPECT_THAT(toDoubles(exportedIn().at(bias)), ElementsAre(5.00390625, 5));
  EXPECT_EQ(exportedIn().at("w").type, DType::BF16);
  EXPECT_EQ(jsonIn("config.json")["dtype"], "bfloat16");
}

TEST_F(Tool, ConvertsOnlyFloatsAndKeepsTheLastExportOnAnOverflow) {
  saveModel();
  run({"export", saved, "--output=" + folder.string(), "--dtype", "bf16"});
  EXPECT_THAT(refusal({"export", saved, "-o", folder, "--dtype=f16"}),
              mentions("w", "70001", "f16"));
  EXPECT_THAT(toDoubles(exportedIn().at("w")), ElementsAre(0, 1, 2, 3, 4, 70144));
  EXPECT_EQ(exportedIn().at("ids").type, DType::I64);
  EXPECT_EQ(jsonIn("config.json")["torch_dtype"], "bfloat16");
  EXPECT_THAT(namesIn(scratch.path()), ElementsAre("ckpt", "exported"));
}

TEST_F(Tool, ALargeModelGetsAnIndexInPlaceOfAnEarlierExport) {
  saveModel();
  run({"export", saved, "-o", folder});
  CheckpointReader reader(saved);
  exportModel(reader, folder, {.largestFileBytes = 22});
  EXPECT_FALSE(exists(folder / "model.safetensors"));
  EXPECT_EQ(jsonIn("model.safetensors.index.json"), Json::parse(R"({
      "metadata": {"total_size": 46},
      "weight_map": {"ids": "model-00001-of-00002.safetensors",
                     "norm": "model-00001-of-00002.safetensors",
                     "w": "model-00002-of-00002.safetensors"}})"));
  EXPECT_THAT(toDoubles(exportedIn("model-00001-of-00002.safetensors").at("norm")),
              ElementsAre(1, 2, 3));
}

TEST_F(Tool, AnOutputEmbeddingThatWasTrainedApartIsUntied) {
  saveTensors(saved, {{"lm_head.decoder.weight", {2}, {1, 2}}, {"lm_head.bias", {2}, {3, 4}}}, 2,
              {{"config.json", "{}"}});
  run({"export", saved, "-o", folder});
  EXPECT_EQ(jsonIn("config.json")["tie_word_embeddings"], false);
  EXPECT_THAT(toDoubles(exportedIn().at("lm_head.decoder.bias")), ElementsAre(3, 4));
}

TEST_F(Tool, RefusesAForeignFolderAndADamagedCheckpoint) {
  saveModel();
  EXPECT_THAT(refusal({"export", saved, "-o", saved}), mentions("neither empty nor"));
  create_directory(folder);
  writeFileAtomically(folder / "model.safetensors", "mine");
  EXPECT_THAT(refusal({"export", saved, "-o", folder}),
              mentions(folder.string(), "earlier export"));
  EXPECT_EQ(readFile(folder / "model.safetensors"), "mine");

  remove_all(folder);
  flipBit(saved / "shards-1" / shardName(1),
          CheckpointReader(saved).find("w", SavedRole::Parameter)->slices[1].offset);
  EXPECT_THAT(refusal({"export", saved, "-o", folder}), mentions("rank-00001", "damaged"));
  EXPECT_THAT(namesIn(scratch.path()), ElementsAre("ckpt"));
}

TEST_F(Tool, RefusesABadCommandLine) {
  EXPECT_THAT(refusal({}), mentions("show, convert and export"));
  EXPECT_THAT(refusal({"list"}), mentions("unknown command", "list"));
  EXPECT_THAT(refusal({"convert", "a"}), mentions("needs --to"));
  EXPECT_THAT(refusal({"convert", "a", "--to", "b"}), mentions("needs -o"));
  EXPECT_THAT(refusal({"show"}), mentions("needs a checkpoint"));
  EXPECT_THAT(refusal({"show", "a", "b"}), mentions("unexpected argument b"));
  EXPECT_THAT(refusal({"show", "a", "--dtype", "f32"}), mentions("unknown option --dtype"));
  EXPECT_THAT(refusal({"show", "a", "--json=no"}), mentions("takes no value"));
  EXPECT_THAT(refusal({"export", "a"}), mentions("needs -o"));
  EXPECT_THAT(refusal({"export", "a", "-o"}), mentions("--output needs a value"));
  EXPECT_THAT(refusal({"export", "a", "-o", "b", "--output", "c"}), mentions("also given as b"));
  EXPECT_THAT(refusal({"export", "a", "-o", "b", "--dtype", "i8"}), mentions("i8", "bf16"));
  EXPECT_THAT(run({"export", "--help"}), mentions("--dtype"));
}

TEST_F(Tool, SavesConvertsAndExportsATensorOf1GiBWithin256MiB) {
  constexpr int64_t kSide = 16384;
  const pid_t child = startChild([&] {
    const Shape shape = {kSide, kSide};
    CheckpointUpdate update(saved);
    CheckpointIndex index;
    for (int rank = 0; rank < 4; ++rank) {
      const auto source = [=](int64_t, int64_t count, std::byte* into) {
        std::fill_n(reinterpret_cast<float*>(into), count, rank);
      };
      index.add(writeShard(update.files(), rank,
                           {{{"w", {}, shape, DType::F32, DType::F32, shape},
                             {{0, kSide}, sliceOf(kSide, 4, rank)},
                             source}}));
    }
    update.commit(index);
    const fs::path rows = scratch.path() / "rows";
    convertCheckpoint(saved,
                      {.mesh = {{3}}, .parameters = {{"w", shape, {3, 1}, shape, {{{0}, {}}}}}},
                      "plan", rows);
    run({"export", rows, "-o", folder});
  });
  rusage usage = {};
  ASSERT_EQ(exitStatusOf(child, &usage), 0);
  EXPECT_LT(usage.ru_maxrss, 256 * 1024);
  const InputFile file(folder / "model.safetensors");
  std::vector<float> lastRow(kSide);
  file.read(file.size() - kSide * 4, kSide * 4, lastRow.data());
  for (int64_t column = 0; column < kSide; ++column)
    ASSERT_EQ(lastRow[column], column / (kSide / 4));
}

}  // namespace
}  // namespace partita::checkpoint
