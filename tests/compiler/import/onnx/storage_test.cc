// Where weights are found, and where they may not be.

#include <fstream>

#include "base/support/error.h"
#include "ir/dialect/types.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;

std::string bytesOf(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// Its weight `w` is two floats from byte `offset` of `location`.
ModelText externalModel(const std::string& location, const std::string& nodes = "y = Neg(w)",
                        int64_t offset = 4) {
  return {"() => (float y) {" + nodes + "}", 18,
          concat("graph { initializer { name: 'w' data_type: 1 dims: 2 data_location: EXTERNAL ",
                 "external_data { key: 'location' value: '", location, "' } ",
                 "external_data { key: 'offset' value: '", offset, "' } } }")};
}

class OnnxStorage : public OnnxTest {
 protected:
  ir::ParameterOp weight() const { return llvm::cast<ir::ParameterOp>(opNamed("w")); }
  const std::string data = bytesOf({0, 1, 2});
};

TEST_F(OnnxStorage, ExternalDataIsReadAtItsOffset) {
  write("data/w.bin", data);
  import(externalModel("./data/w.bin"));
  EXPECT_TRUE(gives({2}, {-1, -2}));
}

TEST_F(OnnxStorage, ExternalDataMayLieBeyondFourGigabytes) {
  constexpr int64_t kHole = int64_t{5} << 30;
  const fs::path file = write("w.bin", "");
  fs::resize_file(file, kHole);
  std::ofstream(file, std::ios::app | std::ios::binary) << data;
  import(externalModel("w.bin", "y = Neg(w)", kHole + 4));
  EXPECT_TRUE(gives({2}, {-1, -2}));
}

TEST_F(OnnxStorage, AMissingDataFileMattersOnlyWhenAValueIsNeeded) {
  import(externalModel("w.bin"));
  EXPECT_EQ(weight().getFile()->str(), fs::canonical(folder.path()) / "w.bin");
  EXPECT_THAT(refusalOf(externalModel("w.bin", "s = Cast<to = 7>(w) y = ConstantOfShape(s)")),
              mentions("w.bin", "cannot be read"));
}

TEST_F(OnnxStorage, AShortDataFileAndAPointerAreRefused) {
  write("w.bin", data.substr(0, 11));
  EXPECT_THAT(refusalOf(externalModel("w.bin")), mentions("initializer w", "w.bin", "cut off"));
  write("w.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(refusalOf(externalModel("w.bin")), mentions("w.bin", "LFS"));
}

TEST_F(OnnxStorage, DataOutsideTheFolderIsRefused) {
  const fs::path outside = write("outside.bin", data);
  fs::create_directory(folder.path() / "model");
  fs::create_symlink(outside, folder.path() / "model/link.bin");
  fs::create_directory_symlink(folder.path(), folder.path() / "model/up");
  for (const std::string& location : std::vector<std::string>{
           "../outside.bin", "a/../../outside.bin", outside, "link.bin", "up/outside.bin"}) {
    EXPECT_THAT(refusalOfFile(write("model/m.onnx", serialize(externalModel(location)))),
                mentions(location, "outside the model's folder"));
  }
}

TEST_F(OnnxStorage, AHuggingFaceCachesLinksAreFollowed) {
  write("blobs/1", serialize(externalModel("model.onnx_data")));
  write("blobs/2", data);
  const fs::path snapshot = folder.path() / "snapshots/abc/onnx";
  fs::create_directories(snapshot);
  fs::create_symlink("../../../blobs/1", snapshot / "model.onnx");
  fs::create_symlink("../../../blobs/2", snapshot / "model.onnx_data");
  importFile(snapshot / "model.onnx");
  EXPECT_TRUE(gives({2}, {-1, -2}));
}

TEST_F(OnnxStorage, AModelAboveTwoGigabytesIsNotLoaded) {
  constexpr int64_t kBytes = int64_t{5} << 30;
  const std::string start = serialize({"() => (float y) { y = Neg(w) }"});
  // dims: 5 << 28, data_type: FLOAT. The data is a hole in the file.
  const std::string tensor =
      "\x08\x80\x80\x80\x80\x05\x10\x01" + field(8, "w") + fieldHeader(9, kBytes);
  const std::string initializer = fieldHeader(5, tensor.size() + kBytes) + tensor;
  const std::string head = start + fieldHeader(7, initializer.size() + kBytes) + initializer;
  const fs::path file = write("large.onnx", head);
  fs::resize_file(file, head.size() + kBytes);
  importFile(file);
  EXPECT_EQ(weight().getOffset(), head.size());
  EXPECT_EQ(ir::shapeOf(weight().getResult()), Shape{kBytes / 4});
}

TEST_F(OnnxStorage, AnInitializerListedAsAnInputIsAParameter) {
  import(
      {"(float[2] w) => (float y) <float[2] w = {1, 2}, float[1] one = {3}> { y = Mul(w, one) }"});
  EXPECT_EQ(countOps(graph->module, "input"), 0);
  EXPECT_EQ(countOps(graph->module, "parameter"), 2);
  EXPECT_TRUE(gives({2}, {3, 6}));
}

TEST_F(OnnxStorage, HalvesAndDoublesAreRead) {
  import(
      {"() => (float y) { a = Cast<to = 1>(w) b = Cast<to = 1>(d) c = Cast<to = 1>(h) y = Sum(a, "
       "b, c) }",
       18, R"(graph {
            initializer { name: 'w' data_type: 16 dims: 2 raw_data: '\x80\x3f\x00\x40' }
            initializer { name: 'd' data_type: 11 dims: 2 double_data: [10, 20] }
            initializer { name: 'h' data_type: 10 dims: 2 int32_data: [0x5640, 0x5a40] } })"});
  EXPECT_EQ(weight().getFileType(), DType::BF16);
  EXPECT_TRUE(gives({2}, {111, 222}));
}

TEST_F(OnnxStorage, DataThatDoesNotFitItsShapeIsRefused) {
  for (const char* fields : {"dims: 3 float_data: [1, 2]", "dims: 2 raw_data: 'abc'", "dims: 2"}) {
    EXPECT_THAT(refusalOf({"() => (float y) { y = Neg(w) }", 18,
                           concat("graph { initializer { name: 'w' data_type: 1 ", fields, "} }")}),
                mentions("initializer w", "bytes"));
  }
}

}  // namespace
}  // namespace partita::testing
