#include "runtime/resident/shared_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/support/error.h"

namespace partita::runtime::resident {

SharedMemory::SharedMemory() : file_(memfd_create("partita", MFD_CLOEXEC), "memfd_create") {}

SharedMemory::~SharedMemory() {
  if (start_) munmap(start_, bytes_);
}

std::byte* SharedMemory::mapped(int64_t bytes) {
  if (bytes <= bytes_) return start_;
  void* start = MAP_FAILED;
  if (lseek(file_.number(), 0, SEEK_END) >= bytes || ftruncate(file_.number(), bytes) == 0) {
    start = start_ ? mremap(start_, bytes_, bytes, MREMAP_MAYMOVE)
                   : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.number(), 0);
  }
  if (start == MAP_FAILED) {
    fail("cannot share ", bytes, " bytes of tensors with the ranks: ", std::strerror(errno));
  }
  bytes_ = bytes;
  return start_ = static_cast<std::byte*>(start);
}

void SharedMemory::release() const {
  if (start_) madvise(start_, bytes_, MADV_REMOVE);
}

}  // namespace partita::runtime::resident
