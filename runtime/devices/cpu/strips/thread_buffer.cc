#include "runtime/devices/cpu/strips/thread_buffer.h"

#include <array>
#include <vector>

namespace partita::runtime {

std::byte* threadBytes(ThreadBuffer which, int64_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  thread_local std::array<std::vector<Line>, static_cast<size_t>(ThreadBuffer::Count)> buffers;
  std::vector<Line>& lines = buffers[static_cast<size_t>(which)];
  if (const size_t count = bytes / sizeof(Line) + 1; lines.size() < count)
    lines = std::vector<Line>(count);
  return lines.front().bytes;
}

}  // namespace partita::runtime
