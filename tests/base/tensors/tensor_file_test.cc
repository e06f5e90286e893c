#include "base/tensors/tensor_file.h"

#include <gmock/gmock.h>

#include <fstream>
#include <map>
#include <numeric>

#include "base/tensors/tensor_formats.h"
#include "base/tensors/tensor_reader.h"
#include "tests/base/tensors/tensors.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

fs::path sample(const char* name) {
  return fs::path(PARTITA_SOURCE_DIR "/tests/base/tensors/data") / name;
}

std::map<std::string, HostTensor> readByName(const fs::path& path) {
  std::map<std::string, HostTensor> tensors;
  for (const HostTensor& tensor : readTensors(path)) tensors[tensor.name] = tensor;
  return tensors;
}

void expectTheMatrix(const HostTensor& tensor) {
  EXPECT_EQ(tensor.shape, (Shape{2, 3}));
  EXPECT_THAT(toDoubles(tensor), ElementsAre(1.5, -2, 3, 4, 5, 6.25));
}

void expectTheSamples(const fs::path& path) {
  SCOPED_TRACE(path);
  const std::map<std::string, HostTensor> tensors = readByName(path);
  ASSERT_EQ(tensors.size(), 4);
  expectTheMatrix(tensors.at("matrix"));
  EXPECT_THAT(toDoubles(tensors.at("ids")), ElementsAre(7, -8, 0x1p40));
  EXPECT_EQ(tensors.at("mask").type, DType::Bool);
  EXPECT_THAT(toDoubles(tensors.at("mask")), ElementsAre(1, 0));
  EXPECT_EQ(tensors.at("scalar").type, DType::F16);
  EXPECT_EQ(tensors.at("scalar").shape, Shape{});
  EXPECT_THAT(toDoubles(tensors.at("scalar")), ElementsAre(0.5));
}

class TensorFile : public testing::Test {
 protected:
  fs::path holding(const std::string& bytes) const {
    // Some file systems flush a file that is overwritten, which is slow.
    fs::remove(folder.path() / "given");
    std::ofstream(folder.path() / "given", std::ios::binary) << bytes;
    return folder.path() / "given";
  }
  std::string refusalFor(const std::string& bytes) const {
    return refusalOf([&] { readTensors(holding(bytes)); });
  }
  // With eight bytes of data.
  std::string refusalForHeader(const std::string& json) const {
    return refusalFor(toLittleEndian(json.size(), 8) + json + "12345678");
  }

  const TemporaryFolder folder;
};

TEST_F(TensorFile, ReadsWhatNumPyAndSafetensorsWrite) {
  for (const char* name : {"stored.npz", "deflated.npz", "streamed.npz", "tensors.safetensors"}) {
    expectTheSamples(sample(name));
  }
  for (const char* name : {"matrix.npy", "column_major_big_endian.npy"}) {
    expectTheMatrix(readByName(sample(name)).at(""));
  }
}

// Every size and offset of this file is in a zip64 field.
TEST_F(TensorFile, ReadsAnArchiveThatTheFirstReleaseWrote) {
  expectTheMatrix(readByName(sample("first_release.npz")).at("matrix"));
}

TEST_F(TensorFile, ReadsAnArchiveThatWasPaddedToABlock) {
  expectTheSamples(holding(readFile(sample("stored.npz")) + std::string(100, '\0')));
}

TEST_F(TensorFile, IsRecognisedByItsContentsNotItsName) {
  expectTheSamples(holding(readFile(sample("deflated.npz"))));
}

TEST_F(TensorFile, ListsWhereEachTensorLies) {
  const std::string bytes = readFile(sample("tensors.safetensors"));
  const std::vector<StoredTensor> stored = listSafetensors(sample("tensors.safetensors"));
  const auto ids = std::ranges::find(stored, "ids", &StoredTensor::name);
  ASSERT_NE(ids, stored.end());
  EXPECT_EQ(bytes.substr(ids->offset, 16), bytesOf<int64_t>({7, -8}));
}

TEST_F(TensorFile, ReadsBackWhatItWrites) {
  for (const char* name : {"out.safetensors", "out.npz"}) {
    writeTensors(folder.path() / name, readTensors(sample("stored.npz")));
    expectTheSamples(folder.path() / name);
    writeTensors(folder.path() / name, {{"é/\"empty\"\n", DType::I8, {0, 3}}});
    EXPECT_EQ(readByName(folder.path() / name).at("é/\"empty\"\n").shape, (Shape{0, 3}));
    writeTensors(folder.path() / name, {});
    EXPECT_TRUE(readTensors(folder.path() / name).empty());
  }
}

