#pragma once

// Seeded graphs and strategies for property tests (the library partita_random_graphs).

#include <functional>

#include "tests/support/graphs.h"

namespace partita::testing {

inline std::mt19937 seeded(unsigned seed) { return std::mt19937(seed); }

// One op between its inputs and its output.
struct OpSample {
  std::string name;         // "add_bf16_uneven"; also the output's, and the start of the inputs'.
  DType type = DType::F32;  // Of the values that the op works on.
  bool isEven = true;       // Whether two devices divide every dimension that can be split.
  // Appends the sample to a graph, which may hold other samples, and returns its inputs.
  std::function<ir::NamedTensors(ir::Builder&)> build;
  bool standsAlone = true;  // If not, it is compiled only as part of another op's gradient.
};

// Every op, function and combiner in every type that it accepts, with inputs in its domain.
std::vector<OpSample> opSamples();

// What areClose should allow for results that were rounded to `type` on the way.
double toleranceFor(DType type);

// Fills an empty graph with 20 to 40 or so ops of all kinds, and returns its inputs. Floats are
// f32, and nothing amplifies their rounding: any order of summing agrees within areClose's default.
ir::NamedTensors buildRandomGraph(Graph& graph, std::mt19937& random);

// The prime factors, ascending.
Mesh meshFor(int64_t devices);

// Sets the mesh, a legal strategy for every op, and held layouts for sources, outputs and some ops.
void assignRandomStrategies(mlir::ModuleOp graph, int64_t devices, std::mt19937& random);

// Every way to give some of the mesh's axes, in any order, to factors that can be split.
std::vector<ir::Strategy> allStrategies(ir::FactorOp op, const Mesh& mesh);
std::vector<Layout> allLayouts(size_t rank, const Mesh& mesh);

}  // namespace partita::testing
