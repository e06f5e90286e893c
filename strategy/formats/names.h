#pragma once

// Names of ops and parameters, as people read and mistype them.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// The fewest edits away; a name that ends with `wanted` is one away. `names` must not be empty.
std::string nearestName(std::string_view wanted, const std::vector<std::string>& names);

// 3 for "blocks.3.dense1.weight".
std::optional<int64_t> layerIn(std::string_view name);

// "0-5,7" for ascending numbers.
std::string asRanges(const std::vector<int64_t>& numbers);

// Sorts "layer.2" before "layer.10".
std::string sortKeyOf(std::string_view name);

// Stable.
template <class Item, class KeyOf>
void sortByKey(std::vector<Item>& items, const KeyOf& keyOf) {
  std::vector<std::pair<decltype(keyOf(items[0])), size_t>> order;
  order.reserve(items.size());
  for (size_t at = 0; at < items.size(); ++at) order.emplace_back(keyOf(items[at]), at);
  std::ranges::sort(order);
  std::vector<Item> sorted;
  sorted.reserve(items.size());
  for (const auto& [key, at] : order) sorted.push_back(std::move(items[at]));
  items = std::move(sorted);
}

// Adds "WHAT: a, b and c.", if there are any names. Those that differ only in their layer are
// listed once: "h.*.add (12)".
void noteNames(std::vector<std::string>& notes, std::string_view what,
               const std::vector<std::string>& names, size_t most = 24);

}  // namespace partita
