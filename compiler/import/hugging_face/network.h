#pragma once

#include "compiler/import/hugging_face/config.h"
#include "compiler/import/hugging_face/ragged_step.h"
#include "compiler/import/hugging_face/stored_weight.h"
#include "ir/builder/builder.h"

namespace partita::hugging_face {

using Value = mlir::Value;

// What a model's class puts on top of the base model.
enum class Head {
  None,
  LanguageModel,
  PreTraining,
  SequenceClassification,
  TokenClassification,
  QuestionAnswering,
};

// What the command line and the config ask for.
struct Task {
  Head head = Head::None;
  std::optional<int64_t> freshLabels;  // Those of a head that is drawn, not read.
  int64_t batch = 0;
  int64_t seq = 0;
  // What the base model's modules start with: "bert." under a head, and otherwise nothing.
  std::string base;
  std::optional<TrainingJob> training;
  std::optional<v1::GenerationJob> generation;  // The one row is then a RaggedStep's.
  bool ignoresUnusedWeights = false;
  bool isPacked = false;  // A row holds several documents, and position_ids is an input.
};

struct LinearSpec {
  bool hasBias = true;
  bool isTransposed = false;  // The weight is [in, out], as in GPT-2's Conv1D.
  bool isFresh = false;
  double deviationScale = 1;
};

struct ExpertWeightsSpec {
  int64_t experts = 0;
  std::vector<std::string> projections;  // Each is stored as MODULE.EXPERT.PROJECTION.weight.
  std::string packedName;                // Unless the file has them all as MODULE.PACKED_NAME.
  Shape shape;                           // [out, in] of one projection.
};

// What a norm multiplies by.
enum class NormScale { Weight, OnePlusWeight };

struct SelfAttentionSpec {
  double scale = 1;
  bool causal = false;
  int64_t window = 0;
  double dropout = 0;     // Of the weights.
  double softCap = 0;     // Unless 0, a scaled score s becomes softCap * tanh(s / softCap).
  Value sinks = nullptr;  // [heads]: for each query head, one more score in the softmax.
};

// The blocks that families are written in. Each takes its module's path, as transformers has it,
// and gives that name to its main op. Hidden states are [batch, seq, width].
class Network {
 public:
  Network(mlir::ModuleOp graph, const Config& config, const Checkpoint& checkpoint, Task task);

  const Config& config() const { return config_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Task& task() const { return task_; }
  // Ops that it makes are named "module/kind".
  ir::Builder& in(const std::string& module);

  // Both [batch, seq]. The mask is boolean.
  Value tokens() const { return tokens_; }
  Value keyMask() const { return keyMask_; }
  // Each token's place in its sequence: [seq], or [batch, seq] if the rows are packed.
  Value positions(const std::string& module);
  // The hidden states that need a head: in a generation step [sequences, width], and else all.
  Value wanted(const std::string& module, Value hidden);
  void output(const std::string& name, Value value);
  // Null unless the task generates.
  RaggedStep* ragged() { return ragged_ ? &*ragged_ : nullptr; }

  int64_t longestSequence() const { return ragged_ ? ragged_->context() : task_.seq; }
  // Whether sequences are no longer than `limit`. A context that is open is lowered to it.
  bool keepsWithin(int64_t limit);
  // Refuses if not. `key` is the config's field behind the limit.
  void limitSequence(int64_t limit, const std::string& key);
  int64_t layerCount(const std::string& key) const;
  // Refuses heads that do not divide the width.
  int64_t headWidth(int64_t width, int64_t heads, const std::string& headsKey) const;

  // A file may keep a tied parameter under its `twin`'s name alone.
  Value parameter(ir::ParameterSpec spec, const std::string& twin = "");
  // A stored tensor that is never trained. Checkpoints and exports keep it.
  Value buffer(const std::string& name, const Shape& shape);
  // [experts, projections, out, in], or [experts, out, in] for one projection.
  Value expertWeights(const std::string& module, const ExpertWeightsSpec& spec);
  Value table(const std::string& module, int64_t rows, int64_t width, const std::string& twin = "");
  // Drawn with the config's initializer_range.
  Value weight(const std::string& name, const Shape& shape);
  // The row `padding` gets no gradient from the lookup, as with nn.Embedding's padding_idx.
  Value lookUp(const std::string& module, Value table, Value ids, std::optional<int64_t> padding);
  Value embedding(const std::string& module, int64_t rows, int64_t width, Value ids,
                  std::optional<int64_t> padding = std::nullopt);
  // The config's pad_token_id.
  std::optional<int64_t> paddingId() const;
  // The same for an embedding, to which it matters only in training.
  std::optional<int64_t> paddingToken() const;

  // The rate in the first of `keys` that is set, unless the job has its own. 0 outside training.
  double dropoutRate(const std::vector<std::string>& keys, double fallback) const;
  Value dropout(const std::string& module, Value x, double rate);

  Value linear(const std::string& module, Value x, int64_t width, const LinearSpec& spec = {});
  // x times the transpose of a weight that exists already.
  Value project(const std::string& module, Value x, Value weight);
  Value addBias(const std::string& module, Value x, const std::string& name, bool isFresh = false);
  // For a module without a bias: dropping a stored one would change the model in silence.
  void refuseStoredBias(const std::string& module) const;
  // Once the model is built: the same for every weight of the base model that nothing has read.
  void refuseUnusedWeights() const;
  // For a stored module that the model does not run. Training keeps its weights for the export.
  void carryAlong(const std::string& module);
  // The same for one that the export leaves out.
  void passOver(const std::string& module);
  Value layerNorm(const std::string& module, Value x, double epsilon);
  Value rmsNorm(const std::string& module, Value x, double epsilon, NormScale kind);
  // x itself if the factor is 1.
  Value scale(const std::string& module, Value x, double factor);
  Value add(const std::string& module, Value left, Value right);
  Value multiply(const std::string& module, Value left, Value right);
  // The function that the config's `key` names.
  Value activation(const std::string& module, Value x, const std::string& key);
  // As in PyTorch, an x that equals a bound still gets its gradient.
  Value clamp(const std::string& module, Value x, std::optional<double> least, double most);

  // To [batch, seq, heads, width / heads].
  Value splitHeads(const std::string& module, Value x, int64_t heads);
  // Takes split heads, of which the keys may have fewer, and returns them joined.
  Value attention(const std::string& module, Value query, Value key, Value value,
                  const SelfAttentionSpec& spec);
  // Drops dimension `dim` of x, keeping the entry at `index`.
  Value pick(const std::string& module, Value x, int64_t dim, int64_t index);

 private:
  StoredWeight useStored(const std::string& name, const Shape& shape, const std::string& twin);
  Value stackedParameter(ir::ParameterSpec spec);

  const Config& config_;
  const Checkpoint& checkpoint_;
  Task task_;
  ir::Builder builder_;
  double deviation_;
  Value tokens_;
  Value keyMask_;
  Value positions_, documents_;  // Of packed rows; both [batch, seq].
  std::optional<RaggedStep> ragged_;
  std::set<const Checkpoint::Entry*> used_;
};

// The size of the last dimension.
int64_t widthOf(Value value);

}  // namespace partita::hugging_face
