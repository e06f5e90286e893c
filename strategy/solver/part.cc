#include "strategy/solver/part.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace partita::solver {
namespace {

class PartBuilder {
 public:
  PartBuilder(const Problem& whole, Part& part)
      : whole_(whole),
        images_(part.images),
        moments_(part.moments),
        part_(part.problem),
        held_(whole.moments + 1) {}

  void build(int64_t memoryLimit) {
    for (const Image& image : images_) {
      if (image.node < 0) continue;
      if (image.node >= part_.choiceCounts.size()) part_.choiceCounts.resize(image.node + 1);
      part_.choiceCounts[image.node] = static_cast<int>(image.choices.size());
    }
    keepMoments(memoryLimit);
    for (const Term& term : whole_.terms) add(term);
    addWhatIsHeld();
  }

 private:
  bool isFree(const Term& term) const {
    return images_[term.first].node >= 0 || (term.second >= 0 && images_[term.second].node >= 0);
  }

  // Calls `visit` with each entry of the term's image, and the entry that it stands for.
  template <typename Visit>
  void forEachEntry(const Term& term, Visit visit) const {
    static const Image kAbsent{-1, {0}};
    const Image& first = images_[term.first];
    const Image& second = term.second < 0 ? kAbsent : images_[term.second];
    const size_t width = term.second < 0 ? 1 : whole_.choiceCounts[term.second];
    const size_t rows = first.choices.size();
    const size_t columns = second.choices.size();
    for (size_t row = 0; row < rows; ++row) {
      const size_t start = first.choices[row] * width;
      if (first.node == second.node) {
        visit(row, start + second.choices[row]);
        continue;
      }
      for (size_t column = 0; column < columns; ++column) {
        visit(first.node < second.node ? row * columns + column : column * rows + row,
              start + second.choices[column]);
      }
    }
  }

  // Between two moments at which a term that varies begins or ends, only the fullest counts.
  void keepMoments(int64_t memoryLimit) {
    std::vector<int64_t> varying(whole_.moments + 1);
    std::vector<bool> isEdge(whole_.moments + 1);
    for (const Term& term : whole_.terms) {
      Range& range = ranges_.emplace_back(Range{std::numeric_limits<int64_t>::max(), 0});
      if (term.begin == term.end) continue;
      const std::vector<int64_t>& bytes = whole_.tables[term.table].bytes;
      forEachEntry(term, [&](size_t, size_t entry) {
        range = {std::min(range.least, bytes[entry]), std::max(range.most, bytes[entry])};
      });
      held_[term.begin] += range.least;
      held_[term.end] -= range.least;
      if (range.least == range.most) continue;
      varying[term.begin] += range.most - range.least;
      varying[term.end] -= range.most - range.least;
      isEdge[term.begin] = isEdge[term.end] = true;
    }
    std::partial_sum(held_.begin(), held_.end(), held_.begin());
    std::partial_sum(varying.begin(), varying.end(), varying.begin());
    const int64_t leastPeak = std::ranges::max(held_);
    bool isOpen = false;
    for (int moment = 0; moment < whole_.moments; ++moment) {
      keptBefore_.push_back(static_cast<int>(floors_.size()));
      isOpen = isOpen && !isEdge[moment];
      const int64_t most = held_[moment] + varying[moment];
      moments_.push_back(-1);
      if (most <= memoryLimit || most < leastPeak) continue;
      if (!std::exchange(isOpen, true)) floors_.push_back(0);
      floors_.back() = std::max(floors_.back(), held_[moment]);
      moments_.back() = static_cast<int>(floors_.size()) - 1;
    }
    keptBefore_.push_back(static_cast<int>(floors_.size()));
    part_.moments = std::max(1, keptBefore_.back());
  }

