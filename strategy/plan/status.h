#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "base/support/error.h"

namespace partita {

// A refusal is InvalidArgument; a failure is Internal.
inline absl::Status toStatus(const Error& error) {
  return error.kind() == Error::Kind::Refused ? absl::InvalidArgumentError(error.what())
                                              : absl::InternalError(error.what());
}

// Runs code that throws, and returns what it returns or what it threw.
template <class Work>
auto catchErrors(const Work& work)
    -> std::conditional_t<std::is_void_v<decltype(work())>, absl::Status,
                          absl::StatusOr<decltype(work())>> {
  try {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return absl::OkStatus();
    } else {
      return work();
    }
  } catch (const Error& error) {
    return toStatus(error);
  } catch (const std::bad_alloc&) {
    return absl::InternalError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace partita
