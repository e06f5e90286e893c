#include "strategy/formats/json_text.h"

#include "nlohmann/json.hpp"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

std::string linesOf(const std::vector<JsonText>& items, int depth) {
  if (items.empty()) return "";
  const std::string newLine = "\n" + std::string(2 * static_cast<size_t>(depth), ' ');
  std::string text;
  for (const JsonText& item : items) text += (text.empty() ? "" : ",") + newLine + "  " + item.text;
  return text + newLine;
}

}  // namespace

JsonText toJsonText(const std::string& text) {
  if (!isUtf8(text)) {
    refuse("the name ", printable(text), " is not UTF-8, as JSON needs; use a binary format");
  }
  return {nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/printable(text) != text)};
}

JsonText toJsonText(double number) { return {nlohmann::json(number).dump()}; }

JsonText listOnLines(const std::vector<JsonText>& items, int depth) {
  return {"[" + linesOf(items, depth) + "]"};
}

JsonText JsonFields::onOneLine() const {
  std::string text;
  for (const JsonText& member : members_) text += (text.empty() ? "" : ", ") + member.text;
  return {"{" + text + "}"};
}

JsonText JsonFields::onLines(int depth) const { return {"{" + linesOf(members_, depth) + "}"}; }

}  // namespace partita
