#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/resident/socket.h"

namespace partita::runtime::resident {

// Memory without a name, which lasts until the last process that has it ends.
class SharedMemory {
 public:
  SharedMemory();
  // Another process's.
  explicit SharedMemory(Descriptor file) : file_(std::move(file)) {}
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  const Descriptor& file() const { return file_; }
  // Makes it at least this long. An earlier address may then be invalid.
  std::byte* mapped(int64_t bytes);
  // Gives all its pages back to the system. It then reads as zeros.
  void release() const;

 private:
  Descriptor file_;
  std::byte* start_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace partita::runtime::resident
