#pragma once

#include <optional>
#include <string>

#include "strategy/plan/plan.h"

namespace partita {

// A plan's layout in the field's usual words. The first five counts multiply to its devices.
struct Parallelism {
  int64_t data = 1;     // Slices of the batch.
  int64_t tensor = 1;   // Slices of a weight that its product works on.
  int64_t context = 1;  // Slices of the sequence, or of an image.
  int64_t pipeline = 1;
  int64_t copies = 1;  // Devices that do the same work.
  // Some products are split otherwise. The counts are then those that do most of the work.
  bool isMixed = false;
  // Expert layers group the same devices anew. Their tokens take those that these two leave.
  int64_t expert = 1;        // Slices of the experts.
  int64_t expertTensor = 1;  // Slices of each expert's weights.
};

// Reads it from the products with weights: those of the repeated blocks, or else all. None if the
// plan has no such product, or does not say how it is split.
std::optional<Parallelism> parallelismOf(const Plan& plan);

// For a plan that has no such product: by how its first input is split.
Parallelism parallelismOfInput(const Plan& plan);

bool hasExperts(const Plan& plan);
// The rows that the plan's times give the busiest rank of an expert layer, against an even load.
double assumedLoadOf(const Plan& plan);

// "data 4 x tensor 8 x pipeline 2", or "one device".
std::string toString(const Parallelism& parallelism);

using v1::ContextAttention;

const char* nameOf(ContextAttention way);  // "ring"

// How most of the plan's attention works over a split sequence. None if no sequence is split.
std::optional<ContextAttention> contextAttentionOf(const Plan& plan);

// Of one microbatch.
struct AttentionShape {
  int64_t rows = 1, positions = 1, keyHeads = 1;
};

// That of the first attention. None if the plan has none, or does not record it.
std::optional<AttentionShape> attentionShapeOf(const Plan& plan);

namespace v1 {
using partita::nameOf;  // For argument-dependent lookup.
}

}  // namespace partita
