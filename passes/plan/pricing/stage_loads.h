#pragma once

// How much of each part of a graph the chunks and stages of one pipeline have, and the step time
// that follows.

#include "base/schedules/pipeline_schedule.h"
#include "passes/plan/pricing/charges.h"
#include "passes/plan/pricing/cut.h"

namespace partita::passes {

// Two numbers for each part: for its work on all the microbatches, and for its work once a step.
class ByPart {
 public:
  explicit ByPart(size_t parts = 0) : numbers_(2 * parts) {}

  double& at(int part, Phase phase) { return numbers_[2 * part + (phase == Phase::Update)]; }
  double at(int part, Phase phase) const { return numbers_[2 * part + (phase == Phase::Update)]; }
  bool empty() const { return numbers_.empty(); }
  double dot(const ByPart& other) const;
  void moveHalfwayTo(const ByPart& other);
  bool operator==(const ByPart&) const = default;

 private:
  std::vector<double> numbers_;
};

class StageLoads {
 public:
  // How many times over a stage holds a buffer of each part, by how the buffer is held.
  struct Memory {
    std::array<Shape, Charge::kHoldings> counts;

    int64_t countOf(int part, Charge::Holding holding) const {
      return counts[static_cast<int>(holding)][part];
    }
  };
  // The parts that a chunk or a stage runs, with how many of each.
  using Work = std::vector<std::pair<int, int64_t>>;

  StageLoads(const std::vector<Part>& parts, Cut cut, const Pipeline& pipeline,
             const std::vector<ChunkSlots>& slots, double unevenness);

  const Pipeline& pipeline() const { return pipeline_; }
  const Work& workOf(int64_t chunk) const { return chunks_[chunk]; }
  // Over all the chunks.
  int64_t countOf(int part) const { return totals_[part]; }
  // Those that one member of a part lies in, ascending.
  Shape chunksOf(const UnitSet& units) const;
  Shape stagesOf(const UnitSet& units) const;

  const std::vector<Memory>& stages() const { return memories_; }
  // No other stage can be fuller than all of these.
  const std::vector<int>& fullStages() const { return fullStages_; }

  // The step takes `weightsAt(costs).dot(costs)`. At any other costs, those weights give no more
  // than the step would take.
  ByPart weightsAt(const ByPart& costs) const;
  double stepCostOf(const ByPart& costs) const { return weightsAt(costs).dot(costs); }
  // The same for the work of the busiest stage, without its waiting.
  ByPart busyWeightsAt(const ByPart& costs) const;

 private:
  void addMember(int part, Part::Kind kind, const UnitSet& units, std::vector<Shape>& counts);
  void findFullStages();

  Cut cut_;
  Pipeline pipeline_;
  double unevenness_;  // See cut.h.
  std::vector<Work> chunks_;
  Shape totals_;
  // Without repeats: the chunks of each round, and the stages' work once a step.
  std::vector<std::vector<Work>> rounds_;
  std::vector<Work> updates_;
  std::vector<Memory> memories_;
  std::vector<int> fullStages_;
};

}  // namespace partita::passes
