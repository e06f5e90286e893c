#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/shape.h"

namespace partita {

// The name of a parameter that is many tensors on disk, its members. It lists them as a shell
// would: "experts.{0..7}.{w1,w3}.weight" of the shape [8, 2, 24, 32] has 16 of the shape [24, 32].
// Each pair of braces is a whole part of the name, and counts through one leading dimension.
class StackedName {
 public:
  static constexpr int64_t kMostMembers = 1 << 20;

  // Nothing unless the name has braces, and they fit the shape.
  static std::optional<StackedName> parse(std::string_view name, const Shape& shape);
  // The same, but it refuses.
  static StackedName of(std::string_view name, const Shape& shape);

  int64_t memberCount() const { return memberCount_; }
  const Shape& memberShape() const { return memberShape_; }
  // In the order of their elements.
  std::vector<std::string> members() const;

  // For each member, whether a glob matches it. A glob that matches only the stacked name itself
  // takes them all.
  std::vector<bool> matchedBy(const std::vector<std::string>& globs) const;
  // Whether all are chosen. Refuses if only some are; `flags` did the choosing.
  bool areAll(const std::vector<bool>& chosen, std::string_view flags) const;

 private:
  struct Group {
    std::string before;
    std::vector<std::string> words;  // None if it counts from 0.
    int64_t size = 0;
  };

  std::string name_;
  std::vector<Group> groups_;
  std::string end_;
  int64_t memberCount_ = 1;
  Shape memberShape_;
};

// A name matches itself, whatever characters it has.
bool matchesParameter(const std::string& glob, const std::string& name);

}  // namespace partita
