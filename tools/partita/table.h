#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace partita::cli {

using Row = std::vector<std::string>;

// `alignment` has an l or an r for each column. The first row is the headings; a column with
// nothing under its heading is left out.
void printTable(std::ostream& out, std::string_view alignment, const std::vector<Row>& rows);

}  // namespace partita::cli
