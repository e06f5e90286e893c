#include "tools/partita/strategy/report/report.h"

#include <string_view>

#include "tools/partita/strategy/report/assets.h"
#include "tools/partita/strategy/report/page_data.h"

namespace partita {
namespace {

// Only a "<" can end a script element or change how it is parsed, and JSON has one only in strings.
std::string escapeForScript(std::string_view json) {
  std::string escaped;
  for (char letter : json) {
    if (letter == '<') {
      escaped += "\\u003c";
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

void fill(std::string& page, std::string_view slot, std::string_view text) {
  page.replace(page.find(slot), slot.size(), text);
}

}  // namespace

std::string renderReport(const Plan& plan, const std::string& title) {
  std::string page = report::kHtml;
  fill(page, "/* style */", report::kStyle);
  fill(page, "/* script */", report::kScript);
  // Last, so that a name is never taken for a slot.
  fill(page, "/* data */", escapeForScript(report::pageData(plan, title)));
  return page;
}

}  // namespace partita
