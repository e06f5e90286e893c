#include "runtime/resident/socket.h"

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

// The leading zero puts it in Linux's abstract namespace.
sockaddr_un addressOf(const std::string& name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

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

Socket Socket::listenAt(const std::string& name, int backlog) {
  Descriptor own = newSocket();
  const sockaddr_un address = addressOf(name);
  check(bind(own.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "bind");
  check(listen(own.number(), backlog), "listen");
  return Socket(std::move(own));
}

Socket Socket::connectTo(const std::string& name) {
  Socket own(newSocket());
  const sockaddr_un address = addressOf(name);
  check(TEMP_FAILURE_RETRY(connect(own.descriptor_.number(),
                                   reinterpret_cast<const sockaddr*>(&address), sizeof(address))),
        "connecting to the caller");
  if (!own.isOwnUser()) fail("the caller's socket is another user's");
  return own;
}

std::optional<Socket> Socket::accept() const {
  const int number =
      TEMP_FAILURE_RETRY(accept4(descriptor_.number(), nullptr, nullptr, SOCK_CLOEXEC));
  Socket other({number, "accept"});
  return other.isOwnUser() ? std::optional(std::move(other)) : std::nullopt;
}

bool Socket::isOwnUser() const {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  check(getsockopt(descriptor_.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "getsockopt");
  return peer.uid == geteuid();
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
