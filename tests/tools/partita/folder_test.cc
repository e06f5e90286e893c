// What `partita compile -o` replaces, and what it leaves alone.

#include <csignal>

#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class OutputFolder : public CommandTest {};

Words buildTo(const std::string& folder) {
  return {"compile", sixMatmul(), "--target", "cpu", "-o", folder};
}
Words writeTo(const std::string& folder) { return buildTo(folder) + Words{"--no-build"}; }

TEST_F(OutputFolder, MayBeNewEmptyOrCompiledBefore) {
  create_directory(at("empty"));
  create_directory_symlink("empty", at("link"));
  for (const char* folder : {"a/b/new/", "empty", "link", "a/b/new"}) {
    succeed(writeTo(folder));
    for (const char* file : {"step.cc", "CMakeLists.txt", "plan.strategy", "program.json"}) {
      EXPECT_TRUE(exists(at(folder) / file)) << folder << "/" << file;
    }
  }
  EXPECT_TRUE(is_symlink(at("link")));
  EXPECT_EQ(std::distance(fs::directory_iterator(at("")), {}), 3);
  expectRefusal({"run", "empty"}, {"empty", "not built"});
}

TEST_F(OutputFolder, KeepsNothingOfTheEarlierProgram) {
  succeed(writeTo("out"));
  const auto fresh = snapshot();
  succeed(writeTo("out") + Words{"--devices", "2"});
  write("out/program", "built by hand");
  succeed(writeTo("out"));
  EXPECT_TRUE(snapshot() == fresh);
}

TEST_F(OutputFolder, TheWorkingFolderStaysInPlace) {
  const std::string script = R"("$@" && "$@" --devices 2 && test -f program.json && ls)";
  const Outcome outcome =
      Process(at(""), Words{"sh", "-c", script, "sh"} + commandLine(writeTo("."))).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, ::testing::Not(HasSubstr("partita-")));
}

TEST_F(OutputFolder, AUsersFilesAreNeverReplaced) {
  write("mine/program.json", "{}");
  write("mine/files.txt", "program.json\nfiles.txt\n");
  expectRefusal(writeTo("mine"), {"mine", "compiled folder"});
  expectRefusal(writeTo("mine/program.json"), {"program.json", "not a folder"});
  expectRefusal(writeTo("mine/program.json/below"), {"program.json", "not a folder"});
  succeed(writeTo("out"));
  expectRefusal(writeTo("out") + Words{"--save-strategy", "out/s"}, {"--save-strategy"});
  write("out/runtime/notes.txt", "mine");
  expectRefusal(writeTo("out"), {"out", "runtime/notes.txt"});
}

TEST_F(OutputFolder, TheModelIsNeverReplaced) {
  succeed(writeTo("out"));
  write("out/step.cc", readFile(sixMatmul()));
  create_symlink("out/step.cc", at("model.onnx"));
  expectRefusal({"compile", "model.onnx", "-o", "out", "--no-build"}, {"out", "model.onnx"});
}

TEST_F(OutputFolder, AModelWithoutWeightsNeedsRandomOnes) {
  const Words compile =
      Words{"compile", inSource("examples/tiny_llama"), "-o", "a/out", "--no-build"} + textDims();
  expectRefusal(compile, {"tiny_llama", "--random-weights"});
  succeed(compile + Words{"--random-weights", "0"});
}

TEST_F(OutputFolder, APickleIsRefusedWithTheWayToConvertIt) {
  write("model/config.json", readFile(inSource("examples/tiny_llama/config.json")));
  write("model/pytorch_model.bin", "PK");
  expectRefusal(Words{"compile", "model", "-o", "out", "--no-build"} + textDims(),
                {"pytorch_model.bin", "pickle", "save_pretrained"});
}

TEST_F(OutputFolder, AFailedBuildChangesNothingAndShowsItsLog) {
  succeed(writeTo("out"));
  write("saved", "kept");
  fakeTool("cmake", "echo 'step.cc:1: no such luck'; exit 1");
  expectError(3, buildTo("out") + Words{"--devices", "2", "--save-strategy", "saved"},
              {"did not build", "no such luck"});
  expectError(3, buildTo("new/out"), {"did not build"});
}

TEST_F(OutputFolder, AStoppedBuildChangesNothingAndLeavesNoProcess) {
  succeed(writeTo("out"));
  const auto before = snapshot();
  const TemporaryFolder notes, scratch;
  const Words settings = {"NOTES=" + notes.path().string(), "TMPDIR=" + scratch.path().string()};
  for (const auto& [name, status] : {std::pair("TERM", 143), std::pair("HUP", -SIGHUP)}) {
    fakeTool("cmake", std::string("echo $$ >$NOTES/id; kill -") + name + " $PPID; exec sleep 600");
    const Outcome outcome = call(buildTo("out") + Words{"--save-strategy", "saved"}, settings);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_TRUE(snapshot() == before);
    EXPECT_TRUE(is_empty(scratch.path()));
    EXPECT_NE(kill(std::stoi(readFile(notes.path() / "id")), 0), 0);
  }
}

}  // namespace
}  // namespace partita::testing
