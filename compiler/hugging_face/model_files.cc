#include "compiler/hugging_face/model_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace partita::hugging_face {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kCompanions[] = {"generation_config.json",
                                       "tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "vocab.json",
                                       "vocab.txt",
                                       "merges.txt",
                                       "tokenizer.model",
                                       "sentencepiece.bpe.model",
                                       "spiece.model",
                                       "tekken.json",
                                       "chat_template.jinja",
                                       "chat_template.json"};

// The old head's names and kind of loss say nothing about a fresh one, unless it is multi-label.
void describeFreshHead(Json& config, int64_t labels) {
  for (const char* key : {"num_labels", "_num_labels", "id2label", "label2id"}) config.erase(key);
  if (config["problem_type"] != "multi_label_classification") config.erase("problem_type");
  for (int64_t label = 0; label < labels; ++label) {
    config["id2label"][std::to_string(label)] = concat("LABEL_", label);
    config["label2id"][concat("LABEL_", label)] = label;
  }
}

}  // namespace

std::string changedConfig(const fs::path& file, const ConfigChanges& changes) {
  std::string text = readFile(file);
  Json config = Json::parse(text);
  // An export's weights are in the usual file.
  bool isChanged = config.erase("transformers_weights") > 0;
  if (changes.labels) {
    describeFreshHead(config, *changes.labels);
    isChanged = true;
  }
  if (changes.architecture && config["architectures"] != Json::array({*changes.architecture})) {
    config["architectures"] = Json::array({*changes.architecture});
    isChanged = true;
  }
  if (!isChanged) return text;
  return config.dump(2) + "\n";
}

void copyCompanions(const fs::path& from, const fs::path& to) {
  for (const char* name : kCompanions) {
    if (is_regular_file(from / name)) writeFileAtomically(to / name, readFile(from / name));
  }
}

}  // namespace partita::hugging_face
