#pragma once

// What families share on top of their base models.

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

// Whether the weights' files let two parameters that the config ties be one.
bool mayTie(const Network& network, const std::string& name, const std::string& twin);

// A table of words, and the layer that turns hidden states back into words if the task has one.
class Vocabulary {
 public:
  struct Spec {
    std::string embedding;
    std::string decoder;
    std::optional<int64_t> padding;
  };

  Vocabulary(Network& network, Spec spec, int64_t width);

  bool isTied() const { return isTied_; }
  const std::string& decoder() const { return spec_.decoder; }
  Value embed() const;
  // Without a bias.
  Value decode(Value hidden) const;

 private:
  Network& network_;
  Spec spec_;
  int64_t size_;
  bool isTied_;
  Value table_;
};

// The last layer of a classification head.
Value classify(Network& network, const std::string& module, Value x, bool hasBias = true);

struct DecoderHeadSpec {
  std::string tokenClassifier = "score";  // The module that labels tokens.
  std::vector<std::string> dropoutKeys = {"classifier_dropout", "hidden_dropout"};  // Before it.
  // Of a language model's logits.
  double logitScale = 1;
  std::optional<double> logitCap;  // They become cap * tanh(logits / cap).
};

// The outputs of a causal model.
void addDecoderHead(Network& network, const Vocabulary& vocabulary, Value hidden,
                    const DecoderHeadSpec& spec);

}  // namespace partita::hugging_face
