#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace partita::cli {

// An op or a parameter.
struct LayerItem {
  std::string name;
  std::optional<int64_t> layer;
  std::string details;  // Only items with equal details share a row.
};

struct FoldedRow {
  // A glob that matches just the members, if there is one; otherwise the first member's name.
  std::string name;
  std::string layers;           // "0-5,7"
  std::vector<size_t> members;  // Indices of items.
};

// Gives the items that play one part in several layers one row.
std::vector<FoldedRow> foldLayers(const std::vector<LayerItem>& items);
std::vector<FoldedRow> oneRowEach(const std::vector<LayerItem>& items);

}  // namespace partita::cli
