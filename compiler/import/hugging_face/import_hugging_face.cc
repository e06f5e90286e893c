#include "compiler/import/hugging_face/import_hugging_face.h"

#include <set>

#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/families.h"
#include "compiler/import/hugging_face/model_files.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/multi_label.h"

namespace partita {
namespace hugging_face {
namespace {

const Family& familyOf(const Config& config) {
  const std::string type = config.text("model_type", "");
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (type == family.modelType) return family;
    known.emplace_back(family.modelType);
  }
  config.refuseField("model_type", concat("; supported are ", llvm::join(known, ", "),
                                          "\n  export another kind of model to ONNX, write it as "
                                          "an .mlir file, or build it with the C++ API"));
}

// The fields that a family's function reads. The head belongs to the outer model.
Config fieldsOfModel(const Config& config, const Family& family) {
  if (!family.textModelType) return config.withDefaultsOf(family.modelType);
  const std::string type = family.textModelType;
  const Config text = config.section("text_config");
  if (!config.isSet("text_config")) {
    config.refuseField("text_config", "; a text model alone has the model_type " + type);
  }
  if (text.text("model_type", type) != type) text.refuseField("model_type", "; it must be " + type);
  return text.withFieldsOf(config, {"tie_word_embeddings", "id2label", "num_labels"})
      .withDefaultsOf(type);
}

bool isCausal(const Config& config, const Family& family) {
  return !family.encoderHead || config.flag("is_decoder");
}

// Fields that change what any family computes, in ways that none here follows.
void refuseUnsupported(const Config& config, const Family& family) {
  for (const char* key : {"pruned_heads", "per_layer_config"}) {
    if (config.length(key) > 0) config.refuseField(key, "; all layers must have the same shape");
  }
  if (config.flag("add_cross_attention")) {
    config.refuseField("add_cross_attention", "; encoder-decoder models are not supported");
  }
  const bool causal = isCausal(config, family);
  if (config.has("is_causal") && config.flag("is_causal", causal) != causal) {
    config.refuseField("is_causal", concat(", but ", family.modelType, " attends ",
                                           causal ? "only to the past" : "both ways"));
  }
}

bool supports(const Family& family, Head head) {
  if (head == Head::PreTraining) return family.build == buildBert;
  return head != Head::QuestionAnswering || family.encoderHead;
}

// transformers too goes by model_type, so the class may be that of a related family.
std::optional<Head> headOfClass(llvm::StringRef name) {
  constexpr std::pair<const char*, Head> kEndings[] = {
      {"Model", Head::None},
      {"LMHeadModel", Head::LanguageModel},
      {"ForCausalLM", Head::LanguageModel},
      {"ForMaskedLM", Head::LanguageModel},
      {"ForPreTraining", Head::PreTraining},
      {"ForSequenceClassification", Head::SequenceClassification},
      {"ForTokenClassification", Head::TokenClassification},
      {"ForQuestionAnswering", Head::QuestionAnswering}};
  for (const Family& family : kFamilies) {
    if (name == concat(family.className, family.languageModelEnding)) return Head::LanguageModel;
    for (const auto& [ending, head] : kEndings) {
      if (name.equals_insensitive(concat(family.className, ending))) return head;
    }
  }
  return std::nullopt;
}

Head chooseHead(const Config& config, const Family& family, const Checkpoint& checkpoint,
                bool isFresh) {
  const std::vector<std::string> classes = config.texts("architectures");
  const Head usual = family.encoderHead ? Head::None : Head::LanguageModel;
  const std::optional<Head> head = classes.empty() ? usual : headOfClass(classes.front());
  if (isFresh) return head == Head::TokenClassification ? *head : Head::SequenceClassification;
  if (!head || !supports(family, *head)) {
    config.refuseField(
        "architectures",
        concat(", whose head is not supported\n  make it [\"", family.className,
               "Model\"] for the bare model, or add a fresh head with --num-labels"));
  }
  // Encoders are often saved bare beside the config that they were pretrained with.
  const bool isPretrained = head == Head::LanguageModel || head == Head::PreTraining;
  const bool lostItsHead = isPretrained && family.encoderHead && checkpoint.hasWeights() &&
                           !checkpoint.hasModule(family.encoderHead);
  return lostItsHead ? Head::None : *head;
}

// Each of these would train, and learn nothing of use.
void checkLoss(const TrainingJob& job, const Config& config, const Family& family, Head head) {
  if (job.loss == Loss::Mse || job.loss == Loss::Output) return;
  const std::string subject = concat("--loss ", nameOf(job.loss), ": the model of ", config.file());
  if (job.loss == Loss::CausalLm && !isCausal(config, family)) {
    refuse(subject, " attends both ways, so it sees the tokens that it should predict; for masked ",
           "tokens or classes use --loss cross-entropy");
  }
  if (job.loss == Loss::CausalLm && head != Head::LanguageModel) {
    refuse(subject, " has no language-model head; name one in `architectures`, without ",
           "--num-labels, or use another loss");
  }
  if (head == Head::None)
    refuse(subject, " has no head that gives logits; add one with --num-labels");
}

// A fresh head keeps only the multi-label type, which no --loss could ask for.
void followProblemType(Loss loss, const Config& config, bool isFresh, ir::OutputOp logits) {
  const std::string key = "problem_type";
  if (!config.isSet(key)) return;
  const std::string type = config.text(key, std::nullopt);
  const bool isRegression = type == "regression";
  const bool isMultiLabel = type == "multi_label_classification";
  if (!isRegression && !isMultiLabel && type != "single_label_classification") {
    config.refuseField(key,
                       "; it must be regression, single_label_classification or "
                       "multi_label_classification");
  }
  const Loss own = isRegression ? Loss::Mse : Loss::CrossEntropy;
  if (loss != own && !isFresh) {
    config.refuseField(key, concat(", which transformers does not train with --loss ", nameOf(loss),
                                   "\n  use --loss ", nameOf(own), ", or remove the field"));
  }
  if (isMultiLabel) logits->setAttr(ir::kMultiLabelAttr, mlir::UnitAttr::get(logits.getContext()));
}

void checkCanGenerate(const Config& config, const Family& family, Head head) {
  if (family.encoderHead) {
    config.refuseField("model_type", "; --generate needs a decoder, such as gpt2 or llama");
  }
  if (head != Head::LanguageModel) {
    config.refuseField("architectures", "; --generate needs a class with a language-model head");
  }
}

void checkCanPack(const Config& config, Head head, bool generates) {
  if (generates) refuse("--packed: --generate keeps sequences apart by itself; leave it out");
  if (head == Head::None || head == Head::LanguageModel || head == Head::TokenClassification)
    return;
  refuse("--packed: the head of ", config.file(), " gives one answer for a whole row, which would ",
         "hold several documents; leave it out, and pad the rows");
}

std::map<std::string, int64_t> bindDims(const std::string& model, const ImportRequest& options) {
  for (const auto& [name, size] : options.dims) {
    if (name != "batch" && name != "seq") {
      refuse("--dim ", printable(name), "=", size, ": ", model,
             " has no such dimension; it has batch and seq");
    }
  }
  std::map<std::string, int64_t> bound;
  std::string missing;
  for (const char* name : {"batch", "seq"}) {
    const auto& sizes = options.dims.contains(name) ? options.dims : options.fallbackDims;
    if (!sizes.contains(name)) {
      missing += concat(" --dim ", name, "=SIZE");
      continue;
    }
    bound[name] = sizes.at(name);
    if (bound[name] < 1) refuse("--dim ", name, "=", bound[name], ": a size must be at least 1");
  }
  if (!missing.empty()) refuse(model, ": a dimension has no size; add", missing);
  return bound;
}

// A module's second "module/mul" becomes "module/mul_1", so that a pin can tell them apart.
void numberRepeatedNames(mlir::ModuleOp graph) {
  std::map<std::string, int> uses;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!op.hasAttr(ir::kNameAttr)) continue;
    const std::string name = ir::nameOf(&op);
    if (const int earlier = uses[name]++; earlier > 0) ir::setName(&op, concat(name, "_", earlier));
  }
}

}  // namespace
}  // namespace hugging_face

