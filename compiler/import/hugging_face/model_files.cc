#include "compiler/import/hugging_face/model_files.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checkpoints/output_paths.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/error.h"
#include "base/support/file_copy.h"
#include "base/support/files.h"
#include "base/support/text.h"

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

// In any format. A model's would be those from before the training.
bool holdsTensors(const fs::path& name) {
  static const std::set<fs::path> kFormats = {
      ".safetensors", ".bin",       ".pt",      ".pth",       ".pt2",       ".pte",  ".ptl",
      ".ckpt",        ".distcp",    ".pkl",     ".pickle",    ".joblib",    ".onnx", ".onnx_data",
      ".ort",         ".gguf",      ".ggml",    ".llamafile", ".tflite",    ".pb",   ".h5",
      ".hdf5",        ".keras",     ".mlmodel", ".mlmodelc",  ".mlpackage", ".ot",   ".msgpack",
      ".pdparams",    ".pdiparams", ".nemo",    ".engine",    ".npy",       ".npz"};
  // Small heads that FlagEmbedding reads beside the model, and that no step trains.
  if (name == "sparse_linear.pt" || name == "colbert_linear.pt") return false;
  const std::string text = name.string();
  if (name.extension() == ".json") {
    return text.ends_with(".index.json") || text.find(".safetensors.index") != std::string::npos;
  }
  // As in model.onnx.data, model.ckpt.index and model.pth.tar.
  return kFormats.contains(name.extension()) || name.extension().string().starts_with(".data-") ||
         (kFormats.contains(name.stem().extension()) &&
          std::set<fs::path>{".data", ".index", ".meta", ".tar"}.contains(name.extension()));
}

bool isDataSet(const fs::path& name) {
  static const std::set<fs::path> kFormats = {".jsonl",   ".ndjson",   ".csv",
                                              ".tsv",     ".parquet",  ".arrow",
                                              ".feather", ".tfrecord", ".tfrecords"};
  return kFormats.contains(name.extension());
}

bool isExperimentLog(const std::string& name) {
  static const std::set<std::string> kFolders = {"wandb",          "mlruns",      "mlartifacts",
                                                 "lightning_logs", "tensorboard", "tb_logs",
                                                 "swanlog",        "dvclive"};
  return kFolders.contains(name) || name.starts_with("events.out.tfevents");
}

bool staysBehind(const fs::path& name) {
  static const std::set<fs::path> kCompressions = {".gz", ".zst", ".xz", ".bz2", ".zip"};
  const fs::path plain = kCompressions.contains(name.extension()) ? name.stem() : name;
  return holdsTensors(plain) || isDataSet(plain) || isExperimentLog(name);
}

// A file or a folder. Tokenizers are kept in the formats of tensors and of tables too.
bool isOfTokenizer(const fs::path& name) {
  const std::string text = name.string(), stem = text.substr(0, text.find('.'));
  return stem.ends_with("tokenizer") || stem.ends_with("vocab") || stem == "vocabulary" ||
         stem == "merges" || stem.ends_with("template") || stem.ends_with("templates");
}

// sentence-transformers keeps later layers in folders such as 2_Dense, with weights of their own.
bool isLaterModule(const fs::path& model, const fs::path& folder) {
  const std::string name = folder.filename();
  const size_t digits = name.find_first_not_of("0123456789");
  if (digits > 0 && digits != std::string::npos && name[digits] == '_' && name[digits + 1] >= 'A' &&
      name[digits + 1] <= 'Z') {
    return true;
  }
  const fs::path list = model / "modules.json";
  if (!is_regular_file(list)) return false;
  const Json modules = Json::parse(readFile(list), nullptr, /*allow_exceptions=*/false);
  return modules.is_array() && std::ranges::any_of(modules, [&](const Json& module) {
           return module.contains("path") && module["path"] == folder.string();
         });
}

