#pragma once

// The saved options in both forms of a strategy checkpoint. Each lies under its API name, at the
// top or in the section of its job.

#include "google/protobuf/message.h"

#include "strategy/formats/json_text.h"
#include "strategy/formats/json_value.h"
#include "strategy/options/recorded.h"

namespace partita {

void writeOptions(const OptionWords& words, Topic section, google::protobuf::Message& out);
void readOptions(const google::protobuf::Message& message, Topic section, OptionWords& words);

void writeOptions(const OptionWords& words, Topic section, JsonFields& out);
// Refuses a key that is neither an option's nor among `otherKeys`.
void readOptions(const JsonValue& object, Topic section, std::vector<std::string> otherKeys,
                 OptionWords& words);

}  // namespace partita
