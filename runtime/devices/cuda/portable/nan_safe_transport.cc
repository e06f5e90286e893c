#include "runtime/devices/cuda/portable/nan_safe_transport.h"

#include <utility>

#include "runtime/devices/cuda/portable/own_kernels.h"

namespace partita::runtime {
namespace {

bool mayLoseNan(DType type, Reduction reduction) {
  return isFloat(type) && (reduction == Reduction::Max || reduction == Reduction::Min);
}

}  // namespace

NanSafeTransport::NanSafeTransport(Transport& plain, Device& device, Mesh mesh, int rank)
    : plain_(plain), device_(device), mesh_(std::move(mesh)), rank_(rank) {}

std::byte* NanSafeTransport::scratch(int64_t bytes) {
  if (bytes > scratchBytes_) {
    scratch_ = device_.allocate(bytes);
    scratchBytes_ = bytes;
  }
  return scratch_;
}

void NanSafeTransport::allReduce(const Group& group, DType type, Reduction reduction, int64_t count,
                                 const std::byte* in, std::byte* out) {
  if (!mayLoseNan(type, reduction)) {
    plain_.allReduce(group, type, reduction, count, in, out);
    return;
  }
  const int64_t members = sizeOf(mesh_, group), bytes = count * byteWidth(type);
  std::byte* parts = scratch(members * bytes);
  plain_.allGather(group, bytes, in, parts);
  launchExtremum(type, reduction, members, count, parts, out, device_.stream());
}

void NanSafeTransport::reduceScatter(const Axes& group, DType type, Reduction reduction,
                                     int64_t count, const std::byte* in, std::byte* out) {
  if (!mayLoseNan(type, reduction)) {
    plain_.reduceScatter(group, type, reduction, count, in, out);
    return;
  }
  const int64_t members = mesh_.size(group), bytes = count * byteWidth(type);
  std::byte* parts = scratch(members * bytes);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int64_t member = 0; member < members; ++member) {
    const auto peer = static_cast<int>(mesh_.peer(rank_, group, member));
    if (peer == rank_) {
      device_.copy(parts + member * bytes, in + member * bytes, bytes);
    } else {
      sends.push_back({peer, in + member * bytes, bytes});
      receives.push_back({peer, parts + member * bytes, bytes});
    }
  }
  plain_.exchange(sends, receives);
  launchExtremum(type, reduction, members, count, parts, out, device_.stream());
}

}  // namespace partita::runtime
