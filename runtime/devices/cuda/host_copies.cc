#include "runtime/devices/cuda/host_copies.h"

#include <algorithm>
#include <cstring>

namespace partita::runtime {

std::byte* HostCopies::whenIdle(const Buffer& buffer) const {
  await_(buffer.lastUse.get());
  return buffer.memory.get();
}

void HostCopies::queueCopy(const Buffer& buffer, std::byte* to, const std::byte* from,
                           int64_t bytes) {
  checkCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "cudaMemcpyAsync");
  checkCuda(cudaEventRecord(buffer.lastUse.get(), stream_), "cudaEventRecord");
}

void HostCopies::upload(std::byte* to, const std::byte* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    const int64_t size = std::min(kBufferBytes, bytes - done);
    const Buffer& buffer = nextBuffer();
    std::memcpy(whenIdle(buffer), from + done, size);
    queueCopy(buffer, to + done, buffer.memory.get(), size);
  }
}

void HostCopies::download(std::byte* to, const std::byte* from, int64_t bytes) {
  const auto sizeAt = [&](int64_t offset) { return std::min(kBufferBytes, bytes - offset); };
  const auto request = [&](int64_t offset) -> const Buffer* {
    if (offset >= bytes) return nullptr;
    const Buffer& buffer = nextBuffer();
    queueCopy(buffer, buffer.memory.get(), from + offset, sizeAt(offset));
    return &buffer;
  };
  const Buffer* arriving = request(0);
  for (int64_t done = 0; arriving; done += kBufferBytes) {
    const Buffer* following = request(done + kBufferBytes);
    std::memcpy(to + done, whenIdle(*arriving), sizeAt(done));
    arriving = following;
  }
}

}  // namespace partita::runtime
