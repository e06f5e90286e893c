#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/core/watchdog/rank_health.h"

namespace partita::runtime {

// How to reach rank 0's socket. It travels over MPI.
struct PulseContact {
  uint64_t token = 0;  // Datagrams without it are not the job's.
  int32_t addressCount = 0;
  std::array<sockaddr_in, 32> addresses = {};
};

struct PulseMessage {
  uint64_t token = 0;
  Pulse pulse;
  std::array<char, 320> verdict = {};  // From rank 0, once the job is lost.
};

// Pulses go over UDP: MPI takes calls from one thread only, and that one may be stuck or busy.
class PulseSocket {
 public:
  PulseSocket();
  PulseSocket(const PulseSocket&) = delete;
  PulseSocket& operator=(const PulseSocket&) = delete;
  ~PulseSocket();

  // Takes a free port, which other hosts can reach only if the job has any.
  PulseContact open(bool isOneHost) const;
  // A message may be lost.
  void send(const PulseMessage& message, const sockaddr_in& to) const;
  // Gives nothing after `seconds`, or at once after `wake`.
  std::optional<PulseMessage> receive(double seconds, sockaddr_in& from) const;
  void wake() const;

 private:
  int socket_, wakeUp_;
};

}  // namespace partita::runtime
