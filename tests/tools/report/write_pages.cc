// Writes the reports of made-up plans, whose figures are easy to check, into a folder.

#include <iostream>

#include "base/support/error.h"
#include "base/support/files.h"
#include "tools/partita/strategy/report/report.h"

namespace partita {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

PlannedOp product(const std::string& name, const std::string& input, const std::string& weight) {
  PlannedOp op;
  op.name = name;
  op.kind = "dot";
  op.parameters = {weight};
  op.reads = {input, weight};
  op.factors = "ab,bc->ac";
  op.sizes = {32, 64, 16};
  return op;
}

// x -> first -> second, with an all-reduce at the end: 1 ms, 2 ms and 1 ms.
Plan twoProducts(const std::string& firstName, const std::string& secondName) {
  Plan plan;
  plan.mesh = {{2, 2, 2}};
  plan.cluster = clusterNamed("h100");
  plan.memoryLimit = 40 * kMiB;

  PlannedOp first = product(firstName, "x", "w1");
  first.tuples = {{2, 1}, {1, 2}};
  first.axes = {{0}, {}, {2}};
  first.source = Source::Checkpoint;
  first.chosenBy = Source::User;
  first.seconds = 1e-3;
  first.liveBytes = 20 * kMiB;
  first.runnersUp = {{{{8, 1}, {1, 1}}, 250e-6, -2 * kMiB}};

  PlannedOp second = product(secondName, firstName, "w2");
  second.tuples = {{2, 4}, {4, 1}};
  second.axes = {{0}, {1, 2}, {}};
  second.source = second.chosenBy = Source::Search;
  second.seconds = 2e-3;
  second.reshardSeconds = 1e-3;
  second.liveBytes = 30 * kMiB;
  second.transfers = {{ReshardKind::AllReduce, Phase::Forward, 4, 3 * kMiB, 1e-3}};

  plan.ops = {first, second};
  plan.inputs = {{.name = "x", .shape = {32, 64}, .slices = {2, 1}}};
  plan.parameters = {{.name = "w1", .shape = {64, 64}, .slices = {1, 2}, .bytes = 6 * kMiB},
                     {.name = "w2", .shape = {64, 16}, .slices = {4, 1}, .bytes = 4 * kMiB}};
  plan.collectives = {{ReshardKind::AllReduce, 4, 3 * kMiB, 1, 1e-3, secondName}};
  plan.stepSeconds = 4e-3;
  plan.communicationSeconds = 1e-3;
  plan.peakBytes = {.weights = 10 * kMiB, .activations = 20 * kMiB};
  plan.dataParallel = {3e-3, 0, {.weights = 50 * kMiB}};
  plan.tensorParallel = {6e-3, 3e-3, {.weights = 5 * kMiB}};
  return plan;
}

// Fetching the second weight takes 2 ms, of which the step waits for 0.5 ms.
Plan withOverlap() {
  Plan plan = twoProducts("first", "second");
  plan.parameters[1].transfers = {{ReshardKind::AllGather, Phase::Forward, 2, kMiB, 2e-3}};
  plan.stepSeconds += 0.5e-3;
  plan.communicationSeconds += 0.5e-3;
  return plan;
}

// Equal chunks of one layer each, which take 1 ms forward and 2 ms backward.
Plan withPipeline(const Pipeline& pipeline) {
  Plan plan = twoProducts("first", "second");
  plan.pipeline = pipeline;
  plan.training = TrainingJob{.microbatches = pipeline.microbatches};
  plan.chunks.assign(pipeline.chunks(), {1e-3, 2e-3});
  const PlannedOp op = plan.ops[0];
  plan.ops.clear();
  for (int64_t chunk = 0; chunk < pipeline.chunks(); ++chunk) {
    plan.ops.emplace_back(op).name = concat("h.", chunk, ".product");
    plan.ops.back().block = plan.ops.back().chunk = chunk;
  }
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    plan.stagePeakBytes.push_back((30 - stage) * kMiB);
  }
  return plan;
}

// Every string that a file can supply tries to be markup, or one of the page's slots.
Plan withHostileNames() {
  const std::string markup = "</script><img src=x onerror=\"document.title='run'\"><!--<script>";
  Plan plan = twoProducts(markup, "it's \xff\xc0 /* script */ /* data */ &amp; \x1b \xc3\xa9");
  plan.ops[0].kind = plan.ops[0].factors = plan.cluster.name = markup;
  plan.ops[0].parameters[0] = plan.ops[0].reads[1] = plan.parameters[0].name = "__proto__";
  plan.ops[0].block = 0;
  plan.dims = {{markup, 1}, {"\xfe", 2}};
  plan.notes = {markup};
  return plan;
}

// All that an edited file or one of MindSpore's must have.
Plan withTuplesAlone(int opCount) {
  Plan plan;
  plan.knowsDevices = false;
  for (int at = 0; at < opCount; ++at) {
    plan.ops.push_back({.name = concat("op", at), .tuples = {{2, 1}, {1, 1 + at % 2}}});
  }
  return plan;
}

void writePages(const std::filesystem::path& folder) {
  const auto write = [&](const char* name, const Plan& plan, const std::string& title) {
    writeFileAtomically(folder / name, renderReport(plan, title));
  };
  write("two.html", twoProducts("first", "second"), "two products");
  write("overlap.html", withOverlap(), "overlap");
  write("stages.html", withPipeline({4, 2, 8}), "stages");
  write("long.html", withPipeline({16, 4, 512}), "long");
  write("endless.html", withPipeline({2, 1, 1 << 30}), "endless");
  write("hostile.html", withHostileNames(), "</title><img src=x>\xff");
  write("tuples.html", withTuplesAlone(5000), "tuples");
  write("empty.html", {}, "");
}

}  // namespace
}  // namespace partita

int main(int argc, char** argv) {
  try {
    if (argc != 2) partita::refuse("usage: write_pages FOLDER");
    partita::writePages(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
