#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/names.h"
#include "strategy/formats/placement.h"
#include "strategy/plan/mesh.h"
#include "tools/partita/print.h"
#include "tools/partita/strategy/text.h"

namespace partita::cli {
namespace {

constexpr size_t kMostWidth = 100;
constexpr size_t kMostRuns = 8;

struct Subject {
  std::string role;
  PlannedTensor tensor;
  bool isPlaced = false;
};

Subject findSubject(const NamedFile& file, const std::string& name) {
  const Plan& plan = file.plan;
  std::vector<std::string> names;
  for (const auto& [role, tensors] : {std::pair("parameter", &plan.parameters),
                                      {"input", &plan.inputs},
                                      {"output", &plan.outputs}}) {
    for (const PlannedTensor& tensor : *tensors) {
      if (tensor.name == name) return {role, tensor, hasAxes(tensor)};
      names.push_back(tensor.name);
    }
  }
  for (const PlannedOp& op : plan.ops) {
    const std::optional<Shape> factors = resultFactorsOf(op);
    if (op.name == name && factors) {
      return {"result of",
              {name, *factors, countsOf(plan.mesh, op.held.dims), *factors, op.held},
              true};
    }
    if (op.name == name || std::ranges::count(op.parameters, name) > 0) return {};
    if (factors) names.push_back(op.name);
  }
  refuse("--tensor ", printable(name), ": ", file.name, " has no such tensor",
         names.empty() ? "" : "; the nearest name is " + printable(nearestName(name, names)));
}

// "0-3,8-11", or "1,9,...,505".
std::string describeRanks(const Shape& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, end = 1; first < ranks.size(); first = end++) {
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    runs.push_back(std::to_string(ranks[first]) +
                   (end - first > 1 ? "-" + std::to_string(ranks[end - 1]) : ""));
  }
  if (runs.size() > kMostRuns) runs = {runs[0], runs[1], runs[2], "...", runs.back()};
  std::string text;
  for (const std::string& run : runs) text += (text.empty() ? "" : ",") + run;
  return text;
}

// The last dimension that is split runs across, and the others down. A matrix keeps its own way up.
class Drawing {
 public:
  Drawing(const Mesh& mesh, const Shape& sizes, const std::vector<Axes>& dims)
      : mesh_(mesh), sizes_(sizes), dims_(dims) {
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if (!dims[dim].empty()) down_.push_back(dim);
    }
    if (!down_.empty() && down_.back() > 0) {
      across_ = {down_.back()};
      down_.pop_back();
    }
    Axes ordered;
    for (const Axes& some : dims) ordered.insert(ordered.end(), some.begin(), some.end());
    holders_.resize(mesh.size(ordered));
    for (int64_t rank = 0; rank < mesh.deviceCount(); ++rank) {
      holders_[mesh.index(rank, ordered)].push_back(rank);
    }
  }

  void print(std::ostream& out) const {
    const int64_t columns = across_.empty() ? 1 : mesh_.size(dims_[across_[0]]);
    std::vector<Row> grid = {{""}};
    for (int64_t column = 0; column < columns; ++column)
      grid[0].push_back(labelOf(across_, column));
    for (int64_t slice = 0; slice < std::ssize(holders_); ++slice) {
      if (slice % columns == 0) grid.push_back({labelOf(down_, slice / columns)});
      grid.back().push_back(describeRanks(holders_[slice]));
    }
    size_t margin = 0, width = 0;
    for (const Row& row : grid) {
      margin = std::max(margin, row[0].size());
      for (size_t at = 1; at < row.size(); ++at) width = std::max(width, row[at].size());
    }
    if (margin + columns * (width + 3) + 4 > kMostWidth) return printList(out);
    std::string rule = std::string(margin + 3, ' ') + "+";
    for (int64_t column = 0; column < columns; ++column) rule += std::string(width + 2, '-') + "+";
    for (const Row& row : grid) {
      const char* bar = &row == grid.data() ? "  " : " |";
      std::string line = std::string(margin + 2 - row[0].size(), ' ') + row[0] + bar;
      for (size_t at = 1; at < row.size(); ++at) {
        line += " " + row[at] + std::string(width - row[at].size(), ' ') + bar;
      }
      out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n' << rule << '\n';
    }
  }

 private:
  void printList(std::ostream& out) const {
    std::vector<size_t> split = down_;
    split.insert(split.end(), across_.begin(), across_.end());
    std::vector<Row> rows = {{"slice", "ranks"}};
    for (int64_t slice = 0; slice < std::ssize(holders_); ++slice) {
      rows.push_back({labelOf(split, slice), describeRanks(holders_[slice])});
    }
    printTable(out, "ll", rows);
  }

  // As NumPy indexes the `slice`th slice of those dimensions: "[0:32,:]", or without sizes
  // "[1/2,:]".
  std::string labelOf(const std::vector<size_t>& split, int64_t slice) const {
    if (split.empty()) return "";
    std::vector<std::string> ranges(dims_.size(), ":");
    for (auto dim = split.rbegin(); dim != split.rend(); ++dim) {
      const int64_t parts = mesh_.size(dims_[*dim]), index = slice % parts;
      slice /= parts;
      const Range range = sizes_.empty() ? Range() : sliceOf(sizes_[*dim], parts, index);
      ranges[*dim] =
          sizes_.empty() ? concat(index + 1, "/", parts) : concat(range.begin, ":", range.end);
    }
    std::string label;
    for (const std::string& range : ranges) label += (label.empty() ? "[" : ",") + range;
    return label + "]";
  }

  const Mesh& mesh_;
  const Shape& sizes_;
  const std::vector<Axes>& dims_;
  std::vector<size_t> down_, across_;
  std::vector<Shape> holders_;  // Of each slice, in row-major order.
};

}  // namespace

void drawTensor(std::ostream& out, const NamedFile& file, const std::string& name) {
  const auto [role, tensor, isPlaced] = findSubject(file, name);
  if (!isPlaced) {
    refuse("--tensor ", printable(name), ": ", file.name, " does not say which ranks hold it; ",
           "load the file into its model, and save the plan with --save-strategy");
  }
  const Mesh& mesh = file.plan.mesh;
  out << "The " << role << " " << printable(name)
      << (tensor.shape.empty() ? "" : " " + toString(tensor.shape)) << " is cut "
      << asCounts(tensor.slices) << " over " << counted(mesh.deviceCount(), "rank") << ".\n";
  if (file.plan.pipeline.stages > 1) {
    if (!tensor.stages.empty())
      out << "The stages that hold it: " << asRanges(tensor.stages) << ". ";
    out << "Ranks count from a stage's first.\n";
  }
  if (tensor.factors != tensor.shape) {
    out << "Its slices are those of the same elements as " << toString(tensor.factors) << ".\n";
  }
  out << "The ranks that hold each slice:\n";
  Drawing(mesh, tensor.factors, tensor.layout.dims).print(out);
  if (tensor.isTrained && tensor.optimizerLayout != tensor.layout &&
      tensor.optimizerLayout.dims.size() == tensor.layout.dims.size()) {
    out << "\nIts optimizer state is cut " << asCounts(tensor.optimizerSlices) << ":\n";
    Drawing(mesh, tensor.factors, tensor.optimizerLayout.dims).print(out);
  }
}

}  // namespace partita::cli