  Table& tableAt(int first, int second, int begin, int end) {
    const auto [known, isNew] =
        known_.try_emplace({first, second, begin, end}, part_.tables.size());
    if (isNew) {
      const size_t size = static_cast<size_t>(part_.choiceCounts[first]) *
                          (second < 0 ? 1 : part_.choiceCounts[second]);
      part_.tables.push_back({std::vector<Cost>(size), std::vector<int64_t>(size)});
      part_.terms.push_back({known->second, first, second, begin, end});
    }
    return part_.tables[known->second];
  }

  void add(const Term& term) {
    const Table& table = whole_.tables[term.table];
    if (!isFree(term)) {
      forEachEntry(term, [&](size_t, size_t entry) { heldCost_ += table.costs[entry]; });
      return;
    }
    int first = images_[term.first].node;
    int second = term.second < 0 ? -1 : images_[term.second].node;
    if (first > second) std::swap(first, second);
    if (first < 0 || first == second) first = std::exchange(second, -1);
    std::vector<Cost>& costs = tableAt(first, second, 0, 0).costs;
    forEachEntry(term, [&](size_t at, size_t entry) { costs[at] += table.costs[entry]; });

    const Range range = ranges_[&term - whole_.terms.data()];
    const int begin = keptBefore_[term.begin];
    const int end = keptBefore_[term.end];
    if (begin == end || range.least == range.most) return;
    std::vector<int64_t>& bytes = tableAt(first, second, begin, end).bytes;
    forEachEntry(term,
                 [&](size_t at, size_t entry) { bytes[at] += table.bytes[entry] - range.least; });
  }

  // On one more node, which has no choice.
  void addWhatIsHeld() {
    const int node = static_cast<int>(part_.choiceCounts.size());
    part_.choiceCounts.push_back(1);
    tableAt(node, -1, 0, 0).costs[0] = heldCost_;
    for (int moment = 0; moment < floors_.size(); ++moment)
      tableAt(node, -1, moment, moment + 1).bytes[0] = floors_[moment];
  }

  struct Range {
    int64_t least = 0;
    int64_t most = 0;
  };

  const Problem& whole_;
  const std::vector<Image>& images_;
  std::vector<int>& moments_;
  Problem& part_;
  std::vector<Range> ranges_;    // Of each term's bytes.
  std::vector<int64_t> held_;    // The least bytes at each of the whole's moments.
  std::vector<int64_t> floors_;  // And at each of the part's.
  std::vector<int> keptBefore_;
  Cost heldCost_ = 0;
  std::map<std::tuple<int, int, int, int>, int> known_;
};

}  // namespace

Choices Part::lifted(const Choices& choices) const {
  Choices whole;
  for (const Image& image : images)
    whole.push_back(image.choices[image.node < 0 ? 0 : choices[image.node]]);
  return whole;
}

Choices Part::lowered(const Choices& choices) const {
  Choices own(problem.choiceCounts.size());
  for (size_t node = 0; node < images.size(); ++node) {
    const Image& image = images[node];
    if (image.node < 0) continue;
    own[image.node] =
        static_cast<int>(std::ranges::find(image.choices, choices[node]) - image.choices.begin());
  }
  return own;
}

Part Part::narrowedTo(Part inner) const {
  Part part{std::move(inner.problem), images, moments};
  for (Image& image : part.images) {
    if (image.node < 0) continue;
    Image next = inner.images[image.node];
    for (int& choice : next.choices) choice = image.choices[choice];
    image = std::move(next);
  }
  for (int& moment : part.moments) moment = moment < 0 ? -1 : inner.moments[moment];
  return part;
}

Part partOf(const Problem& whole, std::vector<Image> images, int64_t memoryLimit) {
  Part part{{}, std::move(images)};
  PartBuilder(whole, part).build(memoryLimit);
  return part;
}

std::vector<Image> imagesWithin(std::vector<Choices> allowed) {
  std::vector<Image> images;
  int nodes = 0;
  for (Choices& choices : allowed) {
    const int node = choices.size() > 1 ? nodes++ : -1;
    images.push_back({node, std::move(choices)});
  }
  return images;
}

}  // namespace partita::solver
