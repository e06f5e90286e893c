#include "runtime/resident/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

#include "base/support/error.h"

namespace partita::runtime::resident {
namespace {

void check(int status, const char* call) {
  if (status < 0) fail(call, " failed: ", std::strerror(errno));
}

// An address has room for only 107 bytes, so it names the folder by a descriptor.
class Address {
 public:
  explicit Address(const std::filesystem::path& path)
      : folder_(open(path.parent_path().c_str(), O_PATH | O_CLOEXEC),
                "opening the socket's folder") {
    concat("/proc/self/fd/", folder_.number(), "/", path.filename().string())
        .copy(address_.sun_path, sizeof(address_.sun_path) - 1);
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  Descriptor folder_;
  sockaddr_un address_ = {.sun_family = AF_UNIX};
};

Descriptor newSocket() { return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"}; }

// One byte, and room for a descriptor beside it.
struct DescriptorMessage {
  DescriptorMessage() = default;
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec part = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
};

}  // namespace

Descriptor::Descriptor(int number, const char* call) : number_(number) { check(number, call); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Socket Socket::listenAt(const std::filesystem::path& path) {
  Descriptor own = newSocket();
  check(bind(own.number(), Address(path).get(), sizeof(sockaddr_un)), "bind");
  check(listen(own.number(), SOMAXCONN), "listen");
  return Socket(std::move(own));
}

Socket Socket::connectTo(const std::filesystem::path& path) {
  Descriptor own = newSocket();
  check(TEMP_FAILURE_RETRY(connect(own.number(), Address(path).get(), sizeof(sockaddr_un))),
        "connecting to the caller");
  return Socket(std::move(own));
}

Socket Socket::accept() const {
  const int number =
      TEMP_FAILURE_RETRY(accept4(descriptor_.number(), nullptr, nullptr, SOCK_CLOEXEC));
  return Socket({number, "accept"});
}

bool Socket::awaitInput(std::chrono::milliseconds patience) const {
  pollfd waiting = {descriptor_.number(), POLLIN, 0};
  return poll(&waiting, 1, static_cast<int>(patience.count())) > 0;
}

bool Socket::send(std::string_view message) const {
  const auto size = static_cast<uint32_t>(message.size());
  std::string framed(reinterpret_cast<const char*>(&size), sizeof(size));
  framed += message;
  for (size_t done = 0; done < framed.size();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        ::send(descriptor_.number(), &framed[done], framed.size() - done, MSG_NOSIGNAL));
    if (sent < 0) return false;
    done += sent;
  }
  return true;
}

// To the watchdog, a rank in `read` is idle and not stuck.
bool Socket::receiveAll(void* into, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        read(descriptor_.number(), static_cast<char*>(into) + done, bytes - done));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

std::optional<std::string> Socket::receive() const {
  uint32_t size = 0;
  if (!receiveAll(&size, sizeof(size))) return std::nullopt;
  std::string message(size, '\0');
  return receiveAll(message.data(), size) ? std::optional(std::move(message)) : std::nullopt;
}

bool Socket::sendDescriptor(const Descriptor& descriptor) const {
  DescriptorMessage message;
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_len = CMSG_LEN(sizeof(int));
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  const int number = descriptor.number();
  std::memcpy(CMSG_DATA(control), &number, sizeof(number));
  return TEMP_FAILURE_RETRY(sendmsg(descriptor_.number(), &message.header, MSG_NOSIGNAL)) > 0;
}

std::optional<Descriptor> Socket::receiveDescriptor() const {
  DescriptorMessage message;
  if (TEMP_FAILURE_RETRY(recvmsg(descriptor_.number(), &message.header, MSG_CMSG_CLOEXEC)) <= 0)
    return std::nullopt;
  const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  if (!control || control->cmsg_type != SCM_RIGHTS) fail("the caller has sent no shared memory");
  int number = -1;
  std::memcpy(&number, CMSG_DATA(control), sizeof(number));
  return Descriptor(number, "recvmsg");
}

void Socket::hangUp() const { shutdown(descriptor_.number(), SHUT_RDWR); }

}  // namespace partita::runtime::resident
