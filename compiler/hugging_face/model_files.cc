#include "compiler/hugging_face/model_files.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/file_copy.h"
#include "base/files.h"
#include "base/output_paths.h"
#include "base/text.h"
#include "base/weight_checkpoint.h"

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

bool startsWith(const fs::path& file, std::string_view start) {
  if (!is_regular_file(file)) return false;
  std::string text(start.size(), '\0');
  std::ifstream(file).read(text.data(), std::ssize(text));
  return text == start;
}

// In any format. They would be the weights from before the training.
bool holdsWeights(const fs::path& name) {
  static const std::set<fs::path> kAlways = {".safetensors", ".onnx",    ".onnx_data", ".gguf",
                                             ".ggml",        ".tflite",  ".mlmodel",   ".mlpackage",
                                             ".pth",         ".ckpt",    ".h5",        ".ot",
                                             ".keras",       ".msgpack", ".npy",       ".npz"};
  const std::string text = name.string();
  if (kAlways.contains(name.extension()) || text.ends_with(".onnx.data")) return true;
  if (name.extension() == ".json") {
    return text.ends_with(".index.json") || text.find(".safetensors.index") != std::string::npos;
  }
  // Small heads and settings are kept in these formats too.
  return (name.extension() == ".bin" || name.extension() == ".pt") &&
         (text.find("model") != std::string::npos || text.starts_with("consolidated") ||
          text.starts_with("optimizer"));
}

// sentence-transformers keeps later layers in folders such as 2_Dense, with weights of their own.
bool isLaterModule(const std::string& name) {
  const size_t digits = name.find_first_not_of("0123456789");
  return digits > 0 && digits != std::string::npos && name[digits] == '_';
}

// A compiled folder, whether finished or not, an export, or a checkpoint.
bool isOutputOfPartita(const fs::path& folder) {
  return exists(folder / "program.json") || exists(folder / kCheckpointIndexFile) ||
         startsWith(folder / kFolderListName, kFolderListStart);
}

class Companions {
 public:
  explicit Companions(const fs::path& model)
      : model_(model), store_(canonical(model / "config.json").parent_path()) {
    add({}, /*keepsWeights=*/false);
  }

  std::vector<fs::path> files;  // Within the model's folder.

 private:
  // A link in a stranger's model must not carry the user's other files into an export.
  bool leadsAway(const fs::path& name) const {
    const fs::path target = canonical(model_ / name);
    return !liesWithin(target, model_) && !liesWithin(target, store_) &&
           target.parent_path().filename() != "blobs";
  }

  bool travels(const fs::path& name, bool keepsWeights) const {
    const fs::path path = model_ / name;
    const std::string last = name.filename();
    std::error_code broken;
    if (!exists(path, broken) || name == "config.json") return false;
    if (std::ranges::count(kCompanions, name.string()) != 0) return true;
    // Hidden entries are tools' own: .git, .cache, .env.
    if (last.starts_with('.') && last != ".gitattributes") return false;
    if ((!keepsWeights && holdsWeights(last)) || leadsAway(name)) return false;
    if (is_directory(path)) return !isOutputOfPartita(path) && !open_.contains(canonical(path));
    return is_regular_file(path) && !startsWith(path, "version https://git-lfs") &&
           !startsWith(path, kFolderListStart);
  }

  void add(const fs::path& folder, bool keepsWeights) {
    const fs::path place = canonical(model_ / folder);
    open_.insert(place);
    for (const fs::directory_entry& entry : fs::directory_iterator(place)) {
      const fs::path name = folder / entry.path().filename();
      if (!travels(name, keepsWeights)) continue;
      if (!isUtf8(name.string())) {
        refuse(printable((model_ / name).string()),
               ": a checkpoint cannot hold this name, which is not UTF-8; rename it");
      }
      if (entry.is_directory()) {
        add(name, keepsWeights || isLaterModule(name.filename()));
      } else {
        files.push_back(name);
      }
    }
    open_.erase(place);
  }

  fs::path model_, store_;
  std::set<fs::path> open_;  // A link to one of these would never end.
};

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

std::vector<fs::path> namedCompanions(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : kCompanions) files.push_back(folder / name);
  return files;
}

void copyCompanions(const fs::path& from, const fs::path& to) {
  const Companions companions(from);
  for (const fs::path& name : companions.files) {
    create_directories((to / name).parent_path());
    copyFile(from / name, to / name);
  }
}

}  // namespace partita::hugging_face
