#pragma once

// What a caller and its resident ranks say to each other: the calls of runtime/abi/abi.h, with
// their tensors in memory that all of them map.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/layout/shape.h"

namespace partita::runtime::resident {

// `program resident SOCKET [--timeout SECONDS]` answers the caller that listens there.
constexpr const char* kCommand = "resident";

struct SharedTensor {
  std::string name;
  int64_t type = 0;
  Shape shape;
  int64_t offset = 0, bytes = 0;  // In the shared memory.
};

// Every rank gets it.
struct Question {
  std::string verb;
  std::vector<std::pair<std::string, std::string>> settings;
  std::vector<SharedTensor> tensors;
  int64_t memoryBytes = 0;  // The shared memory only grows.
};

// Rank 0 gives it, once all ranks have finished with the shared memory.
struct Answer {
  std::map<std::string, std::string> values;
  std::map<std::string, std::vector<SharedTensor>> tensors;  // Without their values.
  std::vector<std::string> notes;
  int64_t failureKind = 0;  // 0, or an Error::Kind.
  std::string failure;
};

std::string encode(const Question& question);
std::string encode(const Answer& answer);
// These two fail on anything else, and on a tensor that lies outside the memory.
Question decodeQuestion(std::string_view bytes);
Answer decodeAnswer(std::string_view bytes);

}  // namespace partita::runtime::resident
