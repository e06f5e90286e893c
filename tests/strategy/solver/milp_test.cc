// Problems that are too large for brute force, against CBC's `cbc` command.

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "gtest/gtest.h"

#include "tests/strategy/solver/problems.h"

namespace partita::solver {
namespace {

// Like a model's graph: edges are short but for a few, lean choices are slow, agreeing is free, and
// values live briefly, until a backward pass, or always.
Problem mediumProblem(int nodes, int longEdges, std::mt19937& random) {
  Problem problem{.moments = 2 * nodes};
  for (int node = 0; node < nodes; ++node) {
    const int count = problem.choiceCounts.emplace_back(2 + random() % 4);
    const int size = 20 + random() % 200;
    Table table;
    for (int choice = 0; choice < count; ++choice) {
      table.costs.push_back(random() % 300 + 120.0 * choice);
      table.bytes.push_back(size * 12 / (choice + 1));
    }
    const std::pair<int, int> lives[] = {
        {node, node + 2}, {node, node + 6}, {node, 2 * nodes - node}, {0, 2 * nodes}};
    const auto [begin, end] = lives[random() % 4];
    problem.terms.push_back({static_cast<int>(problem.tables.size()), node, -1, begin, end});
    problem.tables.push_back(std::move(table));
  }
  const auto addEdge = [&](int first, int second) {
    Table table;
    for (int row = 0; row < problem.choiceCounts[first]; ++row) {
      for (int column = 0; column < problem.choiceCounts[second]; ++column) {
        table.costs.push_back(row == column ? 0 : random() % 300);
        table.bytes.push_back(row == column ? 0 : random() % 600);
      }
    }
    problem.terms.push_back(
        {static_cast<int>(problem.tables.size()), first, second, second, second + 1});
    problem.tables.push_back(std::move(table));
  };
  for (int node = 1; node < nodes; ++node) {
    addEdge(node - 1, node);
    if (node >= 4 && random() % 3 == 0) addEdge(node - 2 - random() % 3, node);
  }
  for (int edge = 0; edge < longEdges; ++edge) {
    const int first = random() % (nodes / 2);
    addEdge(first, nodes / 2 + random() % (nodes / 2));
  }
  return problem;
}

// x is 1 for a node's choice, and y for a term's entry.
void writeProgram(std::ostream& out, const Problem& problem, int64_t limit) {
  const auto addEntries = [&](const Term& term, const auto& weights) {
    for (size_t entry = 0; entry < weights.size(); ++entry)
      out << " + " << weights[entry] << " y" << &term - problem.terms.data() << "_" << entry
          << "\n";
  };
  out << "Minimize\n cost:";
  for (const Term& term : problem.terms) addEntries(term, problem.tables[term.table].costs);
  out << "Subject To\n";
  for (int moment = 0; moment < problem.moments; ++moment) {
    out << " 0 x0_0";
    for (const Term& term : problem.terms) {
      if (term.begin <= moment && moment < term.end)
        addEntries(term, problem.tables[term.table].bytes);
    }
    out << " <= " << limit << "\n";
  }
  for (size_t index = 0; index < problem.terms.size(); ++index) {
    const Term& term = problem.terms[index];
    const int size = static_cast<int>(problem.tables[term.table].costs.size());
    const int width = size / problem.choiceCounts[term.first];
    for (const int node : {term.first, term.second}) {
      for (int choice = 0; node >= 0 && choice < problem.choiceCounts[node]; ++choice) {
        for (int entry = 0; entry < size; ++entry) {
          if ((node == term.first ? entry / width : entry % width) == choice)
            out << " + y" << index << "_" << entry;
        }
        out << " - x" << node << "_" << choice << " = 0\n";
      }
    }
  }
  std::string binaries;
  for (size_t node = 0; node < problem.choiceCounts.size(); ++node) {
    for (int choice = 0; choice < problem.choiceCounts[node]; ++choice) {
      const std::string name = " x" + std::to_string(node) + "_" + std::to_string(choice);
      out << " +" << name;
      binaries += name + "\n";
    }
    out << " = 1\n";
  }
  out << "Binary\n" << binaries << "End\n";
}

// NaN if CBC proves no optimum.
Cost optimumByCbc(const Problem& problem, int64_t limit) {
  const std::string stem = testing::TempDir() + "partita-milp-" + std::to_string(getpid());
  {
    std::ofstream program(stem + ".lp");
    writeProgram(program, problem, limit);
  }
  const std::string command = "cbc '" + stem + ".lp' -ratio 0 -cuts off -heuristics off -solve " +
                              "-solution '" + stem + ".txt' > /dev/null";
  // NOLINTNEXTLINE(bugprone-command-processor)
  EXPECT_EQ(std::system(command.c_str()), 0) << "needs Debian's coinor-cbc: " << command;
  std::string line;
  std::getline(std::ifstream(stem + ".txt"), line);
  for (const char* ending : {".lp", ".txt"}) std::filesystem::remove(stem + ending);
  const std::string optimal = "Optimal - objective value ";
  return line.starts_with(optimal) ? std::round(std::stod(line.substr(optimal.size()))) : NAN;
}

class AgainstCbc : public testing::TestWithParam<int> {};

TEST_P(AgainstCbc, TheCostIsEqualAndTheBoundNoHigherUnderABindingLimit) {
  std::mt19937 random(GetParam());
  const Problem problem = mediumProblem(30 + GetParam() % 4 * 10, GetParam() % 5, random);
  const Point cheapest = solve(problem).point;
  const int64_t least = solve(problem, {.memoryLimit = 0}).point.peak;
  const int64_t limit = least + (cheapest.peak - least) * (1 + GetParam() % 3) / 5;
  const Cost optimum = optimumByCbc(problem, limit);
  ASSERT_GT(optimum, cheapest.cost);

  const Solution narrow = solve(problem, {.memoryLimit = limit, .steps = 1e9});
  EXPECT_EQ(narrow.lowerBound, optimum);
  // As if the graph were wide, and without the sweep.
  const Solution wide =
      solve(problem, {.memoryLimit = limit, .mergeLimit = 8, .steps = 0, .wideSteps = 1e8});
  EXPECT_LE(wide.lowerBound, optimum);
  for (const Solution& solution : {narrow, wide}) {
    const Outcome outcome = outcomeOf(problem, solution.point.choices);
    EXPECT_LE(outcome.peak, limit);
    EXPECT_EQ(outcome.cost, optimum);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, AgainstCbc, testing::Range(0, 16));

}  // namespace
}  // namespace partita::solver
