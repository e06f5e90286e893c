#include "strategy/formats/names.h"

#include <map>
#include <numeric>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kMostLayerDigits = 6;

size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({row[at] + 1, row[at - 1] + 1, replaced}));
    }
  }
  return row.back();
}

// The first number that is a whole part of the name's path.
std::string_view layerDigitsIn(std::string_view name) {
  for (size_t start = 0, end = 0; (end = name.find_first_of("./", start)) != name.npos;
       start = end + 1) {
    const std::string_view part = name.substr(start, end - start);
    const bool isNumber = !part.empty() && part.find_first_not_of(kDigits) == part.npos;
    if (isNumber && part.size() <= kMostLayerDigits) return part;
  }
  return {};
}

}  // namespace

std::string nearestName(std::string_view wanted, const std::vector<std::string>& names) {
  std::vector<size_t> distances;
  distances.reserve(names.size());
  for (const std::string& name : names) {
    distances.push_back(name.ends_with(wanted) ? 1 : editDistance(name, wanted));
  }
  return names[std::ranges::min_element(distances) - distances.begin()];
}

std::optional<int64_t> layerIn(std::string_view name) {
  const std::string_view digits = layerDigitsIn(name);
  if (digits.empty()) return std::nullopt;
  return std::stoll(std::string(digits));
}

std::string asRanges(const std::vector<int64_t>& numbers) {
  std::string text;
  for (size_t first = 0, end = 1; first < numbers.size(); first = end++) {
    while (end < numbers.size() && numbers[end] == numbers[end - 1] + 1) ++end;
    text += (text.empty() ? "" : ",") + std::to_string(numbers[first]);
    if (end - first > 1) text += "-" + std::to_string(numbers[end - 1]);
  }
  return text;
}

std::string sortKeyOf(std::string_view name) {
  constexpr size_t kWidth = 8;
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of(kDigits), name.size());
    if (digits > 0 && digits < kWidth) key.append(kWidth - digits, '0');
    key += name.substr(0, digits + 1);
    name.remove_prefix(std::min(digits + 1, name.size()));
  }
  return key;
}

void noteNames(std::vector<std::string>& notes, std::string_view what,
               const std::vector<std::string>& names, size_t most) {
  if (names.empty()) return;
  std::vector<std::pair<std::string, int64_t>> groups;
  std::map<std::string, size_t> groupOf;
  for (const std::string& name : names) {
    std::string glob = name;
    if (const std::string_view digits = layerDigitsIn(name); !digits.empty()) {
      glob.replace(digits.data() - name.data(), digits.size(), "*");
    }
    const auto [known, isNew] = groupOf.emplace(glob, groups.size());
    if (isNew) groups.emplace_back(name, 0);
    if (++groups[known->second].second > 1) groups[known->second].first = glob;
  }
  std::string note = concat(what, ": ");
  int64_t unlisted = std::ssize(names);
  for (size_t at = 0; at < std::min(groups.size(), most); ++at) {
    const auto& [name, count] = groups[at];
    note += (at == 0 ? "" : at + 1 == groups.size() ? " and " : ", ") + printable(name);
    if (count > 1) note += concat(" (", count, ")");
    unlisted -= count;
  }
  notes.push_back(note + (unlisted > 0 ? concat(" and ", unlisted, " more.") : "."));
}

}  // namespace partita
