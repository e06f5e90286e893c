#include "tools/partita/fold_layers.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/support/error.h"
#include "strategy/formats/names.h"

namespace partita::cli {
namespace {

constexpr const char* kDigits = "0123456789";

// A number in a name, taken for its layer's number within a stack.
struct Numbering {
  std::string glob;        // "h.*.mlp" for "h.3.mlp".
  int64_t firstLayer = 0;  // Of that stack.

  auto operator<=>(const Numbering&) const = default;
};

std::vector<Numbering> numberingsOf(const LayerItem& item) {
  const std::string& name = item.name;
  std::vector<Numbering> numberings;
  for (size_t start = 0; item.layer && (start = name.find_first_of(kDigits, start)) != name.npos;) {
    const size_t end = name.find_first_not_of(kDigits, start);
    int64_t number = 0;
    if (end != name.npos && std::from_chars(&name[start], &name[end], number).ec == std::errc())
      numberings.push_back({name.substr(0, start) + "*" + name.substr(end), *item.layer - number});
    start = end;
  }
  return numberings;
}

// For each item, empty if its layer's number is no part of its name's path. Layers count on through
// all stacks, while names may start from 0 again in each.
std::vector<std::string> globsOf(const std::vector<LayerItem>& items) {
  std::map<Numbering, std::set<int64_t>> layers;
  for (const LayerItem& item : items) {
    for (const Numbering& numbering : numberingsOf(item)) layers[numbering].insert(*item.layer);
  }
  std::vector<std::string> globs;
  for (const LayerItem& item : items) {
    std::string& glob = globs.emplace_back();
    size_t most = 0;
    for (const Numbering& numbering : numberingsOf(item)) {
      const std::set<int64_t>& own = layers.at(numbering);
      const bool startsAgain = own.size() > 1 && own.contains(numbering.firstLayer);
      if (own.size() <= most || (numbering.firstLayer != 0 && !startsAgain)) continue;
      most = own.size();
      glob = numbering.glob;
    }
  }
  return globs;
}

FoldedRow describe(const std::vector<LayerItem>& items, const std::vector<size_t>& members,
                   const std::string& glob) {
  const LayerItem& first = items[members[0]];
  std::set<int64_t> layers;
  for (size_t member : members) {
    if (items[member].layer) layers.insert(*items[member].layer);
  }
  FoldedRow row = {first.name, asRanges({layers.begin(), layers.end()}), members};
  const auto matches = [&](const LayerItem& item) {
    return fnmatch(glob.c_str(), item.name.c_str(), 0) == 0;
  };
  if (members.size() > 1 && !glob.empty() &&
      std::ranges::count_if(items, matches) == std::ssize(members) &&
      std::ranges::all_of(members, [&](size_t member) { return matches(items[member]); })) {
    row.name = glob;
  }
  return row;
}

}  // namespace

std::vector<FoldedRow> foldLayers(const std::vector<LayerItem>& items) {
  const std::vector<std::string> globs = globsOf(items);
  std::map<std::optional<int64_t>, int64_t> sizes;  // By layer.
  for (const LayerItem& item : items) ++sizes[item.layer];
  std::vector<std::vector<size_t>> groups;
  std::map<std::vector<std::string>, size_t> groupOf;
  std::map<int64_t, int64_t> unnumbered;  // How many each layer has had.
  for (size_t at = 0; at < items.size(); ++at) {
    const LayerItem& item = items[at];
    size_t group = groups.size();
    if (item.layer) {
      // Without a telling name, an item is known by its place in a layer of that size.
      const std::string& glob = globs[at];
      const std::string place =
          glob.empty() ? concat(unnumbered[*item.layer]++, "/", sizes[item.layer]) : "";
      group = groupOf.try_emplace({glob, place, item.details}, group).first->second;
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(at);
  }
  std::vector<FoldedRow> rows;
  rows.reserve(groups.size());
  for (const std::vector<size_t>& members : groups)
    rows.push_back(describe(items, members, globs[members[0]]));
  return rows;
}

std::vector<FoldedRow> oneRowEach(const std::vector<LayerItem>& items) {
  std::vector<FoldedRow> rows;
  rows.reserve(items.size());
  for (size_t at = 0; at < items.size(); ++at) rows.push_back(describe(items, {at}, ""));
  return rows;
}

}  // namespace partita::cli
