#pragma once

#include "gmock/gmock.h"

#include "base/support/error.h"

namespace partita::testing {

// Matches a callable that is refused with a message that has all the parts.
template <class... Parts>
auto isRefusedWith(const Parts&... parts) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, Error::Kind::Refused),
                             Property(&Error::what, HasSubstr(std::string(parts)))...));
}

}  // namespace partita::testing
