#include "strategy/formats/match_ops.h"

#include <map>

#include "strategy/formats/mindspore.h"

namespace partita {
namespace {

// Indices of saved ops.
using Index = std::multimap<std::string_view, size_t>;

bool haveOneKind(const PlannedOp& first, const PlannedOp& second) {
  // A file may have a convolution as the dot of its windows.
  if (first.kind == "dot" && second.kind == "convolution") return true;
  return first.kind == second.kind || first.kind.empty() || second.kind.empty() ||
         mindspore::typeOf(first.kind) == mindspore::typeOf(second.kind);
}

}  // namespace

// Our kinds are in lower case, and MindSpore's types are not.
bool isKeyedByParameter(const PlannedOp& op) {
  if (op.kind.empty()) return op.parameters == std::vector{op.name};
  return op.kind[0] >= 'A' && op.kind[0] <= 'Z';
}

std::vector<std::optional<size_t>> matchOps(const std::vector<PlannedOp>& saved,
                                            const std::vector<PlannedOp>& ops) {
  std::vector<std::optional<size_t>> matches(ops.size());
  std::vector<bool> isTaken(saved.size());
  const auto match = [&](const Index& index, std::string_view key, size_t op, const auto& suits) {
    for (auto [at, end] = index.equal_range(key); at != end && !matches[op]; ++at) {
      const PlannedOp& entry = saved[at->second];
      const bool isShared = isKeyedByParameter(entry) && !isKeyedByParameter(ops[op]);
      if ((isTaken[at->second] && !isShared) || !suits(entry, ops[op])) continue;
      matches[op] = at->second;
      isTaken[at->second] = true;
    }
  };
  const auto matchByParameter = [&](const Index& index, const auto& suits) {
    for (size_t op = 0; op < ops.size(); ++op) {
      for (const std::string& parameter : ops[op].parameters) match(index, parameter, op, suits);
    }
  };

  Index names, readers;
  for (size_t at = 0; at < saved.size(); ++at) {
    names.emplace(saved[at].name, at);
    for (const std::string& parameter : saved[at].parameters) readers.emplace(parameter, at);
  }
  for (size_t op = 0; op < ops.size(); ++op) {
    match(names, ops[op].name, op, [](const PlannedOp& entry, const PlannedOp& other) {
      return isKeyedByParameter(entry) == isKeyedByParameter(other) && haveOneKind(entry, other);
    });
  }
  matchByParameter(readers, haveOneKind);

  // A name may be a parameter's: in a line written by hand, or an old key that looks new ("W_q").
  std::erase_if(names, [&](const auto& named) {
    const PlannedOp& entry = saved[named.second];
    return isTaken[named.second] || !(entry.kind.empty() || isKeyedByParameter(entry));
  });
  matchByParameter(names, [](const PlannedOp&, const PlannedOp&) { return true; });
  return matches;
}

}  // namespace partita
