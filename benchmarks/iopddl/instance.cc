#include "benchmarks/iopddl/instance.h"

#include <zlib.h>

#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>

#include "nlohmann/json.hpp"

namespace partita::iopddl {
namespace {

constexpr int64_t kForbidden = 1'000'000'000'000'000'000;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string textOf(const std::string& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  require(file != nullptr, "cannot be opened");
  std::string text;
  std::vector<char> block(1 << 20);
  int count = 0;
  while ((count = gzread(file.get(), block.data(), block.size())) > 0)
    text.append(block.data(), count);
  require(count == 0, "cannot be unpacked");
  return text;
}

void checkShape(const Instance& instance) {
  const size_t nodes = instance.costs.size();
  const auto isTable = [](const std::vector<int64_t>& values, size_t size) {
    return size > 0 && values.size() == size && std::ranges::min(values) >= 0;
  };
  require(instance.usages.size() == nodes && instance.intervals.size() == nodes,
          "nodes.costs, nodes.usages and nodes.intervals differ in length");
  require(instance.edges.size() == instance.edgeCosts.size(),
          "edges.nodes and edges.costs differ in length");
  for (size_t node = 0; node < nodes; ++node) {
    const size_t count = instance.costs[node].size();
    require(
        isTable(instance.costs[node], count) && isTable(instance.usages[node], count),
        "node " + std::to_string(node) + " needs a cost and a usage, from 0, for each strategy");
  }
  for (size_t edge = 0; edge < instance.edges.size(); ++edge) {
    const auto [from, to] = instance.edges[edge];
    const std::string name = "edge " + std::to_string(edge);
    require(from != to && from >= 0 && to >= 0 && from < nodes && to < nodes,
            name + " must join two different nodes");
    require(
        isTable(instance.edgeCosts[edge], instance.costs[from].size() * instance.costs[to].size()),
        name + " needs a cost, from 0, for each pair of strategies");
  }
}

}  // namespace

Instance readInstance(const std::string& path) {
  try {
    const nlohmann::json file = nlohmann::json::parse(textOf(path));
    const nlohmann::json& problem = file.at("problem");
    Instance instance;
    problem.at("nodes").at("intervals").get_to(instance.intervals);
    problem.at("nodes").at("costs").get_to(instance.costs);
    problem.at("nodes").at("usages").get_to(instance.usages);
    problem.at("edges").at("nodes").get_to(instance.edges);
    problem.at("edges").at("costs").get_to(instance.edgeCosts);
    if (problem.contains("usage_limit")) instance.usageLimit = problem.at("usage_limit");
    checkShape(instance);
    return instance;
  } catch (const std::exception& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

solver::Problem problemOf(const Instance& instance) {
  solver::Problem problem;
  std::map<int64_t, int> moments;
  for (const auto& [begin, end] : instance.intervals) moments[begin] = moments[end] = 0;
  for (auto& [time, moment] : moments) moment = problem.moments++ - 1;

  std::map<std::pair<std::vector<int64_t>, std::vector<int64_t>>, int> known;
  const auto tableOf = [&](const std::vector<int64_t>& costs, const std::vector<int64_t>& usages) {
    const auto [table, isNew] = known.try_emplace({costs, usages}, known.size());
    if (!isNew) return table->second;
    solver::Table& added = problem.tables.emplace_back(solver::Table{{}, usages});
    added.bytes.resize(costs.size());
    for (int64_t cost : costs)
      added.costs.push_back(cost < kForbidden ? static_cast<double>(cost) : solver::kInfinite);
    return table->second;
  };
  for (int node = 0; node < instance.costs.size(); ++node) {
    const auto [begin, end] = instance.intervals[node];
    problem.choiceCounts.push_back(static_cast<int>(instance.costs[node].size()));
    problem.terms.push_back({tableOf(instance.costs[node], instance.usages[node]), node, -1,
                             moments[begin], moments[std::max(begin, end)]});
  }
  for (size_t edge = 0; edge < instance.edges.size(); ++edge) {
    const auto [from, to] = instance.edges[edge];
    problem.terms.push_back({tableOf(instance.edgeCosts[edge], {}), from, to});
  }
  return problem;
}

std::optional<Sum> checkedCost(const Instance& instance, const solver::Choices& choices) {
  Sum cost = 0;
  std::map<int64_t, Sum> rises;
  for (size_t node = 0; node < instance.costs.size(); ++node) {
    cost += instance.costs[node].at(choices.at(node));
    const auto [begin, end] = instance.intervals[node];
    if (begin >= end) continue;
    rises[begin] += instance.usages[node][choices[node]];
    rises[end] -= instance.usages[node][choices[node]];
  }
  for (size_t edge = 0; edge < instance.edges.size(); ++edge) {
    const auto [from, to] = instance.edges[edge];
    cost += instance.edgeCosts[edge][choices[from] * instance.costs[to].size() + choices[to]];
  }
  Sum usage = 0;
  for (const auto& [time, rise] : rises) {
    usage += rise;
    if (instance.usageLimit && usage > *instance.usageLimit) return std::nullopt;
  }
  return cost;
}

}  // namespace partita::iopddl
