#pragma once

// Bounds on memory that need no pricing: they count only the buffers that every plan has as its
// forward pass ends, each split as far as can be.

#include "passes/plan/pricing/pricer.h"

namespace partita::passes {

class MemoryFloor {
 public:
  struct Fullest {
    int64_t bytes = 0;
    int64_t unkept = 0;  // Of those, the bytes that do not last the whole step.
    int stage = 0;
  };

  MemoryFloor(const GraphFacts& graph, const StepCharges& step, int64_t devices);

  // By value: for a parameter in training, its smallest slice under its main reader's strategies.
  static Shape leastReadElements(Pricer& pricer, const SearchSpace& space);
  // One for each of the loads.
  std::vector<Fullest> peaksWith(const Shape& readElements,
                                 const std::vector<StageLoads>& loads) const;

 private:
  struct Heap {
    int part = 0;
    Charge::Holding holding = Charge::Holding::Passing;
    int64_t bytes = 0;                           // Of what may be split over all the devices.
    std::vector<std::pair<int, double>> asRead;  // Parameters, and bytes an element.
  };

  std::vector<Heap> heaps_;
};

}  // namespace partita::passes
