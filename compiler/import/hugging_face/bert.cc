// BERT, and RoBERTa, which differs in its positions and its heads.

#include <cmath>

#include "base/support/error.h"
#include "compiler/import/hugging_face/families.h"
#include "compiler/import/hugging_face/heads.h"

namespace partita::hugging_face {
namespace {

using ir::Builder;
using ir::Function;

int64_t hiddenSize(const Network& network) { return network.config().integer("hidden_size"); }

int64_t positionCount(const Network& network) {
  return network.config().integer("max_position_embeddings");
}

Value normalize(Network& network, const std::string& module, Value x) {
  return network.layerNorm(module, x, network.config().real("layer_norm_eps"));
}

Value dropHidden(Network& network, const std::string& module, Value x) {
  return network.dropout(module, x, network.dropoutRate({"hidden_dropout_prob"}, 0.1));
}

Value dropInHead(Network& network, const std::string& module, Value x) {
  const double rate = network.dropoutRate({"classifier_dropout", "hidden_dropout_prob"}, 0.1);
  return network.dropout(module, x, rate);
}

Value encoderLayer(Network& network, const std::string& layer, Value hidden) {
  const Config& config = network.config();
  const int64_t width = widthOf(hidden);
  const int64_t heads = config.integer("num_attention_heads");
  const int64_t headWidth = network.headWidth(width, heads, "num_attention_heads");
  const auto addAndNormalize = [&](const std::string& module, Value x) {
    x = dropHidden(network, module + ".dropout", network.linear(module + ".dense", x, width));
    x = network.add(module, x, hidden);
    return normalize(network, module + ".LayerNorm", x);
  };

  const std::string self = layer + ".attention.self";
  const auto projected = [&](const std::string& module) {
    return network.splitHeads(module, network.linear(module, hidden, width), heads);
  };
  const Value query = projected(self + ".query");
  const Value key = projected(self + ".key");
  const Value value = projected(self + ".value");
  Value x =
      network.attention(self, query, key, value,
                        {.scale = 1 / std::sqrt(headWidth),
                         .causal = config.flag("is_decoder"),
                         .dropout = network.dropoutRate({"attention_probs_dropout_prob"}, 0.1)});
  hidden = addAndNormalize(layer + ".attention.output", x);

  x = network.linear(layer + ".intermediate.dense", hidden, config.integer("intermediate_size"));
  x = network.activation(layer + ".intermediate.intermediate_act_fn", x, "hidden_act");
  return addAndNormalize(layer + ".output", x);
}

Value encode(Network& network, const Vocabulary& vocabulary, Value positions,
             std::optional<int64_t> paddingPosition) {
  const Config& config = network.config();
  const Task& task = network.task();
  if (config.text("position_embedding_type", "absolute") != "absolute") {
    config.refuseField("position_embedding_type", "; only \"absolute\" is supported");
  }
  const std::string module = task.base + "embeddings";
  const Value types =
      network.in(module).input("token_type_ids", {task.batch, task.seq}, DType::I64, 0);
  Value hidden = vocabulary.embed();
  const auto addEmbedding = [&](const char* name, int64_t rows, Value ids,
                                std::optional<int64_t> padding) {
    hidden = network.add(module + name, hidden,
                         network.embedding(module + name, rows, widthOf(hidden), ids, padding));
  };
  addEmbedding(".token_type_embeddings", config.integer("type_vocab_size"), types, std::nullopt);
  addEmbedding(".position_embeddings", positionCount(network), positions, paddingPosition);
  hidden = normalize(network, module + ".LayerNorm", hidden);
  hidden = dropHidden(network, module + ".dropout", hidden);

  const int64_t layers = network.layerCount("num_hidden_layers");
  for (int64_t index = 0; index < layers; ++index) {
    hidden = encoderLayer(network, concat(task.base, "encoder.layer.", index), hidden);
  }
  return hidden;
}

Value poolToken(Network& network, const std::string& module, Value first, bool isFresh) {
  const Value x = network.linear(module + ".dense", first, widthOf(first), {.isFresh = isFresh});
  return Builder::name(network.in(module).elementwise(Function::Tanh, {x}), module + ".activation");
}

// tanh(dense(first token)).
Value pool(Network& network, const std::string& module, Value hidden, bool isFresh = false) {
  return poolToken(network, module, network.pick(module, hidden, 1, 0), isFresh);
}

// A head keeps its bias twice, and a file may have either copy.
Value decodeWithBias(Network& network, const Vocabulary& vocabulary, const std::string& head,
                     Value x) {
  const std::string decoder = head + ".decoder";
  const Checkpoint& checkpoint = network.checkpoint();
  bool isOwn = checkpoint.hasWeights() ? checkpoint.find(decoder + ".bias") != nullptr
                                       : !vocabulary.isTied();
  if (isOwn && checkpoint.find(head + ".bias") && network.config().flag("tie_word_embeddings")) {
    isOwn = !mayTie(network, head + ".bias", decoder + ".bias");
  }
  return network.addBias(decoder, vocabulary.decode(x), (isOwn ? decoder : head) + ".bias");
}

// The outputs that do not depend on the family.
void addCommonOutputs(Network& network, Value hidden) {
  const Task& task = network.task();
  if (task.head == Head::TokenClassification) {
    network.output("logits",
                   classify(network, "classifier", dropInHead(network, "dropout", hidden)));
  } else if (task.head == Head::QuestionAnswering) {
    const Value bounds = network.linear("qa_outputs", hidden, 2);
    network.output("start_logits", network.pick("qa_outputs", bounds, 2, 0));
    network.output("end_logits", network.pick("qa_outputs", bounds, 2, 1));
  } else if (task.head != Head::SequenceClassification) {
    // Published encoders name their pretraining head, yet are mostly wanted for these.
    network.output("last_hidden_state", hidden);
    const Checkpoint& checkpoint = network.checkpoint();
    const bool hasPooler =
        checkpoint.hasWeights() ? checkpoint.hasModule("pooler") : task.head == Head::None;
    if (hasPooler && task.isPacked) {
      // It would speak for a row's first document alone.
      network.passOver(task.base + "pooler");
    } else if (hasPooler && task.head != Head::PreTraining) {
      network.output("pooler_output", pool(network, task.base + "pooler", hidden));
    }
  }
}

// Tokens count up from just past the padding's id, which is also the padding's position.
Value robertaPositions(Network& network) {
  const int64_t padding = network.config().integer("pad_token_id", std::nullopt, 0);
  network.limitSequence(std::max<int64_t>(positionCount(network) - padding - 1, 0),
                        "max_position_embeddings");
  Builder& builder = network.in(network.task().base + "embeddings.position_ids");
  const Value offset = builder.integer(padding).value;
  const Value isToken =
      builder.cast(builder.elementwise(Function::NotEqual, {network.tokens(), offset}), DType::I64);
  const Value count = network.task().isPacked
                          ? builder.elementwise(Function::Add, {network.positions(builder.scope()),
                                                                builder.integer(1).value})
                          : builder.cumsum(isToken, 1);
  const Value counted = builder.elementwise(Function::Mul, {count, isToken});
  return builder.elementwise(Function::Add, {counted, offset});
}

}  // namespace

void buildBert(Network& network) {
  const Task& task = network.task();
  network.limitSequence(positionCount(network), "max_position_embeddings");
  const Vocabulary vocabulary(
      network,
      {task.base + "embeddings.word_embeddings", "cls.predictions.decoder", network.paddingToken()},
      hiddenSize(network));
  const Value hidden = encode(network, vocabulary, network.positions("position_ids"), std::nullopt);

  const std::string pooler = task.base + "pooler";
  if (task.head == Head::SequenceClassification) {
    const bool isFresh = task.freshLabels && !network.checkpoint().hasModule(pooler);
    const Value pooled = dropInHead(network, "dropout", pool(network, pooler, hidden, isFresh));
    network.output("logits", classify(network, "classifier", pooled));
  } else if (task.head == Head::LanguageModel || task.head == Head::PreTraining) {
    const std::string transform = "cls.predictions.transform";
    Value x = network.linear(transform + ".dense", hidden, widthOf(hidden));
    x = network.activation(transform + ".transform_act_fn", x, "hidden_act");
    x = normalize(network, transform + ".LayerNorm", x);
    network.output(task.head == Head::PreTraining ? "prediction_logits" : "logits",
                   decodeWithBias(network, vocabulary, "cls.predictions", x));
  }
  if (task.head == Head::PreTraining) {
    const Value pooled = pool(network, pooler, hidden);
    network.output("seq_relationship_logits", network.linear("cls.seq_relationship", pooled, 2));
    network.output("pooler_output", pooled);
  }
  addCommonOutputs(network, hidden);
}

void buildRoberta(Network& network) {
  const Task& task = network.task();
  const Value positions = robertaPositions(network);
  const Vocabulary vocabulary(
      network,
      {task.base + "embeddings.word_embeddings", "lm_head.decoder", network.paddingToken()},
      hiddenSize(network));
  const Value hidden = encode(network, vocabulary, positions, network.paddingToken());

  if (task.head == Head::SequenceClassification) {
    Value x = dropInHead(network, "classifier.dropout", network.pick("classifier", hidden, 1, 0));
    x = poolToken(network, "classifier", x, task.freshLabels.has_value());
    x = dropInHead(network, "classifier.dropout", x);
    network.output("logits", classify(network, "classifier.out_proj", x));
  } else if (task.head == Head::LanguageModel) {
    Value x = network.linear("lm_head.dense", hidden, widthOf(hidden));
    x = network.in("lm_head").elementwise(Function::Gelu, {x});
    x = normalize(network, "lm_head.layer_norm", x);
    network.output("logits", decodeWithBias(network, vocabulary, "lm_head", x));
  }
  addCommonOutputs(network, hidden);
}

}  // namespace partita::hugging_face
