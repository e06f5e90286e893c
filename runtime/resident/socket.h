#pragma once

// Connections between processes on one host. No program that is started later inherits them.

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace partita::runtime::resident {

class Descriptor {
 public:
  // Takes what `call` returned, and fails with its errno if that is -1.
  Descriptor(int number, const char* call);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

class Socket {
 public:
  // Whoever may enter the path's folder may connect.
  static Socket listenAt(const std::filesystem::path& path);
  static Socket connectTo(const std::filesystem::path& path);
  Socket accept() const;

  // Whether a message, a connection or the other end's closing waits. A signal ends the wait early.
  bool awaitInput(std::chrono::milliseconds patience) const;
  // False, or nothing, if the other end has closed.
  bool send(std::string_view message) const;
  std::optional<std::string> receive() const;
  bool sendDescriptor(const Descriptor& descriptor) const;
  std::optional<Descriptor> receiveDescriptor() const;
  // The other end sees it closed, even if a forked child has a copy.
  void hangUp() const;

 private:
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  bool receiveAll(void* into, size_t bytes) const;

  Descriptor descriptor_;
};

}  // namespace partita::runtime::resident
