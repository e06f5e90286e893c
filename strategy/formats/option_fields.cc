#include "strategy/formats/option_fields.h"

#include <charconv>

#include "google/protobuf/text_format.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

using google::protobuf::FieldDescriptor, google::protobuf::Message, google::protobuf::TextFormat;

const FieldDescriptor& fieldOf(const Message& message, const Option& option) {
  const FieldDescriptor* found = message.GetDescriptor()->FindFieldByName(option.apiName());
  if (found == nullptr) {
    fail("checkpoint.proto lacks the field ", message.GetTypeName(), ".", option.apiName());
  }
  return *found;
}

void addValue(const std::string& word, const FieldDescriptor& field, Message& out) {
  if (field.cpp_type() != FieldDescriptor::CPPTYPE_STRING) {
    if (TextFormat::MergeFromString(concat(field.name(), ": ", word), &out)) return;
    fail("the field ", field.full_name(), " cannot hold ", printable(word));
  }
  if (field.is_repeated()) {
    out.GetReflection()->AddString(&out, &field, word);
  } else {
    out.GetReflection()->SetString(&out, &field, word);
  }
}

// `index` is -1 for a field that is not repeated.
std::string valueAt(const Message& message, const FieldDescriptor& field, int index) {
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    return index < 0 ? message.GetReflection()->GetString(message, &field)
                     : message.GetReflection()->GetRepeatedString(message, &field, index);
  }
  std::string word;
  TextFormat::PrintFieldValueToString(message, &field, index, &word);
  return word;
}

std::vector<std::string> valuesOf(const Message& message, const FieldDescriptor& field) {
  if (!field.is_repeated()) {
    if (!message.GetReflection()->HasField(message, &field)) return {};
    return {valueAt(message, field, -1)};
  }
  std::vector<std::string> values(message.GetReflection()->FieldSize(message, &field));
  for (int at = 0; at < std::ssize(values); ++at) values[at] = valueAt(message, field, at);
  return values;
}

std::string wordOf(const JsonValue& value, const Option& option) {
  std::string word;
  if (option.field.kind == ValueKind::Text) {
    word = value.text();
  } else if (option.field.kind == ValueKind::Toggle) {
    word = value.truth() ? "true" : "false";
  } else {
    // With no exponent, so that 4.0 and 1e6 are whole numbers.
    char digits[512];
    word.assign(digits, std::to_chars(digits, digits + sizeof(digits), value.number(),
                                      std::chars_format::fixed)
                            .ptr);
  }
  if (!isValueOf(option, word)) value.refuseValue(option.field.expected);
  return word;
}

}  // namespace

void writeOptions(const OptionWords& words, Topic section, Message& out) {
  for (const Option* option : savedOptions(section)) {
    const FieldDescriptor& field = fieldOf(out, *option);
    if (!words.contains(option->flag)) continue;
    for (const std::string& word : words.at(option->flag)) addValue(word, field, out);
  }
}

void readOptions(const Message& message, Topic section, OptionWords& words) {
  for (const Option* option : savedOptions(section)) {
    const std::vector<std::string> values = valuesOf(message, fieldOf(message, *option));
    for (const std::string& value : values) {
      if (!isValueOf(*option, value)) refuse("its ", option->flag, " is ", printable(value));
    }
    setOption(words, *option, values);
  }
}

void writeOptions(const OptionWords& words, Topic section, JsonFields& out) {
  for (const Option* option : savedOptions(section)) {
    if (!words.contains(option->flag)) continue;
    std::vector<JsonText> values;
    for (const std::string& word : words.at(option->flag)) {
      values.push_back(option->field.kind == ValueKind::Text ? toJsonText(word) : JsonText{word});
    }
    out.add(option->apiName(), option->field.isRepeatable ? toJsonText(values) : values.front());
  }
}

void readOptions(const JsonValue& object, Topic section, std::vector<std::string> otherKeys,
                 OptionWords& words) {
  const std::vector<const Option*> options = savedOptions(section);
  for (const Option* option : options) otherKeys.push_back(option->apiName());
  object.expectKeys(otherKeys);
  for (const Option* option : options) {
    const JsonValue value = object[option->apiName()];
    if (!value) continue;
    std::vector<std::string> values;
    for (const JsonValue& item :
         option->field.isRepeatable ? value.items() : std::vector<JsonValue>{value}) {
      values.push_back(wordOf(item, *option));
    }
    setOption(words, *option, values);
  }
}

}  // namespace partita
