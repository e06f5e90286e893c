#include "runtime/core/watchdog/pulse_socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <random>

#include "base/support/error.h"

namespace partita::runtime {
namespace {

int checked(int result) {
  if (result < 0) fail("cannot make the socket that watches other ranks: ", std::strerror(errno));
  return result;
}

// Other hosts may reach only some of them.
void addOwnAddresses(sockaddr_in bound, PulseContact& contact) {
  ifaddrs* all = nullptr;
  checked(getifaddrs(&all));
  for (const ifaddrs* one = all; one; one = one->ifa_next) {
    if (!one->ifa_addr || one->ifa_addr->sa_family != AF_INET) continue;
    if ((one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    if (contact.addressCount == std::ssize(contact.addresses)) break;
    bound.sin_addr = reinterpret_cast<const sockaddr_in*>(one->ifa_addr)->sin_addr;
    contact.addresses[contact.addressCount++] = bound;
  }
  freeifaddrs(all);
}

}  // namespace

PulseSocket::PulseSocket()
    : socket_(checked(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0))),
      wakeUp_(checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC))) {}

PulseSocket::~PulseSocket() {
  close(wakeUp_);
  close(socket_);
}

PulseContact PulseSocket::open(bool isOneHost) const {
  sockaddr_in own = {};
  own.sin_family = AF_INET;
  own.sin_addr.s_addr = htonl(isOneHost ? INADDR_LOOPBACK : INADDR_ANY);
  socklen_t size = sizeof(own);
  checked(bind(socket_, reinterpret_cast<const sockaddr*>(&own), size));
  checked(getsockname(socket_, reinterpret_cast<sockaddr*>(&own), &size));
  // Thousands of ranks may report at once.
  constexpr int kBufferBytes = 16 << 20;
  setsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &kBufferBytes, sizeof(kBufferBytes));

  std::random_device random;
  PulseContact contact = {.token = uint64_t{random()} << 32 | random()};
  if (isOneHost) {
    contact.addresses[contact.addressCount++] = own;
  } else {
    addOwnAddresses(own, contact);
  }
  return contact;
}

void PulseSocket::send(const PulseMessage& message, const sockaddr_in& to) const {
  sendto(socket_, &message, sizeof(message), 0, reinterpret_cast<const sockaddr*>(&to), sizeof(to));
}

std::optional<PulseMessage> PulseSocket::receive(double seconds, sockaddr_in& from) const {
  pollfd sources[] = {{socket_, POLLIN, 0}, {wakeUp_, POLLIN, 0}};
  if (poll(sources, 2, static_cast<int>(std::ceil(seconds * 1000))) <= 0) return {};
  if (eventfd_t count = 0; sources[1].revents != 0 && eventfd_read(wakeUp_, &count) == 0) return {};
  PulseMessage message;
  socklen_t size = sizeof(from);
  const ssize_t bytes = recvfrom(socket_, &message, sizeof(message), MSG_TRUNC,
                                 reinterpret_cast<sockaddr*>(&from), &size);
  if (bytes != static_cast<ssize_t>(sizeof(message))) return {};
  message.verdict.back() = '\0';
  return message;
}

void PulseSocket::wake() const { eventfd_write(wakeUp_, 1); }

}  // namespace partita::runtime
