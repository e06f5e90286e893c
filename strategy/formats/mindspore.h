#pragma once

// MindSpore's strategy files. A refusal says what is wrong, but not in which file.

#include <string>
#include <string_view>
#include <vector>

#include "strategy/plan/plan.h"

namespace partita {
class JsonValue;
}

namespace partita::mindspore {

struct OpEntry {
  std::string key;  // "MatMul_weight1", or "weight1".
  int64_t stage = 0;
  Tuples tuples;

  bool operator==(const OpEntry&) const = default;
};

struct LayoutEntry {
  std::string name;  // In a file merged from several stages', "1-" comes first for stage 1.
  Shape deviceMatrix;
  // For each dimension the matrix's axes that split it, counted from the right.
  std::vector<Shape> tensorMap;
  Shape shape;                      // Only JSON has it.
  Shape splitShape, indicesOffset;  // Of a table that is split by hand.
  int64_t field = 0;
  // The optimizer splits its copies: so many of them (-1 for all), that many ranks apart.
  int64_t shardSize = 0, shardStep = 0;

  bool operator==(const LayoutEntry&) const = default;
};

struct File {
  int64_t currentStage = 1;
  std::vector<OpEntry> ops;
  std::vector<LayoutEntry> layouts;
  std::vector<std::string> unread;  // A sentence for each part that was passed over.
};

bool isBinaryFile(std::string_view bytes);
File fromBinary(std::string_view bytes);
std::string toBinary(const File& file);

bool isJsonFile(const JsonValue& root);
File fromJson(const JsonValue& root);
std::string toJson(const File& file, std::vector<std::string>& notes);

// MindSpore writes entries in the order of a hash table; this sorts them by parameter.
void sortEntries(File& file);

// An op's kind is MindSpore's name for its type, and it has tuples but no axes.
Plan toPlan(const File& file);
File fromPlan(const Plan& plan, std::vector<std::string>& notes);

int64_t stageCount(const File& file);
// Whether toPlan named an op or a parameter so because an earlier stage has it too.
bool isLaterCopy(std::string_view name);
// What an entry says beside its counts: "stage 1, sharded over 4 copies".
std::string remarkOn(const OpEntry& op);
std::string remarkOn(const LayoutEntry& layout);
// Optimizer sharding or manual splits.
bool hasMoreThanPlan(const File& file);

// "MatMul" for our "dot", and one name for a type that has had several.
std::string typeOf(std::string_view kind);

}  // namespace partita::mindspore
