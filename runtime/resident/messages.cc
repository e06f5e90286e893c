#include "runtime/resident/messages.h"

#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime::resident {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SharedTensor, name, type, shape, offset, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Question, verb, settings, tensors, memoryBytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, values, tensors, notes, failureKind, failure)

namespace {

// Unlike JSON, MessagePack carries a path that is not UTF-8.
std::string packed(const nlohmann::json& message) {
  std::string bytes;
  nlohmann::json::to_msgpack(message, bytes);
  return bytes;
}

template <class Message>
Message unpacked(std::string_view bytes) {
  try {
    return nlohmann::json::from_msgpack(bytes).get<Message>();
  } catch (const nlohmann::json::exception& error) {
    fail("the folder and its caller do not understand each other (", printable(error.what()),
         "); compile the model again");
  }
}

}  // namespace

std::string encode(const Question& question) { return packed(question); }
std::string encode(const Answer& answer) { return packed(answer); }

Question decodeQuestion(std::string_view bytes) {
  auto question = unpacked<Question>(bytes);
  for (const SharedTensor& tensor : question.tensors) {
    if (tensor.offset >= 0 && tensor.offset <= question.memoryBytes && tensor.bytes >= 0 &&
        tensor.bytes <= question.memoryBytes - tensor.offset)
      continue;
    fail("tensor ", printable(tensor.name), " lies outside the shared memory");
  }
  return question;
}

Answer decodeAnswer(std::string_view bytes) { return unpacked<Answer>(bytes); }

}  // namespace partita::runtime::resident
