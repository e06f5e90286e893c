#include "compiler/import/hugging_face/heads.h"

#include "base/support/error.h"

namespace partita::hugging_face {
namespace {

using ir::Function;

int64_t labelCount(const Network& network) {
  if (network.task().freshLabels) return *network.task().freshLabels;
  const Config& config = network.config();
  const int64_t named = config.length("id2label");
  return config.integer("num_labels", named > 0 ? named : 2);
}

// [batch]. Without a padding token transformers takes no batches, so the mask stands in for it.
Value lastTokenPositions(Network& network, const std::string& module,
                         std::optional<int64_t> padding) {
  ir::Builder& builder = network.in(module);
  Value isToken = network.keyMask();
  if (padding) {
    isToken = builder.elementwise(Function::NotEqual,
                                  {network.tokens(), builder.integer(*padding).value});
  }
  const Value positions = builder.elementwise(
      Function::Select, {isToken, builder.iota(network.task().seq), builder.integer(0).value});
  return builder.reduce(ir::Combiner::Max, positions, {1});
}

Value languageLogits(Network& network, const Vocabulary& vocabulary, Value hidden,
                     const DecoderHeadSpec& spec) {
  const std::string& module = vocabulary.decoder();
  network.refuseStoredBias(module);
  // The hidden state is scaled in place of the logits, which are far wider.
  const double cap = spec.logitCap.value_or(1);
  const Value logits = vocabulary.decode(network.scale(module, hidden, spec.logitScale / cap));
  if (!spec.logitCap) return logits;
  return network.scale(module, network.in(module).elementwise(Function::Tanh, {logits}), cap);
}

}  // namespace

// transformers ties two stored copies only if they are equal, which no header tells. Inference
// must decide as training does, or a weight checkpoint would not have its parameters.
bool mayTie(const Network& network, const std::string& name, const std::string& twin) {
  const Checkpoint::Entry* first = network.checkpoint().find(name);
  const Checkpoint::Entry* second = network.checkpoint().find(twin);
  return !first || !second || holdSameValues(*first, *second);
}

Vocabulary::Vocabulary(Network& network, Spec spec, int64_t width)
    : network_(network),
      spec_(std::move(spec)),
      size_(network.config().integer("vocab_size")),
      isTied_(network.config().flag("tie_word_embeddings")) {
  isTied_ = isTied_ && mayTie(network, spec_.embedding + ".weight", spec_.decoder + ".weight");
  table_ = network.table(spec_.embedding, size_, width, isTied_ ? spec_.decoder + ".weight" : "");
}

Value Vocabulary::embed() const {
  return network_.lookUp(spec_.embedding, table_, network_.tokens(), spec_.padding);
}

Value Vocabulary::decode(Value hidden) const {
  const Value weight = isTied_ ? table_ : network_.table(spec_.decoder, size_, widthOf(hidden));
  return network_.project(spec_.decoder, hidden, weight);
}

Value classify(Network& network, const std::string& module, Value x, bool hasBias) {
  return network.linear(module, x, labelCount(network),
                        {.hasBias = hasBias, .isFresh = network.task().freshLabels.has_value()});
}

void addDecoderHead(Network& network, const Vocabulary& vocabulary, Value hidden,
                    const DecoderHeadSpec& spec) {
  const Head head = network.task().head;
  if (head == Head::LanguageModel) {
    network.output("logits", languageLogits(network, vocabulary, hidden, spec));
  } else if (head == Head::TokenClassification) {
    const bool hasBias = network.config().flag("token_classification_bias", true);
    hidden = network.dropout("dropout", hidden, network.dropoutRate(spec.dropoutKeys, 0.1));
    network.output("logits", classify(network, spec.tokenClassifier, hidden, hasBias));
  } else if (head == Head::SequenceClassification) {
    const Value scores = classify(network, "score", hidden, /*hasBias=*/false);
    const Value last = lastTokenPositions(network, "score", network.paddingId());
    network.output("logits", network.in("score").gather("bin,b->bn", scores, last, /*wrap=*/false));
  } else {
    network.output("last_hidden_state", hidden);
  }
}

}  // namespace partita::hugging_face
