#include "tools/partita/fold_layers.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/support/error.h"
#include "strategy/formats/names.h"

namespace partita::cli {
namespace {

constexpr const char* kDigits = "0123456789";

// "h.*.mlp" for "h.3.mlp" in layer 3; empty if the layer's number is no part of the name's path.
std::string globOf(const LayerItem& item) {
  const std::string& name = item.name;
  const std::string number = std::to_string(*item.layer);
  for (size_t start = 0; (start = name.find_first_of(kDigits, start)) != std::string::npos;) {
    const size_t end = name.find_first_not_of(kDigits, start);
    if (end != std::string::npos && name.substr(start, end - start) == number) {
      return name.substr(0, start) + "*" + name.substr(end);
    }
    start = end;
  }
  return "";
}

FoldedRow describe(const std::vector<LayerItem>& items, const std::vector<size_t>& members) {
  const LayerItem& first = items[members[0]];
  std::set<int64_t> layers;
  for (size_t member : members) {
    if (items[member].layer) layers.insert(*items[member].layer);
  }
  FoldedRow row = {first.name, asRanges({layers.begin(), layers.end()}), members};
  const std::string glob = members.size() > 1 ? globOf(first) : "";
  const auto matches = [&](const LayerItem& item) {
    return fnmatch(glob.c_str(), item.name.c_str(), 0) == 0;
  };
  if (!glob.empty() && std::ranges::count_if(items, matches) == std::ssize(members) &&
      std::ranges::all_of(members, [&](size_t member) { return matches(items[member]); })) {
    row.name = glob;
  }
  return row;
}

}  // namespace

std::vector<FoldedRow> foldLayers(const std::vector<LayerItem>& items) {
  std::vector<std::vector<size_t>> groups;
  std::map<std::vector<std::string>, size_t> groupOf;
  std::map<int64_t, int64_t> unnumbered;  // How many each layer has had.
  for (size_t at = 0; at < items.size(); ++at) {
    const LayerItem& item = items[at];
    size_t group = groups.size();
    if (item.layer) {
      // Without a telling name, an item is known by its place in the layer.
      const std::string glob = globOf(item);
      const std::string place = glob.empty() ? std::to_string(unnumbered[*item.layer]++) : "";
      group = groupOf.try_emplace({glob, place, item.details}, group).first->second;
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(at);
  }
  std::vector<FoldedRow> rows;
  rows.reserve(groups.size());
  for (const std::vector<size_t>& members : groups) rows.push_back(describe(items, members));
  return rows;
}

std::vector<FoldedRow> oneRowEach(const std::vector<LayerItem>& items) {
  std::vector<FoldedRow> rows;
  rows.reserve(items.size());
  for (size_t at = 0; at < items.size(); ++at) rows.push_back(describe(items, {at}));
  return rows;
}

}  // namespace partita::cli
