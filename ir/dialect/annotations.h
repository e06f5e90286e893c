#pragma once

// The attributes that ops and graphs carry from one phase to the next.

#include "base/program/training.h"
#include "base/schedules/pipeline.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

constexpr llvm::StringLiteral kNameAttr = "partita.name";
constexpr llvm::StringLiteral kDeclaredAttr = "partita.declared";
constexpr llvm::StringLiteral kStrategyAttr = "partita.strategy";
constexpr llvm::StringLiteral kHeldAttr = "partita.held";
constexpr llvm::StringLiteral kOptimizerAttr = "partita.optimizer";
constexpr llvm::StringLiteral kDetachedAttr = "partita.detached";
constexpr llvm::StringLiteral kBlockAttr = "partita.block";
constexpr llvm::StringLiteral kShardAttr = "partita.shard";
constexpr llvm::StringLiteral kPinsAttr = "partita.pins";
constexpr llvm::StringLiteral kMeshAttr = "partita.mesh";
constexpr llvm::StringLiteral kChunkAttr = "partita.chunk";
constexpr llvm::StringLiteral kLossChunkAttr = "partita.loss_chunk";
constexpr llvm::StringLiteral kPipelineAttr = "partita.pipeline";
constexpr llvm::StringLiteral kZeroBubbleAttr = "partita.zero_bubble";

// An op's name, or the label of an input, a parameter or an output.
std::string nameOf(mlir::Operation* op);
void setName(mlir::Operation* op, llvm::StringRef name);
// "add", "dot", "layer_norm".
std::string kindOf(mlir::Operation* op);

FactorMap factorMapOf(mlir::Operation* op);
void setFactorMap(mlir::Operation* op, const FactorMap& map);
Factors axesOf(mlir::Operation* op);
std::vector<Term> termsOf(mlir::Operation* op);
// The op's factors and their sizes, all marked as passing through.
FactorRule plainRule(mlir::Operation* op);

// The factors of each dimension of each operand, as the model declared them: what users' tuples
// count. It outlives refining and the folding of transposes, and is written "ab,(cd)e".
using DeclaredDims = std::vector<std::vector<Factors>>;
std::optional<DeclaredDims> parseDeclaredDims(llvm::StringRef text);
DeclaredDims declaredDimsOf(mlir::Operation* op);
void setDeclaredDims(mlir::Operation* op, const DeclaredDims& dims);

std::optional<Strategy> strategyOf(mlir::Operation* op);
void setStrategy(mlir::Operation* op, const Strategy& strategy);

// The layout that a source is stored in, or that a first result is brought to once for all its
// readers. On an output op, the layout that it is returned in.
std::optional<Layout> heldLayoutOf(mlir::Operation* op);
void setHeldLayout(mlir::Operation* op, const Layout& layout);

// The layout of a trained parameter's gradient, master and moments. By default its held layout.
std::optional<Layout> optimizerLayoutOf(mlir::Operation* op);
void setOptimizerLayout(mlir::Operation* op, const Layout& layout);

// No gradient flows back through a detached op.
void detach(mlir::Operation* op);

// Which of the model's repeated blocks the op is in.
std::optional<int64_t> blockOf(mlir::Operation* op);
void setBlock(mlir::Operation* op, int64_t block);

// The pipeline chunk that computes the op. Inputs, parameters and constants have none, and nor has
// an op that every chunk that reads it computes for itself.
std::optional<int64_t> chunkOf(mlir::Operation* op);
void setChunk(mlir::Operation* op, int64_t chunk);

// Which run of rows the op works on, if the loss is cut so. Such a run's ops follow each other, and
// no kernel computes ops of two.
std::optional<int64_t> lossChunkOf(mlir::Operation* op);
void setLossChunk(mlir::Operation* op, int64_t chunk);

// Gives an op that was made for `origin` its name, its block and its chunks.
void inheritOrigin(mlir::Operation* op, mlir::Operation* origin);

// Strategies that the model sets, each "NAME=((2,2),(2,2))".
std::vector<std::string> pinsOf(mlir::ModuleOp graph);
void addPin(mlir::ModuleOp graph, llvm::StringRef pin);

// One stage until a plan sets it.
Pipeline pipelineOf(mlir::ModuleOp graph);
void setPipeline(mlir::ModuleOp graph, const Pipeline& pipeline);

// One stage's. One device until a plan sets it.
Mesh meshOf(mlir::Operation* op);
void setMesh(mlir::ModuleOp graph, const Mesh& mesh);

using partita::nameOf;

}  // namespace partita::ir