HuggingFaceImport importHuggingFace(const std::filesystem::path& folder,
                                    const ImportRequest& options, mlir::ModuleOp graph) {
  using namespace hugging_face;
  if (options.numLabels && *options.numLabels < 1) {
    refuse("--num-labels ", *options.numLabels, ": a head needs at least 1 label");
  }
  const Config config = Config::read(folder / "config.json");
  const Family& family = familyOf(config);
  const Config fields = fieldsOfModel(config, family);
  refuseUnsupported(fields, family);
  const Checkpoint checkpoint(folder, config, family.baseModule);
  const Head head = chooseHead(config, family, checkpoint, options.numLabels.has_value());
  if (options.training) checkLoss(*options.training, config, family, head);
  if (options.generation) checkCanGenerate(config, family, head);
  if (options.packed) checkCanPack(config, head, options.generation.has_value());
  std::map<std::string, int64_t> dims;
  if (!options.generation) dims = bindDims(printable(folder.string()), options);

  Network network(graph, fields, checkpoint,
                  {.head = head,
                   .freshLabels = options.numLabels,
                   .batch = options.generation ? 1 : dims.at("batch"),
                   .seq = options.generation ? RaggedStep::kOpenSize : dims.at("seq"),
                   .base = head == Head::None ? "" : concat(family.baseModule, "."),
                   .training = options.training,
                   .generation = options.generation,
                   .ignoresUnusedWeights = options.ignoreUnusedWeights,
                   .isPacked = options.packed});
  family.build(network);
  network.refuseUnusedWeights();
  std::string usedFields = config.usedFields();
  ir::OutputOp logits = *ir::bodyOf(graph).getOps<ir::OutputOp>().begin();
  if (options.training && head == Head::SequenceClassification) {
    followProblemType(options.training->loss, config, options.numLabels.has_value(), logits);
  }
  if (RaggedStep* step = network.ragged()) {
    const int64_t vocabulary = logits.getShape().back();
    const Config model =
        config.withFieldsOf(config.isSet("eos_token_id") ? config : fields, {"eos_token_id"});
    step->describe(graph, vocabulary,
                   readGenerationConfig(folder, model, family.defaultEndToken, vocabulary));
  }
  numberRepeatedNames(graph);
  return {std::move(dims), std::move(usedFields)};
}

