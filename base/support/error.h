#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace partita {

// Thrown inside the library and turned into a value at the compiler's and the runtime's edges.
class Error : public std::runtime_error {
 public:
  // The values are the programs' exit statuses.
  enum class Kind { Refused = 2, Failed = 3 };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

// The input or the call is at fault.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(Error::Kind::Refused, concat(parts...));
}

// A build, a library or the machine is at fault.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(Error::Kind::Failed, concat(parts...));
}

}  // namespace partita
