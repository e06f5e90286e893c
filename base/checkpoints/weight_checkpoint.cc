#include "base/checkpoints/weight_checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

bool overlap(const Box& a, const Box& b) {
  for (size_t dim = 0; dim < a.size(); ++dim) {
    if (a[dim].end <= b[dim].begin || b[dim].end <= a[dim].begin) return false;
  }
  return true;
}

size_t mostCutFactor(const SavedTensor& tensor) {
  std::vector<size_t> cuts;
  for (size_t dim = 0; dim < tensor.factors.size(); ++dim) {
    std::set<int64_t> begins;
    for (const SavedSlice& slice : tensor.slices) begins.insert(slice.box[dim].begin);
    cuts.push_back(begins.size());
  }
  return std::ranges::max_element(cuts) - cuts.begin();
}

// A sweep along one factor spares comparing every pair of a large job's slices.
bool hasOverlap(const SavedTensor& tensor) {
  if (tensor.factors.empty()) return tensor.slices.size() > 1;
  const size_t dim = mostCutFactor(tensor);
  std::vector<Box> boxes;
  boxes.reserve(tensor.slices.size());
  for (const SavedSlice& slice : tensor.slices) boxes.push_back(slice.box);
  std::ranges::sort(boxes, {}, [&](const Box& box) { return box[dim].begin; });
  for (auto a = boxes.begin(); a != boxes.end(); ++a) {
    for (auto b = a + 1; b != boxes.end() && (*b)[dim].begin < (*a)[dim].end; ++b) {
      if (overlap(*a, *b)) return true;
    }
  }
  return false;
}

}  // namespace

const char* nameOf(SavedRole role) {
  constexpr const char* kNames[] = {"parameter",    "frozen",        "unused",
                                    "first_moment", "second_moment", "counter"};
  return kNames[static_cast<int>(role)];
}

bool isListedBefore(const SavedTensor& a, const SavedTensor& b) {
  if (a.name == b.name) return a.role < b.role;
  const int order = strverscmp(a.name.c_str(), b.name.c_str());
  return order != 0 ? order < 0 : a.name < b.name;
}

void CheckpointIndex::add(CheckpointIndex part) {
  shards.insert(shards.end(), part.shards.begin(), part.shards.end());
  for (SavedTensor& tensor : part.tensors) {
    const auto known = std::ranges::lower_bound(tensors, tensor, isListedBefore);
    if (known == tensors.end() || isListedBefore(tensor, *known)) {
      tensors.insert(known, std::move(tensor));
    } else if (known->factors != tensor.factors || known->type != tensor.type) {
      fail("ranks disagree on the factors or the type of ", printable(tensor.key()));
    } else {
      known->slices.insert(known->slices.end(), tensor.slices.begin(), tensor.slices.end());
    }
  }
}

int64_t CheckpointIndex::formatVersion() const {
  const bool isAdapter = std::ranges::count(modelFiles, kAdapterRecordFile, &SavedFile::name) != 0;
  return isAdapter || std::ranges::any_of(tensors, &SavedTensor::isStacked) ? 2 : 1;
}

std::string generationFolder(int64_t generation) { return concat("shards-", generation); }

void checkComplete(const CheckpointIndex& index, const std::string& where) {
  std::set<std::pair<std::string, SavedRole>> seen;
  for (const SavedTensor& tensor : index.tensors) {
    const std::string what = concat(where, ": ", printable(tensor.key()));
    if (!seen.emplace(tensor.name, std::max(tensor.role, SavedRole::Unused)).second) {
      refuse(what, " is listed twice");
    }
    if (hasOverlap(tensor)) refuse(what, " has slices that overlap");
    int64_t held = 0;
    for (const SavedSlice& slice : tensor.slices) held += elementCount(shapeOf(slice.box));
    if (held != elementCount(tensor.shape)) {
      refuse(what, " has ", elementCount(tensor.shape), " elements, but its slices hold ", held);
    }
  }
}

}  // namespace partita
