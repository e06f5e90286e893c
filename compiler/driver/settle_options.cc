#include "compiler/driver/settle_options.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/import_model.h"
#include "strategy/options/recorded.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultBatchTokens = 768, kDefaultSequences = 512;
// A step's batch lists pages in 32-bit numbers.
constexpr int64_t kMostListedPages = int64_t{1} << 30;

void chooseJob(OptionWords& given, const OptionWords& saved) {
  for (const std::string job : {"train", "generate"}) {
    if (given.contains("--" + job) && given.contains("--no-" + job)) {
      refuse("--", job, " and --no-", job, " are both given");
    }
  }
  const bool trains = given.contains("--train"), generates = given.contains("--generate");
  if (trains && generates) refuse("--generate and --train are different jobs; give one");
  if (trains || generates) return;
  for (const std::string job : {"train", "generate"}) {
    if (saved.contains("--" + job) && !given.contains("--no-" + job)) given["--" + job] = {"true"};
  }
}

// The rest of a sentence that starts with the flag, or nothing if the option suits.
std::string findMisfit(Topic topic, const OptionWords& given, const fs::path& model) {
  const std::string name = model.empty() ? "a model built in memory" : printable(model.string());
  switch (topic) {
    case Topic::Plan:
    case Topic::Pipeline:
      break;
    case Topic::OnnxFile:
      if (formatOf(model) != ModelFormat::Onnx) return "needs an ONNX file, not " + name;
      break;
    case Topic::HuggingFaceFolder:
      if (formatOf(model) != ModelFormat::HuggingFace) {
        return "needs a Hugging Face folder, not " + name;
      }
      break;
    case Topic::Training:
      if (!given.contains("--train")) return "is for training; add --train, or leave it out";
      break;
    case Topic::Generation:
      if (!given.contains("--generate")) {
        return "is for generation; add --generate, or leave it out";
      }
      break;
  }
  return "";
}

bool isSameJob(const OptionWords& given, const OptionWords& saved) {
  const auto loss = given.find("--loss");
  return given.contains("--generate") == saved.contains("--generate") &&
         given.contains("--train") == saved.contains("--train") &&
         (loss == given.end() || !saved.contains("--loss") || loss->second == saved.at("--loss"));
}

// An adapter belongs to the job that it was saved with: another may be given the merged model,
// which must not get it twice.
void settleAdapter(OptionWords& given, OptionWords& saved) {
  const bool isFresh = given.contains("--lora-rank"), isRead = given.contains("--adapter");
  if (!isSameJob(given, saved) || isRead || (isFresh && saved.contains("--adapter"))) {
    std::erase_if(saved, [](const auto& entry) {
      return entry.first == "--adapter" || entry.first.starts_with("--lora-");
    });
  }
  // A strategy may be loaded from another folder.
  if (isRead && !given.at("--adapter").front().empty()) {
    given["--adapter"] = {fs::absolute(given.at("--adapter").front()).string()};
  }
}

// A fresh head belongs to the job that it was saved with. And the model that a run exports has the
// head that it trained, which a fresh one would throw away.
bool wantsSavedHead(const OptionWords& given, const OptionWords& saved, const ModelSource& model) {
  return isSameJob(given, saved) && !model.isImported() &&
         !(formatOf(model.path()) == ModelFormat::HuggingFace && isClassifier(model.path()));
}

void refuseWhatCannotGenerate(const Options& options) {
  for (const auto& [flag, count] : {std::pair("--pipeline", options.pipeline),
                                    {"--virtual-stages", options.virtualStages},
                                    {"--microbatches", options.microbatches},
                                    {"--context-parallel", options.contextParallel}}) {
    if (count.value_or(1) == 1) continue;
    refuse(flag, " ", *count, ": a generation step is not split that way; leave it out, or use ",
           "--tensor-parallel");
  }
  if (!options.dims.empty()) {
    refuse("--dim ", printable(options.dims.begin()->first), ": --generate has no dimensions to ",
           "bind; its limits are --max-batch-tokens, --max-sequences and --max-context");
  }
  if (options.numLabels) refuse("--num-labels makes a classifier, which cannot --generate");
  if (!options.uses(Optimization::FusedAttention)) {
    refuse("--disable fused-attention: --generate has no other way to attend; leave it out");
  }
}

}  // namespace

OptionWords settleOptions(OptionWords given, const std::optional<Plan>& loaded,
                          const ModelSource& model, const Notes& note) {
  OptionWords saved = loaded ? recordedOptions(*loaded) : OptionWords();
  chooseJob(given, saved);
  if (saved.contains("--num-labels") && !wantsSavedHead(given, saved, model)) {
    saved.erase("--num-labels");
  }
  settleAdapter(given, saved);
  if (given.contains("--generate")) saved.erase("--packed");
  OptionWords supplied;
  for (const Option& option : optionTable()) {
    const std::string misfit = findMisfit(option.topic, given, model.path());
    if (const auto own = given.find(option.flag); own != given.end()) {
      if (misfit.empty()) continue;
      if (option.idleValue == nullptr || own->second.front() != option.idleValue) {
        refuse(option.flag, " ", misfit);
      }
      given.erase(own);
    } else if (misfit.empty() && option.isSaved && saved.contains(option.flag)) {
      supplied.insert(saved.extract(option.flag));
    }
  }
  given.insert(supplied.begin(), supplied.end());
  // The plan's heading shows its type and its job. These others change the model unseen.
  supplied.erase("--dtype");
  if (const std::string flags = asFlags(supplied, Topic::Plan); !flags.empty()) {
    note("the loaded strategy supplies " + flags);
  }
  if (given.contains("--train") && !given.contains("--loss")) {
    refuse("--train needs --loss: ", optionOf("--loss").field.expected);
  }
  return given;
}

v1::GenerationJob completeGenerationJob(const Options& options) {
  refuseWhatCannotGenerate(options);
  v1::GenerationJob job = *options.generation;
  const int64_t tokens =
      job.maxBatchTokens.value_or(std::max(kDefaultBatchTokens, job.maxSequences.value_or(0)));
  const int64_t sequences = job.maxSequences.value_or(std::min(kDefaultSequences, tokens));
  if (sequences > tokens) {
    refuse("--max-sequences ", sequences, " is above --max-batch-tokens ", tokens,
           ", but each sequence of a step brings a token; lower the one or raise the other");
  }
  if (sequences * pagesFor(job.maxContext.value_or(1)) > kMostListedPages) {
    refuse("--max-sequences ", sequences, " of --max-context ", *job.maxContext,
           " are more pages than a step can list; lower one of them");
  }
  job.maxBatchTokens = tokens;
  job.maxSequences = sequences;
  return job;
}

}  // namespace partita
