#pragma once

// The two ways in which Python reaches a compiled folder's ranks. Neither knows of Python.

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "partita/tensor.h"
#include "runtime/resident/messages.h"

namespace partita::python {

using runtime::resident::Answer;

// Is called often during a wait, which it may end by throwing.
using InterruptCheck = std::function<void()>;

// A call of runtime/abi/abi.h.
struct VerbCall {
  std::string verb;
  std::vector<std::pair<std::string, std::string>> settings;
  std::vector<v1::TensorView> tensors;
  size_t resultCount = 0;  // So many of the last tensors are room that the verb fills.
};

class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  // The answer holds a failure after which the ranks go on. Any other is thrown as RanksLost.
  virtual Answer call(VerbCall call, const InterruptCheck& check) = 0;
};

struct RanksLost : std::exception {
  explicit RanksLost(std::string reason = "") : reason(std::move(reason)) {}
  const char* what() const noexcept override { return reason.c_str(); }

  std::string reason;
};

}  // namespace partita::python
