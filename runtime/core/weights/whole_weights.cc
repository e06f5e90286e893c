// Moves a rank's weights arena to and from whole tensors in memory.

#include <algorithm>

#include "base/checkpoints/shares.h"
#include "base/support/text.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/weights/checkpoints.h"
#include "runtime/core/weights/narrow_slice.h"
#include "runtime/core/weights/read_as.h"

namespace partita::runtime {
namespace {

std::vector<Share> modelSharesOf(const Manifest& manifest, int rank) {
  std::vector<Share> shares = sharesOf(manifest, rank);
  std::erase_if(shares, [](const Share& share) { return !isOfModel(share.role); });
  return shares;
}

DType wholeTypeOf(const Share& share) {
  const PlacedTensor& tensor = share.weight->tensor;
  const bool isScaled = share.weight->narrow && share.weight->narrow->file;
  const bool isWidened =
      isScaled || (isNarrowFloat(tensor.fileType) && tensor.type != tensor.fileType);
  return isWidened ? DType::F32 : tensor.fileType;
}

bool isHeldExactly(const Share& share) {
  return share.role != SavedRole::Unused && !share.weight->heldRows.isNarrow() &&
         share.weight->tensor.type == wholeTypeOf(share);
}

bool holdsModelTensor(const ProgramWeight& weight) {
  return weight.role != WeightRole::Constant && isOfModel(savedRoleOf(weight.role));
}

TypedSource sourceIn(const LentTensor& whole, const Slice& slice) {
  const auto read = [&whole, slice](int64_t first, int64_t count, std::byte* into) {
    const int64_t width = byteWidth(whole.type);
    forEachOverlap(Slice::whole(elementCount(whole.shape)), slice, {first, first + count},
                   [&](const Overlap& run) {
                     std::copy_n(&whole.bytes[run.inHeld * width], run.count * width,
                                 into + (run.inWanted - first) * width);
                   });
  };
  return {whole.type, read};
}

HostTensor tensorAs(DType type, const std::string& name, const TypedSource& source, int64_t count) {
  return {name, type, {count}, readAs(type, name, source, {0, count})};
}

// `sorted` is by name.
const LentTensor* findByName(const std::vector<LentTensor>& sorted, const std::string& name) {
  const auto found = std::ranges::lower_bound(sorted, name, {}, &LentTensor::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

void checkGiven(const LentTensor& given, const std::vector<LentTensor>& known) {
  const LentTensor* wanted = findByName(known, given.name);
  if (!wanted) {
    std::vector<std::string> names(known.size());
    std::ranges::transform(known, names.begin(), &LentTensor::name);
    refuse("the model has no weight ", printable(given.name), "; it has ", listNames(names));
  }
  if (given.shape == wanted->shape && isFloat(given.type) == isFloat(wanted->type)) return;
  refuse("weight ", printable(given.name), " is given as ", nameOf(given.type),
         toString(given.shape), ", but the model's is ", nameOf(wanted->type),
         toString(wanted->shape));
}

}  // namespace

std::vector<LentTensor> modelTensorsOf(const Manifest& manifest) {
  std::vector<LentTensor> tensors;
  // The first rank of a stage has a share of each of the stage's tensors.
  for (int64_t stage = 0; stage < manifest.stageCount(); ++stage) {
    for (const Share& share : modelSharesOf(manifest, manifest.rankOf(stage, 0))) {
      const PlacedTensor& tensor = share.weight->tensor;
      tensors.emplace_back(tensor.name, wholeTypeOf(share), tensor.shape);
    }
  }
  std::ranges::sort(tensors, {}, &LentTensor::name);
  return tensors;
}

void Checkpoints::readWhole(const WholeResults& results) {
  const auto roomFor = [&](const Share& share) {
    return results.room(findByName(results.tensors, share.weight->tensor.name) -
                        results.tensors.data());
  };
  ranks_.together([&] {
    results.require(modelTensorsOf(manifest_));
    for (const Share& share : modelSharesOf(manifest_, ranks_.rank())) {
      const bool isFromArena = share.role == SavedRole::Parameter || isHeldExactly(share) ||
                               share.weight->role == WeightRole::Statistic;
      const HostTensor values =
          tensorAs(wholeTypeOf(share), share.weight->tensor.name,
                   isFromArena ? arenaSource(share, [](float) {}) : untrainedSource(share),
                   share.slice.count());
      insertSlice(share.slice, byteWidth(values.type), values.bytes.data(), roomFor(share));
    }
  });
  if (results.isShared || ranks_.count() == 1) return;
  for (int rank = 0; rank < ranks_.count(); ++rank) {
    for (const Share& share : modelSharesOf(manifest_, rank)) {
      spreadSlice(ranks_, rank, share.slice, byteWidth(wholeTypeOf(share)), roomFor(share));
    }
  }
}

void Checkpoints::writeWhole(const std::vector<LentTensor>& tensors) {
  std::vector<LentTensor> sorted = tensors;
  std::ranges::sort(sorted, {}, &LentTensor::name);
  const auto forEachHeld = [&](const auto& visit) {
    const auto place = static_cast<int>(manifest_.rankInStage(ranks_.rank()));
    for (const ProgramWeight& weight : manifest_.ofRank(ranks_.rank()).weights) {
      const LentTensor* given = findByName(sorted, weight.tensor.name);
      if (!given || !holdsModelTensor(weight)) continue;
      const Slice slice = localSlice(manifest_.mesh, weight.tensor, place);
      visit(weight, slice, [given](const Slice& wanted) { return sourceIn(*given, wanted); });
    }
  };
  decltype(written_) written;
  ranks_.together([&] {
    const std::vector<LentTensor> known = modelTensorsOf(manifest_);
    for (const LentTensor& given : sorted) checkGiven(given, known);
    // No weight changes unless all can.
    forEachHeld([&](const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given) {
      if (weight.heldRows.isNarrow()) {
        makeNarrowSlice(weight, slice, given, folderWeights_, [](int64_t, auto) {});
      } else if (const TypedSource source = given(slice); source.type != weight.tensor.type) {
        tensorAs(weight.tensor.type, weight.tensor.name, source, slice.count());
      }
    });
    for (const Share& share : modelSharesOf(manifest_, ranks_.rank())) {
      const LentTensor* given = findByName(sorted, share.weight->tensor.name);
      if (!given || share.role == SavedRole::Parameter) continue;
      std::optional<HostTensor>& own = written[given->name];
      if (isHeldExactly(share)) continue;
      own = tensorAs(wholeTypeOf(share), given->name, sourceIn(*given, share.slice),
                     share.slice.count());
    }
  });
  ranks_.together([&] {
    forEachHeld([&](const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given) {
      uploadSlice(weight, slice, given, folderWeights_, device_, arena_);
    });
  });
  written.merge(written_);
  written_ = std::move(written);
}

}  // namespace partita::runtime
