#pragma once

#include <optional>
#include <string>

#include "strategy/plan/plan.h"

namespace partita {

// A plan's layout in the field's usual words. The five counts multiply to its devices.
struct Parallelism {
  int64_t data = 1;     // Slices of the batch.
  int64_t tensor = 1;   // Slices of a weight that its product works on.
  int64_t context = 1;  // Slices of the sequence, or of an image.
  int64_t pipeline = 1;
  int64_t copies = 1;  // Devices that do the same work.
  // Some products are split otherwise. The counts are then those that take most of the time.
  bool isMixed = false;
};

// Reads it from the products with weights: those of the repeated blocks, or else all. None if the
// plan has no such product, or does not say how it is split.
std::optional<Parallelism> parallelismOf(const Plan& plan);

// "data 4 x tensor 8 x pipeline 2", or "one device".
std::string toString(const Parallelism& parallelism);

}  // namespace partita
