#include "backend/program/step_source.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/graph/spelling.h"
#include "backend/kernels/expression.h"
#include "base/error.h"

namespace partita::backend {
namespace {

constexpr size_t kLongestPeriod = 512;
constexpr size_t kFewestFoldedStatements = 8;

// A statement with '@' for just the byte offsets of its buffers.
struct Pattern {
  std::string text;
  std::vector<int64_t> offsets;
};

std::string substituted(const std::string& text, const std::function<std::string(size_t)>& nth) {
  std::string result;
  size_t next = 0;
  for (char letter : text) result += letter == '@' ? nth(next++) : std::string(1, letter);
  return result;
}

Pattern patternOf(const Call& call, const BufferPlan& buffers) {
  Pattern pattern;
  pattern.text = substituted(call.text, [&](size_t index) {
    const auto& [node, offset, isWritten] = call.pointers[index];
    pattern.offsets.push_back(buffers.offsets.at(node));
    return concat(node->kind == NodeKind::Weight ? "weights" : "buffers", ".at<",
                  storageType(node->type), ">(@)",
                  offset.terms.empty() ? "" : " + (" + affineText(offset) + ")");
  });
  return pattern;
}

struct Run {
  size_t period = 1;
  size_t repeats = 1;
};

// The longest repetition that starts at `first`.
Run findRun(llvm::ArrayRef<int> kinds, size_t first) {
  Run best;
  for (size_t period = 1; period <= std::min(kLongestPeriod, (kinds.size() - first) / 2);
       ++period) {
    size_t end = first + period;
    while (end < kinds.size() && kinds[end] == kinds[end - period]) ++end;
    const size_t repeats = (end - first) / period;
    if (repeats > 1 && repeats * period > best.repeats * best.period) best = {period, repeats};
  }
  return best.repeats * best.period >= kFewestFoldedStatements ? best : Run();
}

std::string indented(const std::string& text) {
  std::string result;
  for (llvm::StringRef line : llvm::split(llvm::StringRef(text).rtrim(), '\n')) {
    result += line.empty() ? "\n" : "  " + line.str() + "\n";
  }
  return result;
}

class BodyWriter {
 public:
  BodyWriter(const Schedule& schedule, const BufferPlan& buffers) : schedule_(schedule) {
    std::map<std::string, int> kindOf;
    for (const Statement& statement : schedule.statements) {
      Pattern& pattern = patterns_.emplace_back(patternOf(statement.call, buffers));
      if (statement.mode != Mode::Always) {
        pattern.text.insert(0, statement.mode == Mode::Training ? "if (trains) " : "if (!trains) ");
      }
      kinds_.push_back(kindOf.try_emplace(pattern.text, kindOf.size()).first->second);
    }
  }

  std::string text(int64_t microbatches) {
    const size_t inLoop = std::ranges::count(schedule_.statements, true, &Statement::isInLoop);
    std::string body = rangeText(0, inLoop);
    if (inLoop > 0) {
      body = concat("for (int64_t microbatch = 0; microbatch < ", microbatches,
                    "; ++microbatch) {\n", indented(body), "}\n\n");
    }
    return body + rangeText(inLoop, kinds_.size());
  }

 private:
  std::string rangeText(size_t first, size_t end) {
    tables_.clear();
    std::string body;
    while (first < end) {
      const Run run = findRun(llvm::ArrayRef(kinds_).take_front(end), first);
      body += runText(first, run);
      first += run.period * run.repeats;
    }
    return body;
  }

  std::string runText(size_t first, const Run& run) {
    std::string tables;
    std::string body;
    for (size_t at = first; at < first + run.period; ++at) {
      body += "// " + commentText(schedule_.statements[at].name) + "\n";
      body += substituted(patterns_[at].text, [&](size_t pointer) {
        std::vector<int64_t> offsets(run.repeats);
        for (auto [turn, offset] : llvm::enumerate(offsets)) {
          offset = patterns_[at + turn * run.period].offsets[pointer];
        }
        return offsetText(offsets, tables);
      });
      body += "\n";
    }
    if (run.repeats == 1) return body;
    return concat("\n", tables, "// The names are those of the first turn.\n",
                  "for (int64_t layer = 0; layer < ", run.repeats, "; ++layer) {\n", indented(body),
                  "}\n\n");
  }

  // One offset for each turn of a loop. Those that follow no rule go into a table.
  std::string offsetText(const std::vector<int64_t>& offsets, std::string& tables) {
    const int64_t stride = offsets.size() > 1 ? offsets[1] - offsets[0] : 0;
    const auto breaksStride = [&](int64_t a, int64_t b) { return b - a != stride; };
    if (std::ranges::adjacent_find(offsets, breaksStride) == offsets.end()) {
      return affineText(Affine::of(offsets[0]) + Affine::ofLoop(0) * stride, [](const Atom& atom) {
        return atom.kind == Atom::Kind::Loop ? "layer" : "";
      });
    }
    const auto [table, isNew] = tables_.try_emplace(offsets, concat("kOffsets", tables_.size()));
    if (isNew) {
      const auto numbers = llvm::map_range(offsets, [](int64_t at) { return std::to_string(at); });
      tables += concat("static constexpr int64_t ", table->second, "[] = {",
                       llvm::join(numbers, ", "), "};\n");
    }
    return table->second + "[layer]";
  }

  const Schedule& schedule_;
  std::vector<Pattern> patterns_;
  std::vector<int> kinds_;
  std::map<std::vector<int64_t>, std::string> tables_;
};

std::string symbolsText(const LocalGraph& graph, const std::string& body) {
  std::set<Symbol> symbols;
  for (const Node* node : graph.order) {
    for (const Dim& dim : node->dims) {
      for (const Size& size : {dim.extent(), dim.begin()}) {
        symbols.insert(size.symbols.begin(), size.symbols.end());
      }
    }
  }
  std::string text;
  for (const Symbol& symbol : symbols) {
    if (body.find(symbol.name()) == std::string::npos) continue;
    text +=
        concat("[[maybe_unused]] const int64_t ", symbol.name(), " = ", symbol.definition(), ";\n");
  }
  return text;
}

}  // namespace

std::string stepSource(const LocalGraph& graph, const Schedule& schedule, const BufferPlan& buffers,
                       Target target, uint32_t manifestChecksum) {
  const bool isCuda = target == Target::Cuda;
  const std::string body = BodyWriter(schedule, buffers).text(graph.microbatches);
  const auto hasMode = [](const Statement& statement) { return statement.mode != Mode::Always; };
  const std::string head = concat(
      "[[maybe_unused]] const Arena weights{step.weights()}, buffers{step.activations()};\n",
      isCuda ? "[[maybe_unused]] void* const stream = step.stream();\n" : "",
      llvm::any_of(schedule.statements, hasMode) ? "const bool trains = step.isTraining();\n" : "",
      symbolsText(graph, body), "\n");
  return concat("// Generated by Partita: one rank's step on the mesh ", toString(graph.mesh.sizes),
                ". Shapes are this rank's.\n\n#include \"backend/runtime/kernels/",
                isCuda ? "cuda_step.cuh" : "cpu_step.h",
                "\"\n\nnamespace partita::kernels {\nnamespace {\n\n",
                llvm::join(schedule.kernels, "\n"),
                "\n}  // namespace\n}  // namespace partita::kernels\n\n",
                "const uint32_t partita::runtime::kManifestChecksum = ", manifestChecksum, "U;\n\n",
                "void partita::runtime::runStep(Step& step) {\n  using namespace kernels;\n",
                indented(head + body), "}\n");
}

}  // namespace partita::backend
