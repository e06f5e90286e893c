#pragma once

#include "nlohmann/json.hpp"

#include "base/support/error.h"
#include "strategy/formats/strategy_file.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {

using Json = nlohmann::json;
using Strategies = std::map<std::string, std::string>;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

// Protobuf's wire format, to build MindSpore's files without the code that reads them.
namespace wire {

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value /= 128) bytes += static_cast<char>(value % 128 + 128);
  return bytes + static_cast<char>(value);
}

inline std::string number(uint64_t field, int64_t value) {
  return varint(8 * field) + varint(value);
}

inline std::string nested(uint64_t field, const std::string& bytes) {
  return varint(8 * field + 2) + varint(bytes.size()) + bytes;
}

inline std::string lists(uint64_t field, const std::vector<Shape>& lists) {
  std::string bytes;
  for (const Shape& list : lists) {
    std::string dims;
    for (int64_t dim : list) dims += number(1, dim);
    bytes += nested(field, dims);
  }
  return bytes;
}

inline std::string start() { return number(1, 1); }

inline std::string op(const std::string& key, const Tuples& tuples, int stage = 0) {
  return nested(2, nested(1, key) + nested(2, number(1, stage) + lists(2, tuples)));
}

// Fields 3 to 7, which old files lack.
inline std::string newFields(int shardStep = 0, int shardSize = 0) {
  return nested(3, "") + nested(4, "") + number(5, 0) + number(6, shardStep) + number(7, shardSize);
}

inline std::string layout(const std::string& name, const Shape& matrix,
                          const std::vector<Shape>& maps, const std::string& rest = newFields()) {
  return nested(3, nested(1, name) + nested(2, lists(1, {matrix}) + lists(2, maps) + rest));
}

}  // namespace wire

inline Strategies strategiesOf(const Plan& plan) {
  Strategies strategies;
  for (const PlannedOp& op : plan.ops) strategies[op.name] = toString(op.tuples);
  return strategies;
}

inline Strategies sixPins() {
  return {{"matmul1", "((8,1),(1,1))"}, {"matmul2", "((1,8),(8,1))"}, {"matmul3", "((2,2),(2,2))"},
          {"matmul4", "((1,1),(1,8))"}, {"matmul5", "((4,2),(2,1))"}, {"matmul6", "((4,1),(1,2))"}};
}

class StrategyTest : public CommandTest {
 protected:
  static Words llama() { return Words{inCases("llama/hf")} + textDims(); }

  Plan read(const std::string& file) const { return readStrategyFile(at(file)).plan; }

  // `words` are the model and options.
  Plan save(const std::string& file, const Words& words) const {
    succeed(Words{"plan", "--save-strategy", file} + words);
    return read(file);
  }

  Plan saveSix(const std::string& file = "six", const Strategies& changes = {}) const {
    Words words = {sixMatmul(), "--devices", "8", "--mode", "semi-auto"};
    for (const auto& [name, tuples] : sixPins()) {
      words = words +
              Words{"--shard", name + "=" + (changes.contains(name) ? changes.at(name) : tuples)};
    }
    return save(file, words);
  }

  // Returns the notes.
  std::string convert(const std::string& from, const std::string& format,
                      const std::string& to) const {
    return succeed({"strategy", "export", from, "--format", format, "-o", to}).err;
  }

  struct Loaded {
    Plan plan;
    std::string notes;
  };

  Loaded load(const std::string& file, const Words& words = {sixMatmul()}) const {
    const Outcome outcome =
        succeed(Words{"plan", "--load-strategy", file, "--save-strategy", "loaded"} + words);
    return {read("loaded"), outcome.err};
  }

  // The six MatMuls' JSON form, to edit.
  Json sixAsJson() const {
    saveSix();
    convert("six", "json", "six.json");
    return Json::parse(readFile(at("six.json")));
  }
};

inline Json& itemNamed(Json& list, const std::string& name) {
  for (Json& item : list) {
    if (item["name"] == name) return item;
  }
  throw std::out_of_range(name);
}

inline const PlannedTensor& parameterOf(const Plan& plan, const std::string& name) {
  return plan.parameters.at(std::ranges::find(plan.parameters, name, &PlannedTensor::name) -
                            plan.parameters.begin());
}

inline const PlannedOp& opOf(const Plan& plan, const std::string& name) {
  return plan.ops.at(std::ranges::find(plan.ops, name, &PlannedOp::name) - plan.ops.begin());
}

}  // namespace partita::testing
