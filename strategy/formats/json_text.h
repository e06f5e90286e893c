#pragma once

// Writes JSON whose line breaks the caller chooses, so that a change to one op is one line's.

#include <concepts>
#include <string>
#include <vector>

namespace partita {

struct JsonText {
  std::string text;
};

inline JsonText toJsonText(JsonText json) { return json; }
// Refuses a text that is not UTF-8.
JsonText toJsonText(const std::string& text);
JsonText toJsonText(double number);
JsonText toJsonText(std::integral auto number) { return {std::to_string(number)}; }

template <class Item>
JsonText toJsonText(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) text += (text.empty() ? "" : ",") + toJsonText(item).text;
  return {"[" + text + "]"};
}

// One item a line, for a list that is `depth` brackets deep.
JsonText listOnLines(const std::vector<JsonText>& items, int depth);

// An object's members, in the order that they are added.
class JsonFields {
 public:
  template <class Value>
  JsonFields& add(const std::string& key, const Value& value) {
    members_.push_back({toJsonText(key).text + ": " + toJsonText(value).text});
    return *this;
  }

  JsonText onOneLine() const;
  JsonText onLines(int depth) const;

 private:
  std::vector<JsonText> members_;
};

}  // namespace partita
