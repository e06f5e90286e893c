#pragma once

#include "backend/backend.h"
#include "base/support/files.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {

using OwnedGraph = mlir::OwningOpRef<mlir::ModuleOp>;

// Cuts the graph's ops anywhere, so that chunks may be empty, and leaves some without a chunk.
void assignRandomChunks(mlir::ModuleOp graph, const Pipeline& pipeline, std::mt19937& random);
Pipeline drawPipeline(int64_t microbatches, bool trains, std::mt19937& random);

// Layers over 12 rows that do not affect each other, with dropout, edges that skip layers, weights
// and inputs that several layers read, and outputs along the way. Returns its inputs and weights.
ir::NamedTensors buildRandomNetwork(Graph& graph, std::mt19937& random);

// `layers` equal residual layers of 8 x `width`, spread evenly over the chunks.
void buildEqualLayers(Graph& graph, int64_t layers, const Pipeline& pipeline, int64_t width = 64);

// Gives each weight a file, and returns the rest of the state.
ir::NamedTensors storeWeights(Graph& graph, ir::NamedTensors state, const TemporaryFolder& folder);

// Adds what the runtime would supply.
void addSettings(ir::NamedTensors& state, double learningRate, double clipNorm = HUGE_VAL);
// Partitions a copy of a planned graph's step, and interprets it `steps` times. Returns the state
// with the last step's results.
ir::NamedTensors train(mlir::ModuleOp graph, const TrainingJob& job, ir::NamedTensors state,
                       int steps = 1);

}  // namespace partita::testing
