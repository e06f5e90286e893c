#include "backend/emit/step_source.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/emit/folded_body.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

using Kind = ir::Piece::Kind;

// Writes the variables that a function's body uses before it.
class Preamble {
 public:
  Preamble(const LocalGraph& graph, Target target) : target_(target) {
    for (const Node* node : graph.order) {
      for (const Dim& dim : node->dims) {
        for (const Size& size : {dim.extent(), dim.begin()}) {
          symbols_.insert(size.symbols.begin(), size.symbols.end());
        }
      }
    }
  }

  std::string before(const std::string& body) const {
    std::string text =
        "[[maybe_unused]] const Arena weights{step.weights()}, buffers{step.activations()};\n";
    if (target_ == Target::Cuda) text += "[[maybe_unused]] void* const stream = step.stream();\n";
    if (body.find("trains) ") != std::string::npos) {
      text += "[[maybe_unused]] const bool trains = step.isTraining();\n";
    }
    for (const Symbol& symbol : symbols_) {
      if (body.find(symbol.name()) == std::string::npos) continue;
      text += concat("[[maybe_unused]] const int64_t ", symbol.name(), " = ", symbol.definition(),
                     ";\n");
    }
    return text + "\n" + body;
  }

 private:
  Target target_;
  std::set<Symbol> symbols_;
};

// The definitions beside the kernels, and the body of runStep.
struct StepText {
  std::string definitions, body;
};

StepText loopText(const LocalGraph& graph, llvm::ArrayRef<Statement> statements,
                  const BufferPlan& buffers, const Preamble& preamble) {
  const size_t inLoop = std::ranges::count(statements, true, &Statement::isInLoop);
  const Body loop(statements.take_front(inLoop), buffers);
  const Body rest(statements.drop_front(inLoop), buffers);
  std::string text;
  if (inLoop > 0) {
    text = concat("for (int64_t microbatch = 0; microbatch < ", graph.microbatches,
                  "; ++microbatch) {\n", indented(foldedText({&loop})), "}\n\n");
  }
  return {"", preamble.before(text + foldedText({&rest}))};
}

// Pieces that differ only in their buffers share a function.
class PieceFunctions {
 public:
  PieceFunctions(const Pipeline& pipeline, const Schedule& schedule,
                 const std::vector<BufferPlan>& buffers)
      : pipeline_(pipeline), schedule_(schedule), buffers_(buffers) {}

  // Returns the initializer of its kernels::Piece.
  std::string add(const ir::Piece& piece) {
    const int64_t stage = piece.stageIn(pipeline_);
    const auto isOwn = [&](const Statement& statement) { return statement.piece == piece; };
    const Body& body = bodies_.emplace_back(
        llvm::ArrayRef(schedule_.stages[stage]).drop_until(isOwn).take_while(isOwn),
        buffers_[stage]);
    auto function = llvm::find_if(functions_, [&](const Function& known) {
      return known.first.kind == piece.kind && known.copies[0]->patterns == body.patterns;
    });
    if (function == functions_.end()) function = functions_.insert(function, {piece});
    function->copies.push_back(&body);
    function->indices.push_back(std::to_string(piece.index));
    return concat("{", function->name(), ", ", function->copies.size() - 1, "}");
  }

  std::string text(const Preamble& preamble) const {
    std::string text;
    for (const Function& function : functions_) {
      text += concat("\n// For ", function.first.kind == Kind::Finish ? "stage" : "chunk",
                     function.copies.size() > 1 ? "s " : " ", llvm::join(function.indices, ", "),
                     function.copies.size() > 1 ? ", with the names of the first" : "", ".\nvoid ",
                     function.name(), "(runtime::Step& step, const Task& task) {\n",
                     "  using namespace runtime;\n",
                     "  [[maybe_unused]] const int64_t microbatch = task.microbatch;\n",
                     indented(preamble.before(foldedText(function.copies))), "}\n");
    }
    return text;
  }

 private:
  struct Function {
    ir::Piece first;
    std::vector<const Body*> copies;
    std::vector<std::string> indices;

    std::string name() const { return concat(ir::nameOf(first.kind), first.index); }
  };

  Pipeline pipeline_;
  const Schedule& schedule_;
  const std::vector<BufferPlan>& buffers_;
  std::deque<Body> bodies_;
  std::vector<Function> functions_;
};

std::string ringText(const MessageBuffer& ring) {
  return concat("{", ring.offset, ", ", ring.slots, ", ", ring.stride, "}");
}

StepText pipelineText(const Pipeline& pipeline, const Schedule& schedule,
                      const std::vector<BufferPlan>& buffers, const Preamble& preamble) {
  PieceFunctions functions(pipeline, schedule, buffers);
  std::string tables = "\nconstexpr Chunk kChunks[] = {\n";
  for (int64_t chunk = 0; chunk < pipeline.chunks(); ++chunk) {
    const ChunkBuffers& own = buffers[pipeline.stageOf(chunk)].chunks[chunk / pipeline.stages];
    tables += "    {" + functions.add({Kind::Forward, chunk});
    tables += concat(", ", functions.add({Kind::Backward, chunk}), ", ", ringText(own.slot), ", ",
                     ringText(own.returned), "},\n");
  }
  tables += "};\n\nconstexpr Piece kFinishes[] = {\n";
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    tables += "    " + functions.add({Kind::Finish, stage}) + ",\n";
  }
  return {functions.text(preamble) + tables + "};\n",
          "step.runSchedule([](Step& step, int64_t chunk, bool isBackward, int64_t microbatch) {\n"
          "  kChunks[chunk].run(step, isBackward, microbatch);\n"
          "});\n"
          "const Piece& finish = kFinishes[step.stage()];\n"
          "finish.run(step, {finish.copy});\n"};
}

}  // namespace

std::string stepSource(const LocalGraph& graph, const Stages& stages, const Schedule& schedule,
                       const std::vector<BufferPlan>& buffers, Target target,
                       uint32_t manifestChecksum) {
  const Preamble preamble(graph, target);
  const StepText step = stages.isPipeline()
                            ? pipelineText(stages.pipeline, schedule, buffers, preamble)
                            : loopText(graph, schedule.stages[0], buffers[0], preamble);
  return concat("// Generated by Partita: one rank's step on the mesh ", toString(graph.mesh.sizes),
                ". Shapes are this rank's.\n\n#include \"runtime/kernels/",
                target == Target::Cuda ? "cuda_step.cuh" : "cpu_step.h", "\"\n",
                stages.isPipeline() ? "#include \"runtime/kernels/tasks.h\"\n" : "",
                "\nnamespace partita::kernels {\nnamespace {\n\n",
                llvm::join(schedule.kernels, "\n"), step.definitions,
                "\n}  // namespace\n}  // namespace partita::kernels\n\n",
                "const uint32_t partita::runtime::kManifestChecksum = ", manifestChecksum, "U;\n\n",
                "void partita::runtime::runStep(Step& step) {\n  using namespace kernels;\n",
                indented(step.body), "}\n");
}

}  // namespace partita::backend
