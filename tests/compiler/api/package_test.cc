// Uses Partita as a user does: installed, and with the machine's default compiler.

#include "tests/compiler/api/support.h"
#include "tests/runtime/core/process.h"

namespace api_test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Package : public testing::Test {
 protected:
  std::string call(const std::vector<std::string>& words) const {
    const partita::Outcome outcome = partita::Process(scratch.path(), words).wait();
    if (outcome.status != 0) throw std::runtime_error(words[0] + ": " + outcome.out + outcome.err);
    return outcome.out;
  }
  std::string callOnRanks(int ranks, const fs::path& program, const fs::path& folder) const {
    std::vector<std::string> words = partita::mpirun(ranks, scratch.path());
    words.insert(words.end(), {program, folder});
    return call(words);
  }

  const partita::TemporaryFolder scratch;
  const fs::path examples = PARTITA_SOURCE_DIR "/examples/cpp";
};

TEST_F(Package, ExamplesBuildAndRunAgainstAMovedInstallation) {
  const fs::path prefix = scratch.path() / "moved here";
  call({CMAKE_PROGRAM, "--install", PARTITA_BINARY_DIR, "--prefix", "installed"});
  fs::rename(scratch.path() / "installed", prefix);
  for (const fs::path& file : fs::recursive_directory_iterator(prefix)) {
    const bool isProgram =
        file.parent_path() == prefix / "bin" || file.filename() == "libpartita.so";
    if (!isProgram && file.extension() != ".cmake") continue;
    const std::string paths = isProgram ? call({"readelf", "-d", file}) : partita::readFile(file);
    EXPECT_THAT(paths, Not(HasSubstr(PARTITA_SOURCE_DIR))) << file;
    EXPECT_THAT(paths, Not(HasSubstr(PARTITA_BINARY_DIR))) << file;
  }
  EXPECT_THAT(call({"readelf", "-d", prefix / "lib/libpartita.so"}), Not(HasSubstr("libmpi")));
  // Compiled folders must get their files from the prefix.
  partita::writeFileAtomically(prefix / "share/partita/folder/marker", "");

  fs::copy(examples, scratch.path() / "examples");
  call({CMAKE_PROGRAM, "-S", "examples", "-B", "build", "-GNinja",
        "-DCMAKE_PREFIX_PATH=" + prefix.string(), "-DCMAKE_CXX_FLAGS=-Wall -Werror"});
  call({CMAKE_PROGRAM, "--build", "build"});
  EXPECT_THAT(call({"build/six_matmul"}), HasSubstr("kept 6 of its 7 strategies"));
  EXPECT_TRUE(exists(scratch.path() / "edited/marker"));
  EXPECT_THAT(call({"readelf", "-d", "build/embed"}),
              Not(testing::ContainsRegex("absl|MLIR|protobuf|partita")));

  const Floats ones(int64_t{128} * 32, 1);
  const std::span square = std::span(ones).first(size_t{32} * 32);
  const auto outputs =
      valueOf(partita::run(scratch.path() / "edited", {partita::viewOf("x1", {32, 32}, square),
                                                       partita::viewOf("x6", {128, 32}, ones),
                                                       partita::viewOf("x7", {32, 32}, square)}));
  double sum = 0;
  for (const float value : outputs[0].values<float>()) sum += value;
  const std::string said = callOnRanks(8, "build/embed", "edited"), start = "out sums to ";
  ASSERT_THAT(said, testing::StartsWith(start));
  EXPECT_NEAR(std::stod(said.substr(start.size())), sum, 1e-4 * std::abs(sum));

  const fs::path mlp = PARTITA_SOURCE_DIR "/examples/mlp.mlir";
  call({prefix / "bin/partita", "compile", mlp, "-o", "mlp", "--devices", "2", "--random-weights",
        "1", "--target", "cpu", "--no-build"});
  EXPECT_TRUE(exists(scratch.path() / "mlp/marker"));
  EXPECT_THAT(call({prefix / "bin/partita-opt", mlp}), HasSubstr("partita.dot"));
}

TEST_F(Package, TheTarballAndTheDebCompileAndRunAModel) {
  const fs::path cpack = fs::path(CMAKE_PROGRAM).replace_filename("cpack");
  call({cpack, "--config", fs::path(PARTITA_BINARY_DIR) / "CPackConfig.cmake", "-B", "packages"});
  call({"sh", "-c", "mkdir tar && tar xf packages/*.tar.gz -C tar --strip-components 1"});
  call({"sh", "-c", "dpkg-deb -x packages/*.deb deb"});
  EXPECT_THAT(call({"sh", "-c", "dpkg-deb -f packages/*.deb Depends"}),
              testing::AllOf(HasSubstr("libprotobuf"), HasSubstr("libopenmpi-dev")));
  for (const std::string prefix : {"tar", "deb/usr"}) {
    EXPECT_THAT(
        call({prefix + "/bin/partita", "verify", prefix + "/share/doc/partita/examples/mlp.mlir",
              "--devices", "2", "--random-weights", "1", "--target", "cpu"}),
        HasSubstr("agree"));
    EXPECT_TRUE(exists(scratch.path() / prefix / "share/bash-completion/completions/partita"));
  }
}

TEST_F(Package, ACompiledFolderIsAllThatAServiceNeeds) {
  partita::Model model;
  model.output("y", model.add("add", model.input("x", {2, 3}), model.scalar(6)));
  compileForCpu(model, scratch.path() / "model");
  call({"sh", "-c",
        "mpicxx -std=c++20 -Imodel/include -Imodel/runtime \"$0\" "
        "model/runtime/backend/runtime/api/caller/*.cc -ldl -o embed",
        examples / "embed.cc"});
  EXPECT_EQ(callOnRanks(1, "./embed", "model"), "y sums to 42\n");
}

}  // namespace
}  // namespace api_test
