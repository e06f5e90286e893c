#include <algorithm>
#include <fstream>
#include <numeric>

#include "base/tensors/tensor_formats.h"
#include "base/tensors/tensor_reader.h"
#include "tests/runtime/train/tracing_folder.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAreArray;

Values upTo(int end) {
  Values values(end);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// With six ranks, two supply none of a step's four rows.
class Data : public TracingFolder, public testing::WithParamInterface<Shape> {
 protected:
  Data() {
    makeFolder(tokenModel(GetParam()));
    writeTensors(at("nine"), {tokenRows(0, 9)});
  }
};
INSTANTIATE_TEST_SUITE_P(Meshes, Data, testing::Values(Shape{1, 1}, Shape{3, 2}, Shape{2, 1, 2}));

class DataOnOneRank : public TracingFolder {
 protected:
  DataOnOneRank() { makeFolder(tokenModel({1, 1})); }
};

TEST_P(Data, FilesOfAnyFormatAreOneTableAndAShortBatchIsPadded) {
  const std::vector<uint8_t> mask = {1, 1, 1, 0, 0, 1};
  writeTensors(at("a"), {tokenRows(0, 3), makeTensor("attention_mask", DType::U8, {3, 2}, mask)});
  writeTensors(at("empty.npz"), {tokenRows(3, 3)});
  writeTensors(at("b.npz"), {tokenRows(3, 5), tokenRows(50, 52, "labels")});
  writeTensors(at("tokens.npy"), {tokenRows(5, 6)});
  train("--data a --data empty.npz b.npz --data tokens.npy --steps 9 --lr 0 --log log");
  const std::vector<Record> trace = read("trace");
  EXPECT_THAT(rowsSeen(), ElementsAre(0, 1, 2, 3, 4, 5, testing::Ge(4), testing::Ge(4)));
  EXPECT_THAT(trace.at(0).at("attention_mask"), ElementsAre(1, 1, 1, 0, 0, 1, 1, 1));
  EXPECT_THAT(allOf(trace, "labels"),
              ElementsAre(0, 1, 1, -100, -100, 3, 50, 51, 51, 52, 5, 6, -100, -100, -100, -100));
  EXPECT_THAT(allOf(read("log"), "loss"), ElementsAre(testing::DoubleNear(106.0 / 6, 1e-5), 28.5));
}

TEST_P(Data, AShortBatchCanBeDroppedOrRefused) {
  train("--data nine --steps 9 --epochs 2 --last-batch drop");
  EXPECT_THAT(rowsSeen(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(errorOf("train --data nine --steps 3 --last-batch error"),
              mentions("nine", "9 rows", "--last-batch"));
  EXPECT_THAT(read("trace"), IsEmpty());
  train("--data nine --steps 2 --last-batch error");
}

TEST_P(Data, AShuffleIsNewEachEpochAndAlikeOnEveryLayout) {
  writeTensors(at("data"), {tokenRows(0, 48)});
  train("--data data --steps 24 --epochs 2 --shuffle 7");
  const Values rows = rowsSeen();
  ASSERT_EQ(rows.size(), 96);
  const Values first(rows.begin(), rows.begin() + 48), second(rows.begin() + 48, rows.end());
  EXPECT_THAT(first, UnorderedElementsAreArray(upTo(48)));
  EXPECT_THAT(second, UnorderedElementsAreArray(upTo(48)));
  EXPECT_NE(first, upTo(48));
  EXPECT_NE(first, second);
  makeFolder(tokenModel({1, 1}), "alone");
  train("--data data --steps 12 --shuffle 7", "alone");
  EXPECT_EQ(rowsSeen(), first);
  train("--data data --steps 12 --shuffle 8", "alone");
  EXPECT_NE(rowsSeen(), first);
}

TEST_P(Data, ABadValueLateInTheDataIsRefusedBeforeAnythingIsWritten) {
  writeTensors(at("label"), {tokenRows(0, 3), tokenRows(97, 100, "labels")});
  writeTensors(at("token"), {tokenRows(67, 70)});
  writeFileAtomically(at("log"), "kept");
  const std::string options = " --steps 3 --save ckpt --save-every 1 --log log";
  EXPECT_THAT(errorOf("train --data nine label" + options),
              mentions("label: row 2 of labels", "100", "0 to 99"));
  EXPECT_THAT(errorOf("train --data nine token --shuffle 1" + options),
              mentions("token: row 2 of input_ids", "70", "embedding"));
  EXPECT_THAT(errorOf("train --data nine --eval-data token" + options), mentions("token: row 2"));
  EXPECT_FALSE(fs::exists(at("ckpt")));
  EXPECT_EQ(readFile(at("log")), "kept");
  train("--data nine label --steps 2");
}

TEST_P(Data, MsePaddingRepeatsARealRowAndMarksIt) {
  makeFolder(regressionModel(GetParam()));
  writeTensors(at("data"), {counting("x", {5, 2}), counting("y", {5, 1}), counting("labels", {5})});
  train("--data data --steps 2");
  const Record last = read("trace").at(1);
  EXPECT_THAT(last.at("x"), ElementsAre(8, 9, 8, 9, 8, 9, 8, 9));
  EXPECT_THAT(last.at("partita.real_rows"), ElementsAre(1, 0, 0, 0));
}

TEST_P(Data, ColumnsOfUnequalRowsStayTogether) {
  makeFolder(regressionModel(GetParam(), 6));
  writeTensors(at("data"),
               {counting("x", {22, 2}), counting("y", {33, 1}), counting("labels", {22})});
  EXPECT_THAT(errorOf("train --data data --steps 6"), mentions("padding", "--last-batch drop"));
  train("--data data --steps 6 --last-batch drop --shuffle 3");
  Values steps;
  for (const Record& step : read("trace")) {
    const double s = steps.emplace_back(step.at("labels")[0] / 4);
    EXPECT_THAT(step.at("labels"), ElementsAre(4 * s, 4 * s + 1, 4 * s + 2, 4 * s + 3));
    EXPECT_EQ(step.at("x").back(), 8 * s + 7);
    EXPECT_EQ(step.at("y").back(), 6 * s + 5);
  }
  EXPECT_THAT(steps, UnorderedElementsAreArray(upTo(5)));
  writeTensors(at("data"), {counting("x", {8, 2}), counting("y", {6, 1}), counting("labels", {8})});
  EXPECT_THAT(errorOf("train --data data --steps 1"),
              mentions("data: ", "unequal numbers of steps", "x has 8 rows", "y has 6 rows"));
}

TEST_F(DataOnOneRank, RefusesColumnsThatDoNotSuitTheModel) {
  const auto refusalOfFile = [&](const std::vector<HostTensor>& columns) {
    writeTensors(at("bad"), columns);
    return errorOf("train --data bad --steps 1");
  };
  const HostTensor ids = tokenRows(0, 4);
  EXPECT_THAT(refusalOfFile({tokenRows(0, 4, "tokens")}), mentions("bad: ", "input_ids", "tokens"));
  EXPECT_THAT(refusalOfFile({counting("input_ids", {4, 3})}), mentions("[4, 3]", "[rows, 2]"));
  EXPECT_THAT(refusalOfFile({counting("input_ids", {})}), mentions("[]", "[rows, 2]"));
  EXPECT_THAT(refusalOfFile({counting("input_ids", {4, 2})}), mentions("row 1", "integers"));
  EXPECT_THAT(refusalOfFile({ids, tokenRows(0, 3, "labels")}), mentions("unequal", "row 3"));
  EXPECT_THAT(refusalOfFile({ids, tokenRows(0, 4, "label")}), mentions("rename it to labels"));
  EXPECT_THAT(refusalOfFile({ids, tokenRows(-2, 2, "labels")}), mentions("row 0", "-2"));
  EXPECT_THAT(refusalOfFile({ids, tokenRows(0, 4, "position_ids")}), mentions("position_ids"));
  EXPECT_THAT(refusalOfFile({tokenRows(0, 4, "position_ids")}), mentions("input_ids", "missing"));
  EXPECT_THAT(refusalOfFile({tokenRows(0, 0)}), mentions("bad: ", "no rows"));
  EXPECT_THAT(refusalOfFile({}), mentions("bad: ", "no columns"));
  EXPECT_THAT(errorOf("train --data absent --steps 1"), mentions("absent"));
  writeTensors(at("good"), {ids, counting("weights", {1})});
  EXPECT_THAT(train("--data good --steps 1").err, mentions("note: ignoring weights"));
}

TEST_F(DataOnOneRank, NpyFilesNamedAfterColumnsLieSideBySide) {
  for (const int part : {0, 1}) {
    fs::create_directory(at(concat(part)));
    writeTensors(at(concat(part, "/input_ids.npy")), {tokenRows(part * 2L, part * 2 + 2)});
    writeTensors(at(concat(part, "/labels.npy")), {tokenRows(part * 2 + 10, part * 2 + 12)});
  }
  train("--data 0/input_ids.npy 0/labels.npy 1/labels.npy 1/input_ids.npy --steps 1");
  EXPECT_THAT(rowsSeen(), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(allOf(read("trace"), "labels", 2), ElementsAre(10, 11, 12, 13));
  fs::rename(at("0/labels.npy"), at("label.npy"));
  EXPECT_THAT(errorOf("train --data 0/input_ids.npy label.npy --steps 1"), mentions("label.npy"));
}

TEST_F(DataOnOneRank, AFileFarLargerThanMemoryTakesNone) {
  constexpr int64_t kRows = int64_t{1} << 36;
  const std::string header = concat(R"({"input_ids":{"dtype":"I64","shape":[)", kRows,
                                    R"(,2],"data_offsets":[0,)", kRows * 16, "]}}");
  writeFileAtomically(at("terabyte"), toLittleEndian(header.size(), 8) + header);
  fs::resize_file(at("terabyte"), 8 + header.size() + kRows * 16);
  train("--data terabyte --steps 50 --shuffle 1");
  EXPECT_EQ(rowsSeen(), Values(200, 0));
  const Record figures = recordsIn(train("--data terabyte --benchmark 1").out).at(0);
  EXPECT_LT(figures.at("resident_bytes")[0], 200 << 20);
}

TEST(TensorReader, ReadsRowsOfWhatNumPyWrites) {
  TensorReader reader;
  for (const char* file : {"matrix.npy", "column_major_big_endian.npy", "stored.npz",
                           "deflated.npz", "tensors.safetensors"}) {
    SCOPED_TRACE(file);
    const std::vector<FileTensor> tensors =
        reader.list(fs::path(PARTITA_SOURCE_DIR) / "tests/base/tensors/data" / file);
    const auto matrix = std::ranges::find_if(
        tensors, [](const FileTensor& tensor) { return tensor.stored.shape == Shape{2, 3}; });
    ASSERT_NE(matrix, tensors.end());
    EXPECT_THAT(toDoubles(reader.read(*matrix, {1, 2})), ElementsAre(4, 5, 6.25));
    EXPECT_THAT(toDoubles(reader.read(*matrix, {0, 2})), ElementsAre(1.5, -2, 3, 4, 5, 6.25));
  }
}

TEST_F(DataOnOneRank, ReadsAColumnMajorArrayOfThreeDimensions) {
  writeTensors(at("cube.npy"), {counting("", {2, 2, 3})});
  std::string npy = readFile(at("cube.npy"));
  npy.replace(npy.find("False"), 5, "True ");
  writeFileAtomically(at("cube.npy"), npy);
  TensorReader reader;
  EXPECT_THAT(toDoubles(reader.read(reader.list(at("cube.npy")).at(0), {1, 2})),
              ElementsAre(1, 5, 9, 3, 7, 11));
}

}  // namespace
}  // namespace partita
