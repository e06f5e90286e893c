// Builds compiled folders as the compiler and as users do.

#include <gmock/gmock.h>

#include "tests/runtime/core/lookup_folder.h"
#include "tests/runtime/core/process.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrebuilt = "-DPARTITA_PREBUILT=" PARTITA_BINARY_DIR "/lib/partita";

class Folder : public testing::Test {
 protected:
  void write(const std::string& target, const std::string& stepName) {
    const fs::path share = PARTITA_BINARY_DIR "/share/partita";
    fs::copy(share / "folder", folder, fs::copy_options::recursive);
    if (target == "cuda" && fs::exists(share / "folder-cuda")) {
      fs::copy(share / "folder-cuda", folder, fs::copy_options::recursive);
    }
    const fs::path step = fs::path(PARTITA_SOURCE_DIR "/tests/runtime/core") / stepName;
    writeFileAtomically(
        folder / concat("step", step.extension().string()),
        concat(readFile(step), "const uint32_t partita::runtime::kManifestChecksum = ",
               writeLookupFolder(folder, {1, 2}), "U;\n"));
    writeFileAtomically(folder / "settings.cmake",
                        concat("set(PARTITA_TARGET ", target, ")\nset(PARTITA_CUDA_ARCH 90)\n"));
    writeTensors(scratch.path() / "in.npy", {tokens("", {0, 1, 2, 6, 6, 6})});
  }
  void call(const std::vector<std::string>& words) {
    const Outcome outcome = Process(scratch.path(), words).wait();
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }
  void build(std::vector<std::string> settings) {
    settings.insert(settings.begin(),
                    {"cmake", "-S", folder, "-B", "build", "-GNinja", "-DPARTITA_CPU_FLAGS=",
                     concat("-DCMAKE_CXX_COMPILER_LAUNCHER=", COMPILER_CACHE)});
    call(settings);
    call({"env", concat("CCACHE_BASEDIR=", scratch.path().string()), "cmake", "--build", "build"});
    for (const char* name : {"program", "libpartita_model.so"}) {
      fs::copy_file(scratch.path() / "build" / name, folder / name);
    }
    fs::remove_all(scratch.path() / "build");
  }
  void expectItsOwnLibrariesAreLoaded() {
    const std::string loaded = Process(scratch.path(), {"ldd", moved / "program"}).wait().out;
    const fs::path carried = moved / "runtime/third_party/lib";
    EXPECT_THAT(loaded, mentions((carried / "libzip").string(), (carried / "libdeflate").string()));
  }
  Outcome runMoved() {
    fs::rename(folder, moved);
    return Process(scratch.path(), {moved / "program", "run", "--inputs", "in.npy"}).wait();
  }

  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "a folder", moved = scratch.path() / "moved here";
  const std::string totals = "total: f64[2] = 180, 930\n";
};

TEST_F(Folder, BuildsAgainstThePrebuiltRuntime) {
  write("cpu", "lookup_step.cc");
  build({kPrebuilt});
  EXPECT_THAT(runMoved().out, mentions(totals));
  expectItsOwnLibrariesAreLoaded();
}

TEST_F(Folder, AnEmbeddedModelWaitsForABusyRankAndNamesAFrozenOne) {
  write("cpu", "lookup_step.cc");
  build({kPrebuilt});
  std::vector<std::string> words = mpirun(2, scratch.path());
  words.insert(words.end(), {PARTITA_BINARY_DIR "/tests/bin/embedding_host", folder});
  const Outcome outcome = Process(scratch.path(), words).wait();
  EXPECT_EQ(outcome.status, 7) << outcome.err;
  EXPECT_THAT(outcome.out, testing::MatchesRegex("ran\n(rank 1 on [^\n]* frozen[^\n]*\n){2}"));
}

TEST_F(Folder, BuildsFromItsOwnSources) {
  write("cpu", "lookup_step.cc");
  const fs::path carried = folder / "runtime/third_party/lib";
  build({"-DPARTITA_RUNTIME_FLAGS=-O0", "-DCMAKE_LIBRARY_PATH=" + carried.string()});
  EXPECT_THAT(runMoved().out, mentions(totals));
  expectItsOwnLibrariesAreLoaded();
}

TEST_F(Folder, SaysWhatToInstallIfItCannotLinkALibrary) {
  write("cpu", "lookup_step.cc");
  writeFileAtomically(scratch.path() / "libzip.so", "for another processor");
  const Outcome outcome =
      Process(scratch.path(), {"cmake", "-S", folder, "-B", "build", "-GNinja",
                               "-DCMAKE_LIBRARY_PATH=" + scratch.path().string()})
          .wait();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, mentions("libzip-dev"));
}

TEST_F(Folder, CudaStepRunsOnTheTwin) {
  write("cuda", "lookup_step.cu");
  call({PARTITA_BINARY_DIR "/tests/runtime/cuda_on_cpu/build_program", folder});
  EXPECT_THAT(runMoved().out, mentions(totals));
}

TEST_F(Folder, CudaProgramRunsOrSaysThatItHasNoGpu) {
  if (!fs::exists(PARTITA_BINARY_DIR "/share/partita/folder-cuda")) {
    GTEST_SKIP() << "the CUDA runtime was not built";
  }
  write("cuda", "lookup_step.cu");
  build({kPrebuilt});
  const std::string library = readFile(folder / "libpartita_model.so");
  for (const char* symbol : {".nv_fatbin", "ncclCommInitRank", "cublasLtMatmul"}) {
    EXPECT_NE(library.find(symbol), std::string::npos) << symbol;
  }
  const Outcome outcome = runMoved();
  if (outcome.status == 0) {
    EXPECT_THAT(outcome.out, mentions(totals));
  } else {
    EXPECT_EQ(outcome.status, 3);
    EXPECT_THAT(outcome.err, testing::MatchesRegex("error: no usable GPU[^\n]*\n"));
  }
}

}  // namespace
}  // namespace partita