bool isClassifier(const std::filesystem::path& folder) {
  using namespace hugging_face;
  const std::vector<std::string> classes =
      Config::read(folder / "config.json").texts("architectures");
  const std::optional<Head> head = classes.empty() ? std::nullopt : headOfClass(classes.front());
  return head == Head::SequenceClassification || head == Head::TokenClassification;
}

std::string copyModelFiles(const std::filesystem::path& folder, std::optional<int64_t> freshLabels,
                           const std::filesystem::path& to) {
  using namespace hugging_face;
  const Config config = Config::read(folder / "config.json");
  const Family& family = familyOf(config);
  const Checkpoint checkpoint(folder, config, family.baseModule);
  const Head head = chooseHead(config, family, checkpoint, freshLabels.has_value());
  ConfigChanges changes = {.labels = freshLabels};
  if (head == Head::None) {
    changes.architecture = concat(family.className, "Model");
  } else if (freshLabels) {
    changes.architecture =
        concat(family.className, head == Head::TokenClassification ? "ForTokenClassification"
                                                                   : "ForSequenceClassification");
  }
  create_directory(to);
  std::string unusual = copyCompanions(folder, to);
  writeFileAtomically(to / "config.json", changedConfig(folder / "config.json", changes));
  return unusual;
}

std::string adviseOnMissingWeights(const std::filesystem::path& folder) {
  const std::string method =
      hugging_face::quantizationOf(hugging_face::Config::read(folder / "config.json")).unsupported;
  if (!method.empty()) {
    return concat("its quantization_config is for ", method, ", and only FP8 blocks and MXFP4 can ",
                  "be loaded; use the model's unquantized weights, with --quantize if need be");
  }
  std::error_code error;
  std::set<std::string> names;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.insert(entry->path().filename().string());
  }
  for (const std::string& name : names) {
    if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      return concat(printable(name),
                    " is a pickle, which is never opened; convert it with transformers: load the "
                    "model with from_pretrained(), and save_pretrained() writes safetensors");
    }
  }
  for (const std::string& name : names) {
    if (name.ends_with(".safetensors")) {
      return concat(printable(name), " is read only if it is named model.safetensors, or listed ",
                    "in model.safetensors.index.json");
    }
  }
  return "put model.safetensors, or its shards and their index, beside config.json";
}

}  // namespace partita
