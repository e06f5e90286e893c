#include "runtime/core/watchdog/waiter.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime {

void checkMpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail(call, " failed: ", printable(text));
}

void Waiter::await(std::span<MPI_Request> requests, const char* name) const {
  if (requests.empty()) return;
  const Waiting scope = waiting();
  const auto count = static_cast<int>(requests.size());
  if (!polls()) return checkMpi(MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE), name);
  for (int isOver = 0; !isOver;) {
    check();
    checkMpi(MPI_Testall(count, requests.data(), &isOver, MPI_STATUSES_IGNORE), name);
  }
}

}  // namespace partita::runtime
