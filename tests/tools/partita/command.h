#pragma once

#include <fstream>
#include <map>
#include <sstream>

#include "gmock/gmock.h"

#include "tests/runtime/core/process.h"

namespace partita::testing {

using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

inline std::string inSource(const std::string& path) { return PARTITA_SOURCE_DIR "/" + path; }
inline std::string inCases(const std::string& path) { return inSource("tests/cases/" + path); }
inline std::string sixMatmul() { return inCases("six_matmul/model.onnx"); }
inline Words textDims() { return {"--dim", "batch=8", "--dim", "seq=16"}; }

// Calls the built `partita` in a folder of the test's own.
class CommandTest : public ::testing::Test {
 protected:
  static bool hasCudaTarget() {
    return std::filesystem::exists(PARTITA_BINARY_DIR "/share/partita/folder-cuda");
  }

  std::filesystem::path at(const std::string& path) const { return folder_.path() / path; }
  void write(const std::string& path, const std::string& text) const {
    create_directories(at(path).parent_path());
    writeFileAtomically(at(path), text);
  }
  // Puts a shell script in front of the PATH.
  void fakeTool(const std::string& name, const std::string& script) const {
    writeFileAtomically(tools_.path() / name, "#!/bin/sh\n" + script + "\n");
    permissions(tools_.path() / name, std::filesystem::perms::owner_all);
  }
  // Every file and folder of the test's, with the files' contents.
  std::map<std::string, std::string> snapshot() const {
    std::map<std::string, std::string> all;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_.path())) {
      std::ostringstream bytes;
      if (entry.is_regular_file()) bytes << std::ifstream(entry.path()).rdbuf();
      all[entry.path()] = bytes.str();
    }
    return all;
  }

  // `settings` are for the environment. Only a test that fakes a GPU sees one.
  Words commandLine(const Words& words, const Words& settings = {}) const {
    const std::string path = "PATH=" + tools_.path().string() + ":" + std::getenv("PATH");
    return Words{"env", path, "CUDA_VISIBLE_DEVICES="} + settings + Words{PARTITA_PROGRAM} + words;
  }
  Outcome call(const Words& words, const Words& settings = {}) const {
    return Process(folder_.path(), commandLine(words, settings)).wait();
  }
  Outcome succeed(const Words& words, const Words& settings = {}) const {
    Outcome outcome = call(words, settings);
    EXPECT_EQ(outcome.status, 0) << ::testing::PrintToString(words) << "\n"
                                 << outcome.out << outcome.err;
    return outcome;
  }
  // One error that has all of `parts`, no result, and no file changed.
  void expectError(int status, const Words& words, const Words& parts) const {
    SCOPED_TRACE(::testing::PrintToString(words));
    const std::map<std::string, std::string> before = snapshot();
    const Outcome outcome = call(words);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err,
                ::testing::MatchesRegex("(note: [^\n]*\n)*error: [^\n]*\n(  [^\n]*\n)*"));
    const std::string error =
        outcome.err.substr(std::min(outcome.err.find("error: "), outcome.err.size()));
    for (const std::string& part : parts) EXPECT_THAT(error, ::testing::HasSubstr(part));
    EXPECT_TRUE(snapshot() == before) << "it changed files";
  }
  void expectRefusal(const Words& words, const Words& parts) const { expectError(2, words, parts); }

 private:
  TemporaryFolder folder_, tools_;
};

}  // namespace partita::testing
