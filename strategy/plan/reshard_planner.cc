#include "strategy/plan/reshard_planner.h"

#include <algorithm>

namespace partita {
namespace {

bool contains(const Axes& axes, int axis) { return std::ranges::find(axes, axis) != axes.end(); }

// Slices come first and gathers last, so no layout on the way is coarser than both ends.
class Planner {
 public:
  Planner(const Mesh& mesh, Layout from, const Layout& to)
      : mesh_(mesh), now_(std::move(from)), to_(to), rank_(to.dims.size()) {}

  std::vector<ReshardMove> plan() {
    while (sliceWanted() || scatterWanted() || exchangeWanted()) {
    }
    if (!now_.partial.empty()) moveTo(ReshardKind::AllReduce, now_.reduced());
    while (sliceWanted() || exchangeWanted()) {
    }
    // What is left needs ranks to trade places, so from here on only the axes' sizes matter.
    sliceMissingSizes();
    while (exchangeSurplusSize()) {
    }
    permuteIntoPlace();
    for (size_t dim = 0; dim < rank_; ++dim) {
      Layout next = now_;
      next.dims[dim] = to_.dims[dim];
      moveTo(ReshardKind::AllGather, std::move(next));
    }
    return std::move(moves_);
  }

 private:
  bool moveTo(ReshardKind kind, Layout next) {
    if (next.partial.empty()) next.reduction = Reduction::Sum;
    if (next == now_) return false;
    now_ = next;
    moves_.push_back({kind, std::move(next)});
    return true;
  }

  // The axes that a dimension has yet to gain, if all that it has are in place.
  Axes wanted(size_t dim) const {
    const auto [have, want] = std::ranges::mismatch(now_.dims[dim], to_.dims[dim]);
    return have == now_.dims[dim].end() ? Axes(want, to_.dims[dim].end()) : Axes{};
  }

  // The sizes of a's axes that b has no axis to match.
  Shape sizesBeyond(const Axes& a, const Axes& b) const {
    Shape sizes;
    for (int axis : a) sizes.push_back(mesh_.sizes[axis]);
    for (int axis : b) {
      const auto match = std::ranges::find(sizes, mesh_.sizes[axis]);
      if (match != sizes.end()) sizes.erase(match);
    }
    return sizes;
  }

  // The first candidate of this size that is not taken; the caller knows that there is one.
  int freeAxis(int64_t size, Axes candidates, const Axes& taken) const {
    for (int axis : mesh_.allAxes()) candidates.push_back(axis);
    return *std::ranges::find_if(
        candidates, [&](int axis) { return mesh_.sizes[axis] == size && !contains(taken, axis); });
  }

  bool sliceWanted() {
    const Axes used = now_.usedAxes();
    Layout next = now_;
    for (size_t dim = 0; dim < rank_; ++dim) {
      for (int axis : wanted(dim)) {
        if (contains(used, axis)) break;
        next.dims[dim].push_back(axis);
      }
    }
    return moveTo(ReshardKind::Slice, std::move(next));
  }

  bool scatterWanted() {
    for (size_t dim = 0; dim < rank_ && !now_.partial.empty(); ++dim) {
      Layout next = now_;
      for (int axis : wanted(dim)) {
        if (std::erase(next.partial, axis) == 0) break;
        next.dims[dim].push_back(axis);
      }
      if (moveTo(ReshardKind::ReduceScatter, std::move(next))) return true;
    }
    return false;
  }

  bool exchangeWanted() {
    for (size_t target = 0; target < rank_; ++target) {
      const Axes want = wanted(target);
      for (size_t source = 0; source < rank_ && !want.empty(); ++source) {
        const Axes& have = now_.dims[source];
        const auto first = std::ranges::find(have, want.front());
        const size_t count = have.end() - first;
        if (count > 0 && count <= want.size() && std::equal(first, have.end(), want.begin())) {
          return exchange(source, target, count);
        }
      }
    }
    return false;
  }

  bool exchange(size_t source, size_t target, size_t count) {
    Layout next = now_;
    Axes& from = next.dims[source];
    next.dims[target].insert(next.dims[target].end(), from.end() - count, from.end());
    from.resize(from.size() - count);
    return moveTo(ReshardKind::AllToAll, std::move(next));
  }

  void sliceMissingSizes() {
    Shape missing = sizesBeyond(to_.usedAxes(), now_.usedAxes());
    Layout next = now_;
    for (size_t dim = 0; dim < rank_ && !missing.empty(); ++dim) {
      for (int64_t size : sizesBeyond(to_.dims[dim], now_.dims[dim])) {
        const auto match = std::ranges::find(missing, size);
        if (match == missing.end()) continue;
        missing.erase(match);
        const int axis = freeAxis(size, to_.dims[dim], next.usedAxes());
        next.dims[dim].push_back(axis);
      }
    }
    moveTo(ReshardKind::Slice, std::move(next));
  }

  bool exchangeSurplusSize() {
    for (size_t target = 0; target < rank_; ++target) {
      const Shape lacking = sizesBeyond(to_.dims[target], now_.dims[target]);
      for (size_t source = 0; source < rank_ && !lacking.empty(); ++source) {
        Shape needed = lacking;
        Shape surplus = sizesBeyond(now_.dims[source], to_.dims[source]);
        Axes staying;
        Axes moving;
        for (auto axis = now_.dims[source].rbegin(); axis != now_.dims[source].rend(); ++axis) {
          const auto need = std::ranges::find(needed, mesh_.sizes[*axis]);
          const auto spare = std::ranges::find(surplus, mesh_.sizes[*axis]);
          const bool moves = need != needed.end() && spare != surplus.end();
          Axes& side = moves ? moving : staying;
          side.insert(side.begin(), *axis);
          if (!moves) continue;
          needed.erase(need);
          surplus.erase(spare);
        }
        if (moving.empty()) continue;
        // Only a dimension's last axes can leave it.
        Layout next = now_;
        staying.insert(staying.end(), moving.begin(), moving.end());
        next.dims[source] = staying;
        moveTo(ReshardKind::Permute, std::move(next));
        return exchange(source, target, moving.size());
      }
    }
    return false;
  }

  // Each dimension gets its target's axes, then those that are still to be gathered.
  void permuteIntoPlace() {
    Layout next = to_;
    std::vector<size_t> displaced;
    for (size_t dim = 0; dim < rank_; ++dim) {
      const Axes& have = now_.dims[dim];
      const auto [extra, want] = std::ranges::mismatch(have, to_.dims[dim]);
      const bool isInPlace =
          want == to_.dims[dim].end() &&
          std::none_of(extra, have.end(), [&](int axis) { return contains(to_.usedAxes(), axis); });
      if (isInPlace) {
        next.dims[dim] = have;
      } else {
        displaced.push_back(dim);
      }
    }
    for (size_t dim : displaced) {
      for (int64_t size : sizesBeyond(now_.dims[dim], to_.dims[dim])) {
        const int axis = freeAxis(size, now_.dims[dim], next.usedAxes());
        next.dims[dim].push_back(axis);
      }
    }
    moveTo(ReshardKind::Permute, std::move(next));
  }

  const Mesh& mesh_;
  Layout now_;
  const Layout& to_;
  size_t rank_;
  std::vector<ReshardMove> moves_;
};

}  // namespace

std::vector<ReshardMove> planReshard(const Mesh& mesh, const Layout& from, const Layout& to) {
  return from == to ? std::vector<ReshardMove>{} : Planner(mesh, from, to).plan();
}

}  // namespace partita