// What anyone expects a published model to have.
bool isWellKnown(const fs::path& model, const fs::path& name) {
  static const std::set<fs::path> kOthers = {"README.md",
                                             ".gitattributes",
                                             "USE_POLICY.md",
                                             "modules.json",
                                             "sentence_bert_config.json",
                                             "config_sentence_transformers.json"};
  static const std::set<fs::path> kOfModules = {"config.json", "model.safetensors",
                                                "pytorch_model.bin"};
  const fs::path folder = name.parent_path();
  if (folder == "additional_chat_templates") return name.extension() == ".jinja";
  if (!folder.empty()) return kOfModules.contains(name.filename()) && isLaterModule(model, folder);
  return std::ranges::count(kCompanions, name.string()) != 0 || kOthers.contains(name) ||
         name.stem() == "LICENSE" || name.stem() == "NOTICE";
}

// Each entry of the model's folder by name, and a folder of many files by their number.
std::string listOf(const std::vector<fs::path>& files) {
  constexpr size_t kMostNamed = 3;
  std::map<fs::path, std::set<fs::path>> entries;
  for (const fs::path& file : files) entries[*file.begin()].insert(file);
  std::string text;
  const auto add = [&](const std::string& item) { text += (text.empty() ? "" : ", ") + item; };
  for (const auto& [entry, within] : entries) {
    if (within.size() > kMostNamed) {
      add(concat(printable(entry.string()), "/ (", within.size(), " files)"));
    } else {
      for (const fs::path& file : within) add(printable(file.string()));
    }
  }
  return text;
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
    add({}, /*keepsAll=*/false);
  }

  std::vector<fs::path> files;  // Within the model's folder.

 private:
  // A link in a stranger's model must not carry the user's other files into an export.
  bool leadsAway(const fs::path& name) const {
    const fs::path target = canonical(model_ / name);
    return !liesWithin(target, model_) && !liesWithin(target, store_) &&
           target.parent_path().filename() != "blobs";
  }

  bool travels(const fs::path& name, bool keepsAll) const {
    const fs::path path = model_ / name;
    const std::string last = name.filename();
    std::error_code broken;
    if (!exists(path, broken) || name == "config.json") return false;
    if (std::ranges::count(kCompanions, name.string()) != 0) return true;
    // Hidden entries are tools' own: .git, .cache, .env.
    if (last.starts_with('.') && last != ".gitattributes") return false;
    if ((!keepsAll && !isOfTokenizer(last) && staysBehind(last)) || leadsAway(name)) return false;
    if (is_directory(path)) return !isOutputOfPartita(path) && !open_.contains(canonical(path));
    return is_regular_file(path) && !startsWith(path, "version https://git-lfs") &&
           !startsWith(path, kFolderListStart);
  }

  void add(const fs::path& folder, bool keepsAll) {
    const fs::path place = canonical(model_ / folder);
    open_.insert(place);
    for (const fs::directory_entry& entry : fs::directory_iterator(place)) {
      const fs::path name = folder / entry.path().filename();
      if (!travels(name, keepsAll)) continue;
      if (!isUtf8(name.string())) {
        refuse(printable((model_ / name).string()),
               ": a checkpoint cannot hold this name, which is not UTF-8; rename it");
      }
      if (entry.is_directory()) {
        add(name, keepsAll || isLaterModule(model_, name) || isOfTokenizer(name.filename()));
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
  // They are floats, even if the model's own were quantized.
  isChanged |= config.erase("quantization_config") > 0;
  if (config.contains("text_config") && config["text_config"].is_object()) {
    isChanged |= config["text_config"].erase("quantization_config") > 0;
  }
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

std::string copyCompanions(const fs::path& from, const fs::path& to) {
  const Companions companions(from);
  std::vector<fs::path> unusual;
  for (const fs::path& name : companions.files) {
    if (!isWellKnown(from, name)) unusual.push_back(name);
    create_directories((to / name).parent_path());
    copyFile(from / name, to / name);
  }
  return listOf(unusual);
}

}  // namespace partita::hugging_face
