// What the command line accepts, and what it says about the rest.

#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

class CommandLine : public CommandTest {};

TEST_F(CommandLine, HelpAndVersionAreResults) {
  EXPECT_THAT(succeed({"--help"}).out, AllOf(HasSubstr("verify"), HasSubstr("Examples:")));
  EXPECT_THAT(succeed({"compile", "--help"}).out,
              AllOf(HasSubstr("--no-build"), HasSubstr("--shard"), HasSubstr("--pipeline")));
  EXPECT_THAT(succeed({"--version"}).out, MatchesRegex("partita [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(CommandLine, BashCompletesCommandsOptionsAndChoices) {
  const auto completionsOf = [&](const Words& typed) {
    const char* script = R"(. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                            _partita "$1" "${@: -1}" "${@: -2:1}"; printf %s "${COMPREPLY[*]}")";
    const Words start = {"bash", "-c", script, inSource("tools/partita/completion.bash"),
                         PARTITA_PROGRAM};
    return Process(at(""), start + typed).wait().out;
  };
  EXPECT_EQ(completionsOf({"c"}), "compile checkpoint calibrate");
  EXPECT_EQ(completionsOf({"plan", "model", "--ten"}), "--tensor-parallel");
  EXPECT_EQ(completionsOf({"plan", "--dtype", "f"}), "f32 f16");
  EXPECT_EQ(completionsOf({"compile", "--loss", "c"}), "cross-entropy causal-lm");
  EXPECT_EQ(completionsOf({"verify", "--disable", "fus"}), "fused-attention fusion");
  EXPECT_EQ(completionsOf({"train", "out", "--warm"}), "--warmup-steps");
  EXPECT_EQ(completionsOf({"checkpoint", "e"}), "export");
  EXPECT_EQ(completionsOf({"strategy", "d"}), "diff");
  EXPECT_EQ(completionsOf({"run", ""}), "");
}

TEST_F(CommandLine, AnIncompleteOrUnknownCallIsRefused) {
  expectRefusal({}, {"no command", "plan"});
  expectRefusal({"plna", sixMatmul()}, {"plna", "plan"});
  expectRefusal({"plan"}, {"model"});
  expectRefusal({"run"}, {"folder"});
  expectRefusal({"tune", sixMatmul()}, {"Python package"});
  expectRefusal({"compile", sixMatmul()}, {"-o"});
  expectRefusal({"plan", sixMatmul(), "other.onnx"}, {"other.onnx"});
  expectRefusal({"plan", sixMatmul(), "doctor"}, {"doctor"});
  expectRefusal({"plan", sixMatmul(), "--device", "2"}, {"--device", "--help"});
  expectRefusal({"plan", sixMatmul(), "--no-build"}, {"--no-build"});
  expectRefusal({"plan", sixMatmul(), "--json=false"}, {"--json takes no value"});
  expectRefusal({"plan", "--save-strategy=", "name", sixMatmul()}, {"--save-strategy= needs a"});
  expectRefusal({"plan", sixMatmul(), "--devices"}, {"--devices needs a value"});
  expectRefusal({"plan", sixMatmul(), "--save-strategy", "--json"}, {"--save-strategy needs a"});
  expectRefusal({"plan", sixMatmul(), "--save-strategy", ""}, {"--save-strategy needs a value"});
}

TEST_F(CommandLine, ABadValueIsNamedWithItsFlag) {
  for (const Words& given : std::vector<Words>{{"--devices", "0"},
                                               {"--devices", "-1"},
                                               {"--devices", "2.5"},
                                               {"--devices", "0x10"},
                                               {"--devices", "99999999999999999999"},
                                               {"--tensor-parallel", "two"},
                                               {"--context-parallel", "0"},
                                               {"--dim", "batch"},
                                               {"--dim", "=4"},
                                               {"--dim", "batch=0"},
                                               {"--dim", "batch=2,seq=4"},
                                               {"--dtype", "f64"},
                                               {"--mode", "manual"},
                                               {"--target", "tpu"},
                                               {"--disable", "everything"},
                                               {"--memory-limit", "80G"},
                                               {"--memory-limit", "nan"},
                                               {"--memory-limit", "-1GB"},
                                               {"--memory-limit", "1e30TB"},
                                               {"--random-strategy", "-3"},
                                               {"--random-weights", "seed"},
                                               {"--num-labels", "0"},
                                               {"--cuda-arch", "70"},
                                               {"--cuda-arch", "90)"},
                                               {"--cluster", "h1000"}}) {
    expectRefusal(Words{"plan", sixMatmul()} + given, given);
  }
}

TEST_F(CommandLine, ARepeatedFlagMustAgreeWithItself) {
  succeed({"plan", sixMatmul(), "--devices", "2", "--devices=2"});
  expectRefusal({"plan", sixMatmul(), "--devices", "2", "--devices", "4"}, {"--devices 4", "2"});
  expectRefusal({"plan", sixMatmul(), "--dim", "n=2", "--dim", "n=4"}, {"--dim n=4", "2"});
}

TEST_F(CommandLine, ContradictingHardwareIsRefused) {
  expectRefusal({"plan", sixMatmul(), "--cluster", "cpu", "--target", "cuda"}, {"cpu", "--target"});
  expectRefusal({"plan", sixMatmul(), "--cuda-arch", "90", "--target", "cpu"}, {"--cuda-arch"});
}

TEST_F(CommandLine, InferenceTakesValuesThatAskForNothing) {
  succeed({"plan", sixMatmul(), "--pipeline", "1", "--microbatches", "1", "--zero", "0",
           "--recompute", "none", "--disable", "overlap"});
}

TEST_F(CommandLine, AnythingButAModelIsRefused) {
  write("weights.pt", "?");
  write("empty/README", "");
  write("lfs.mlir", "version https://git-lfs.github.com/spec/v1\n");
  expectRefusal({"plan", "weights.pt"}, {"weights.pt", ".onnx"});
  expectRefusal({"plan", "empty"}, {"config.json"});
  expectRefusal({"plan", "lfs.mlir"}, {"lfs.mlir", "LFS"});
  expectRefusal({"plan", "openai-community/gpt2"}, {"openai-community/gpt2", "download"});
  expectRefusal({"plan", inCases("bert/hf/model.safetensors")}, {"give the folder"});
  expectRefusal({"plan", "\x1b[31m.onnx"}, {"\\x1b[31m.onnx"});
  expectRefusal({"plan", sixMatmul(), "--num-labels", "2"}, {"--num-labels"});
  expectRefusal({"run", "empty"}, {"empty", "not a compiled folder"});
}

TEST_F(CommandLine, AFaultInMlirIsOneRefusalWithItsPlace) {
  const std::string good = readFile(inSource("examples/mlp.mlir"));
  const auto edited = [&](const std::string& from, const std::string& to) {
    write("m.mlir", std::string(good).replace(good.find(from), from.size(), to));
    return Words{"plan", "m.mlir", "--devices", "2"};
  };
  succeed(edited("// y", "\xef\xbb\xbf// y"));
  expectRefusal(edited("partita.dot", "partita.dott"), {"m.mlir:8:", "dott"});
  expectRefusal(edited("ab,bc->ac", "ab,cb->ac"), {"m.mlir:8:"});
  expectRefusal(edited("\"w2\"", "\"w1\""), {"m.mlir", "w1"});
  expectRefusal(edited("partita.output", "//"), {"m.mlir", "output"});
  expectRefusal(edited("array<i64", "array<index"), {"m.mlir", "index"});
  expectRefusal(edited("@step()", "@step(%a: i32)"), {"m.mlir", "one function"});
  expectRefusal(edited(good, ""), {"m.mlir"});
  expectRefusal({"plan", inSource("examples/mlp.mlir"), "--dim", "batch=2"}, {"--dim batch"});
}

}  // namespace
}  // namespace partita::testing
