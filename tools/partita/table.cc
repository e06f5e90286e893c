#include "tools/partita/table.h"

#include <algorithm>

#include "base/support/text.h"

namespace partita::cli {
namespace {

size_t widthOf(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void printTable(std::ostream& out, std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < alignment.size(); ++column) {
    const auto isEmpty = [&](const Row& row) { return row[column].empty(); };
    if (std::all_of(rows.begin() + 1, rows.end(), isEmpty)) continue;
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, widthOf(printable(row[column])));
    for (size_t at = 0; at < rows.size(); ++at) {
      const std::string cell = printable(rows[at][column]), padding(width - widthOf(cell), ' ');
      lines[at] += "  " + (alignment[column] == 'r' ? padding + cell : cell + padding);
    }
  }
  for (const std::string& line : lines)
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
}

}  // namespace partita::cli
