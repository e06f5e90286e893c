#include "base/program/stacked_name.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

// Empty unless they are distinct, and could each be a part of a name.
std::vector<std::string> wordsOf(std::string_view list) {
  if (list.find_first_of(".{") != list.npos) return {};
  std::vector<std::string> words(1);
  for (const char letter : list) {
    if (letter == ',') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  const std::set<std::string> distinct(words.begin(), words.end());
  if (distinct.size() != words.size() || distinct.contains("")) return {};
  return words;
}

}  // namespace

std::optional<StackedName> StackedName::parse(std::string_view name, const Shape& shape) {
  StackedName stack;
  stack.name_ = name;
  size_t start = 0;
  for (size_t open = 0; (open = name.find('{', start)) != name.npos;) {
    const size_t close = name.find('}', open);
    if (close == name.npos || stack.groups_.size() == shape.size()) return std::nullopt;
    const bool isWholePart = (open == 0 || name[open - 1] == '.') &&
                             (close + 1 == name.size() || name[close + 1] == '.');
    Group group{.before = std::string(name.substr(start, open - start)),
                .size = shape[stack.groups_.size()]};
    if (!isWholePart || group.size < 1 || group.size > kMostMembers / stack.memberCount_) {
      return std::nullopt;
    }
    const std::string_view list = name.substr(open + 1, close - open - 1);
    if (list != "0.." + std::to_string(group.size - 1)) {
      group.words = wordsOf(list);
      if (std::ssize(group.words) != group.size) return std::nullopt;
    }
    stack.memberCount_ *= group.size;
    stack.groups_.push_back(std::move(group));
    start = close + 1;
  }
  if (stack.groups_.empty()) return std::nullopt;
  stack.end_ = name.substr(start);
  stack.memberShape_.assign(shape.begin() + std::ssize(stack.groups_), shape.end());
  return stack;
}

StackedName StackedName::of(std::string_view name, const Shape& shape) {
  if (std::optional<StackedName> stack = parse(name, shape)) return *std::move(stack);
  refuse(printable(name), ": a stacked parameter's name must count through the first dimensions ",
         "of its shape, ", toString(shape), ", as in experts.{0..7}.{w1,w3}.weight, and name at ",
         "most ", kMostMembers, " tensors");
}

std::vector<std::string> StackedName::members() const {
  std::vector<std::string> names(memberCount_);
  int64_t stride = memberCount_;
  for (const Group& group : groups_) {
    stride /= group.size;
    for (int64_t member = 0; member < memberCount_; ++member) {
      const int64_t at = member / stride % group.size;
      names[member] += group.before;
      names[member] += group.words.empty() ? std::to_string(at) : group.words[at];
    }
  }
  for (std::string& name : names) name += end_;
  return names;
}

std::vector<bool> StackedName::matchedBy(const std::vector<std::string>& globs) const {
  std::vector<bool> matched(memberCount_);
  if (globs.empty()) return matched;
  const std::vector<std::string> names = members();
  for (const std::string& glob : globs) {
    bool matchesMember = false;
    for (int64_t member = 0; member < memberCount_; ++member) {
      if (matchesParameter(glob, names[member])) matched[member] = matchesMember = true;
    }
    if (!matchesMember && matchesParameter(glob, name_)) matched.assign(memberCount_, true);
  }
  return matched;
}

bool StackedName::areAll(const std::vector<bool>& chosen, std::string_view flags) const {
  const auto other = std::find(chosen.begin(), chosen.end(), !chosen.front());
  if (other == chosen.end()) return chosen.front();
  const std::vector<std::string> names = members();
  refuse(flags, ": would treat ", printable(names.front()), " and ",
         printable(names[other - chosen.begin()]), " differently, but both are parts of one ",
         "parameter, ", printable(name_), "\n  give globs that match all ", memberCount_,
         " of its tensors or none, such as '", printable(groups_.front().before), "*'");
}

bool matchesParameter(const std::string& glob, const std::string& name) {
  return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

}  // namespace partita