TEST_F(TensorFile, ReadsRowsOfALargeArchiveWhereTheyLie) {
  std::vector<int32_t> values(size_t{3} << 18);
  std::iota(values.begin(), values.end(), 0);
  const fs::path path = folder.path() / "large.npz";
  writeTensors(path, {makeTensor<int32_t>("first", DType::I32, {1}, {-1}),
                      makeTensor<int32_t>("large", DType::I32, {std::ssize(values)}, values)});
  EXPECT_EQ(asText(readByName(path).at("large").bytes), bytesOf<int32_t>(values));
  TensorReader reader;
  const FileTensor large = reader.list(path).at(1);
  EXPECT_EQ(large.file, path);
  EXPECT_THAT(toDoubles(reader.read(large, {700'000, 700'002})), ElementsAre(700'000, 700'001));
}

TEST_F(TensorFile, NamesTheMemberWhoseValuesAreDamaged) {
  std::string bytes = readFile(sample("stored.npz"));
  bytes[bytes.find(bytesOf<int64_t>({7, -8}))] = 9;
  EXPECT_THAT(refusalFor(bytes), mentions("given", "ids.npy", "checksum"));
}

TEST_F(TensorFile, WidensBf16ForNumPy) {
  for (const char* name : {"out.npy", "out.npz"}) {
    writeTensors(folder.path() / name, {makeTensor<uint16_t>("x", DType::BF16, {1}, {0xc020})});
    const HostTensor tensor = readTensors(folder.path() / name).at(0);
    EXPECT_EQ(tensor.type, DType::F32);
    EXPECT_THAT(toDoubles(tensor), ElementsAre(-2.5));
  }
}

TEST_F(TensorFile, RefusesNamesThatAFormatCannotHold) {
  const auto refusal = [](const char* path, const std::vector<std::string>& names) {
    return refusalOf([&] { checkTensorNames(path, names); });
  };
  EXPECT_THAT(refusal("x.npy", {"a", "b"}), mentions("x.npy", "one tensor"));
  EXPECT_THAT(refusal("x.npz", {"a", "a"}), mentions("two tensors"));
  EXPECT_THAT(refusal("x.npz", {std::string("a\0b", 3)}), mentions("a\\x00b", ".safetensors"));
  EXPECT_THAT(refusal("x", {"__metadata__"}), mentions("__metadata__", ".npz"));
  EXPECT_THAT(refusal("x", {"\xff"}), mentions("\\xff"));
}

TEST_F(TensorFile, IsRefusedByNameWhereverItIsCutOff) {
  for (const char* name : {"matrix.npy", "stored.npz", "deflated.npz", "tensors.safetensors"}) {
    const std::string whole = readFile(sample(name));
    for (size_t size = 0; size < whole.size(); ++size) {
      ASSERT_THAT(refusalFor(whole.substr(0, size)), mentions("given")) << name << " at " << size;
    }
  }
}

TEST_F(TensorFile, NeverReadsADamagedArchiveAsOtherValues) {
  for (const char* name : {"stored.npz", "deflated.npz"}) {
    const std::string whole = readFile(sample(name));
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(~damaged[at]);
      if (refusalFor(damaged).empty()) expectTheSamples(folder.path() / "given");
    }
  }
}

TEST_F(TensorFile, RefusesSafetensorsHeadersThatLie) {
  const auto entry = [](const char* type, const char* shape, const char* span) {
    return concat(R"({"dtype": ")", type, R"(", "shape": )", shape, R"(, "data_offsets": )", span,
                  "}");
  };
  const auto refusal = [&](const char* type, const char* shape, const char* span) {
    return refusalForHeader(concat(R"({"w": )", entry(type, shape, span), "}"));
  };
  EXPECT_EQ(refusal("F32", "[2]", "[0, 8]"), "");
  EXPECT_THAT(refusal("F32", "[1]", "[0, 8]"), mentions("tensor w", "4 bytes"));
  EXPECT_THAT(refusal("F32", "[2]", "[4, 12]"), mentions("tensor w", "cut off"));
  EXPECT_THAT(refusal("F32", "[-2]", "[0, 8]"), mentions("shape"));
  EXPECT_THAT(refusal("F32", "[4294967296, 4294967296]", "[0, 0]"), mentions("impossible"));
  EXPECT_EQ(refusal("F8_E4M3", "[8]", "[0, 8]"), "");
  EXPECT_THAT(refusal("C64", "[1]", "[0, 8]"), mentions("C64"));
  const std::string both = entry("F32", "[2]", "[0, 8]");
  EXPECT_THAT(refusalForHeader(concat(R"({"a": )", both, R"(, "b": )", both, "}")),
              mentions("overlaps"));
  EXPECT_THAT(refusalForHeader(R"({"w": 3})"), mentions("dtype"));
  EXPECT_THAT(refusalForHeader("[1, 2]"), mentions("JSON object"));
}

TEST_F(TensorFile, RefusesWhatHoldsNoNumbers) {
  EXPECT_THAT(refusalFor(readFile(sample("strings.npy"))), mentions("<U1"));
  EXPECT_THAT(refusalFor(readFile(sample("matrix.npy")) + "more"), mentions("too long"));
  EXPECT_THAT(refusalFor("input_ids,mask\n1,1\n"), mentions("not a safetensors file"));
}

}  // namespace
}  // namespace partita
