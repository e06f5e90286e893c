// Real steps as text, and what the planner is told of them.

#include "mlir/Parser/Parser.h"

#include "backend/emit/step_source.h"
#include "backend/lower.h"
#include "backend/step/passes.h"
#include "backend/summary.h"
#include "passes/autodiff/train.h"
#include "tests/passes/partition/support.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using backend::step::ProgramOp;

// A random graph's training step on six ranks, with all its passes run.
class RandomStep {
 public:
  explicit RandomStep(int seed) {
    std::mt19937 random = seeded(seed);
    ir::NamedTensors inputs = buildRandomGraph(graph, random);
    const bool trains = attachLossToAllOutputs(graph, inputs, random);
    assignRandomStrategies(graph.module, 6, random);
    if (trains) options.training = passes::buildTrainingStep(graph.module, gradientJob());
    partition(graph.module);
    lowered.emplace(graph.module, options);
    passes::runPasses(lowered->builder.module(), backend::step::allPasses(options));
  }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream stream(text);
    lowered->builder.module().print(stream);
    return text;
  }
  mlir::OwningOpRef<mlir::ModuleOp> parse(const std::string& text) const {
    return mlir::parseSourceString<mlir::ModuleOp>(text, graph.context.get());
  }

  Graph graph;
  backend::Options options{.target = backend::Target::Cuda};
  std::optional<backend::LoweredStep> lowered;
};

TEST(StepText, HoldsAllThatTheSourceIsPrintedFrom) {
  for (int seed = 0; seed < 8; ++seed) {
    const RandomStep step(seed);
    const mlir::OwningOpRef<mlir::ModuleOp> read = step.parse(step.text());
    ASSERT_TRUE(read) << seed;
    EXPECT_EQ(backend::stepSource(*read.get().getOps<ProgramOp>().begin(), step.options.target, 0),
              backend::stepSource(step.lowered->builder.program(), step.options.target, 0));
  }
}

TEST(StepText, IsReadOrRefusedWhateverWordIsChanged) {
  const RandomStep step(1);
  const std::string text = step.text();
  std::string fault;
  const mlir::ScopedDiagnosticHandler handler(
      step.graph.context.get(), [&](mlir::Diagnostic& diagnostic) { fault = diagnostic.str(); });
  constexpr std::array kWords = {"", "0", "-1", "99999999999", "[", "]", "%0", "times", "f16", ">"};
  std::mt19937 random = seeded(2);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    const size_t begin = text.find_last_of(" <[", random() % text.size()) + 1;
    const size_t end = text.find_first_of(" ,>]\n", begin);
    fault.clear();
    const bool isRead = static_cast<bool>(step.parse(
        std::string(text).replace(begin, end - begin, kWords[random() % kWords.size()])));
    EXPECT_EQ(isRead, fault.empty()) << round;
    refused += isRead ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST(Summary, IsTheSameForThePlannerAsForTheFinishedStep) {
  const auto outline = [](const backend::Summary& summary) {
    std::string text =
        concat(summary.kernels, " ", summary.weightBytes, " ", summary.activationBytes);
    for (const backend::Launch& launch : summary.stages[0].launches) {
      text += concat("\n", launch.name, " ", launch.turns, " ", launch.work.bytes(),
                     toString(launch.waitsFor));
      for (const backend::LaunchResult& result : launch.results) text += " " + result.name;
    }
    return text;
  };
  for (int seed = 0; seed < 8; ++seed) {
    const RandomStep step(seed);
    const backend::Summary measured = backend::measureProgram(step.graph.module, step.options);
    EXPECT_EQ(outline(measured), outline(backend::summarize(step.lowered->builder.program())));
    EXPECT_LE(measured.stages[0].livePeakBytes, measured.activationBytes);
  }
}

}  // namespace
}  // namespace partita::testing
