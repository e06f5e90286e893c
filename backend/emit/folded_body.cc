#include "backend/emit/folded_body.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/emit/expression.h"
#include "backend/graph/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

constexpr size_t kLongestPeriod = 512;
// A shorter run reads better as it is. A batched launch is one statement with many offsets.
constexpr size_t kFewestFoldedStatements = 8, kFewestFoldedOffsets = 128;

// In the order of Region.
constexpr std::array kArenaNames = {"weights", "buffers", "task.slot", "task.returned"};

std::string substituted(const std::string& text, const std::function<std::string(size_t)>& nth) {
  std::string result;
  size_t next = 0;
  for (char letter : text) result += letter == '@' ? nth(next++) : std::string(1, letter);
  return result;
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
  return best;
}

class Folder {
 public:
  explicit Folder(const std::vector<const Body*>& copies) : copies_(copies), first_(*copies[0]) {}

  std::string text() {
    std::map<std::string_view, int> kindOf;
    std::vector<int> kinds;
    kinds.reserve(first_.patterns.size());
    for (const std::string& pattern : first_.patterns) {
      kinds.push_back(kindOf.try_emplace(pattern, kindOf.size()).first->second);
    }
    std::string body;
    for (size_t first = 0; first < kinds.size();) {
      Run run = findRun(kinds, first);
      if (!isWorthFolding(first, run)) run = {};
      body += runText(first, run);
      first += run.period * run.repeats;
    }
    return body;
  }

 private:
  bool isWorthFolding(size_t first, const Run& run) const {
    const size_t statements = run.period * run.repeats;
    size_t offsets = 0;
    for (size_t at = first; at < first + statements; ++at) offsets += first_.offsets[at].size();
    return statements >= kFewestFoldedStatements || offsets >= kFewestFoldedOffsets;
  }

  std::string runText(size_t first, const Run& run) {
    std::string body;
    for (size_t at = first; at < first + run.period; ++at) {
      body += "// " + commentText(first_.statements[at].name) + "\n";
      body += substituted(first_.patterns[at], [&](size_t pointer) {
        std::vector<int64_t> offsets;
        for (const Body* copy : copies_) {
          for (size_t turn = 0; turn < run.repeats; ++turn) {
            offsets.push_back(copy->offsets[at + turn * run.period][pointer]);
          }
        }
        return offsetText(std::move(offsets), run.repeats);
      });
      body += "\n";
    }
    const std::string tables = std::exchange(newTables_, {});
    if (run.repeats == 1) return tables + body;
    return concat("\n", tables, "// The names are those of the first turn.\n",
                  "for (int64_t layer = 0; layer < ", run.repeats, "; ++layer) {\n", indented(body),
                  "}\n\n");
  }

  // One offset for each turn of a loop, copy after copy. Those that follow no rule go into a table.
  std::string offsetText(std::vector<int64_t> offsets, size_t turns) {
    if (llvm::equal(llvm::ArrayRef(offsets).drop_front(turns),
                    llvm::ArrayRef(offsets).drop_back(turns))) {
      offsets.resize(turns);
    }
    const bool isShared = offsets.size() == turns;
    const int64_t stride = turns > 1 ? offsets[1] - offsets[0] : 0;
    std::vector<int64_t> starts;
    for (auto [at, offset] : llvm::enumerate(offsets)) {
      if (at % turns == 0) {
        starts.push_back(offset);
      } else if (offset - offsets[at - 1] != stride) {
        return tableOf(offsets) +
               (isShared ? "[layer]" : concat("[task.copy * ", turns, " + layer]"));
      }
    }
    const Affine start = isShared ? Affine::of(starts[0]) : Affine::ofValue(0);
    return affineText(start + Affine::ofLoop(0) * stride, [&](const Atom& atom) -> std::string {
      if (atom.kind == Atom::Kind::Value) return tableOf(starts) + "[task.copy]";
      return atom.kind == Atom::Kind::Loop ? "layer" : "";
    });
  }

  std::string tableOf(const std::vector<int64_t>& offsets) {
    const auto [table, isNew] = tables_.try_emplace(offsets, concat("kOffsets", tables_.size()));
    if (isNew) {
      const auto numbers = llvm::map_range(offsets, [](int64_t at) { return std::to_string(at); });
      newTables_ += concat("static constexpr int64_t ", table->second, "[] = {",
                           llvm::join(numbers, ", "), "};\n");
    }
    return table->second;
  }

  const std::vector<const Body*>& copies_;
  const Body& first_;
  std::map<std::vector<int64_t>, std::string> tables_;
  std::string newTables_;
};

}  // namespace

Body::Body(llvm::ArrayRef<Statement> statements, const BufferPlan& buffers)
    : statements(statements) {
  for (const Statement& statement : statements) {
    std::vector<int64_t>& own = offsets.emplace_back(1, statement.number);
    std::string pattern = "step.announce(@);\n";
    pattern += substituted(statement.call.text, [&](size_t index) {
      const auto& [node, offset, isWritten] = statement.call.pointers[index];
      const Place& place = buffers.places.at(node);
      own.push_back(place.offset);
      return concat(kArenaNames[static_cast<int>(place.region)], ".at<", storageType(node->type),
                    ">(@)", offset.terms.empty() ? "" : " + (" + affineText(offset) + ")");
    });
    if (statement.mode != Mode::Always) {
      pattern = concat(statement.mode == Mode::Training ? "if (trains) {\n" : "if (!trains) {\n",
                       indented(pattern), "}");
    }
    patterns.push_back(std::move(pattern));
  }
}

std::string foldedText(const std::vector<const Body*>& copies) { return Folder(copies).text(); }

std::string indented(const std::string& text) {
  std::string result;
  for (llvm::StringRef line : llvm::split(llvm::StringRef(text).rtrim(), '\n')) {
    result += line.empty() ? "\n" : "  " + line.str() + "\n";
  }
  return result;
}

}  // namespace partita::backend
