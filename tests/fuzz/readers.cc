#include "tests/fuzz/readers.h"

#include <fstream>

#include "mlir/IR/Verifier.h"

#include "base/checkpoints/adapter_record.h"
#include "base/checkpoints/config.h"
#include "base/checkpoints/module_names.h"
#include "base/checkpoints/narrow_weight.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/decoding.h"
#include "base/program/launch_list.h"
#include "base/program/manifest.h"
#include "base/program/prediction.h"
#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/tensors/tensor_file.h"
#include "compiler/import/adapters/peft_config.h"
#include "compiler/import/hugging_face/generation_config.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "compiler/import/torch/format/archive.h"
#include "compiler/import/torch/symbols/expressions.h"
#include "ir/builder/builder.h"
#include "runtime/cli/options.h"
#include "runtime/cli/saved_run.h"
#include "runtime/serve/request.h"
#include "strategy/formats/cluster_file.h"
#include "strategy/formats/strategy_file.h"
#include "strategy/plan/pin.h"

namespace partita::fuzz {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

// The file is alone in its folder.
fs::path asFile(std::string_view bytes, const char* name) {
  static const TemporaryFolder kScratch;
  const fs::path folder = kScratch.path() / name;
  create_directories(folder);
  std::ofstream(folder / name, std::ios::binary) << bytes;
  return folder / name;
}

std::function<Texts()> files(const Texts& paths) {
  return [paths] {
    Texts contents;
    for (const std::string& path : paths)
      contents.push_back(readFile(PARTITA_TESTS_DIR "/" + path));
    return contents;
  };
}

void readTensorFile(std::string_view bytes) {
  for (const HostTensor& tensor : readTensors(asFile(bytes, "tensors"))) toDoubles(tensor);
}

Texts safetensorsSamples() {
  const fs::path file = asFile("", "sample.safetensors");
  writeTensors(file, {{"a", DType::BF16, {2, 1}, std::vector<std::byte>(4)},
                      {"b", DType::I64, {}, std::vector<std::byte>(8)}});
  return {readFile(file)};
}

// What is accepted can be written again, or is refused.
void readStrategy(std::string_view bytes) {
  const StrategyFile file = decodeStrategyFile(bytes, "file");
  Texts notes;
  for (const StrategyFormat format : {StrategyFormat::Json, StrategyFormat::Partita,
                                      StrategyFormat::MindSpore, StrategyFormat::MindSporeJson}) {
    try {
      encodeStrategyFile(file, format, notes);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Refused) throw;
    }
  }
}

Texts strategySamples() {
  Texts samples = files({"strategy/formats/version_1.strategy",
                         "strategy/formats/version_2.strategy", "tools/strategy/version_1.json"})(),
        notes;
  const StrategyFile first = decodeStrategyFile(samples[0], "file");
  for (const StrategyFormat format : {StrategyFormat::MindSpore, StrategyFormat::MindSporeJson}) {
    samples.push_back(encodeStrategyFile(first, format, notes));
  }
  return samples;
}

Texts manifestSamples() {
  const PlacedTensor tensor{.name = "x", .shape = {2}, .factors = {2}, .layout = Layout::whole(1)};
  return {toJson(Manifest{.mesh = {{2}},
                          .inputs = {{tensor}},
                          .outputs = {{tensor}},
                          .weights = {{tensor}},
                          .training = ProgramTraining()})};
}

// Any file will do for its codes and its scales.
void readNarrowWeight(std::string_view bytes) {
  constexpr int64_t kElements = 256;
  const NarrowWeight narrow = parseNarrowWeight(bytes, "file");
  if (const std::string fault = findNarrowFault(narrow, kElements, 1); !fault.empty())
    refuse(fault);
  std::vector<float> values(kElements);
  if (narrow.file) {
    const InputFile file(asFile(bytes, "weights"));
    NarrowFileReader("w", narrow, kElements, {{}}, [&](const std::string&) -> const InputFile& {
      return file;
    }).readValues(0, kElements, values.data());
  }
  roundValues("w", narrow, values);
}

Texts narrowWeightSamples() {
  return {toJson(NarrowWeight{32, 4, NarrowFormat::Int8,
                              NarrowFile{NarrowFormat::Mxfp4, 4, 1, 32, DType::U8, {{"f"}}}})};
}

void readRequest(std::string_view bytes) {
  const auto parsed = runtime::parseRequest(bytes, {.maxBatchTokens = 16,
                                                    .maxSequences = 2,
                                                    .maxContext = 64,
                                                    .cachePages = 8,
                                                    .vocabulary = 100});
  if (const auto* refused = std::get_if<runtime::RefusedRequest>(&parsed)) {
    refuse(runtime::refusalLine(*refused, 1));
  }
}

template <class Import>
void import(const Import& importer, const fs::path& model,
            const std::map<std::string, int64_t>& dims) {
  const std::unique_ptr<mlir::MLIRContext> context = ir::createContext();
  const mlir::OwningOpRef<mlir::ModuleOp> graph = ir::createGraph(*context);
  importer(model, {.fallbackDims = dims}, *graph);
  if (mlir::failed(mlir::verify(*graph))) std::abort();
}

void readOnnx(std::string_view bytes) {
  import(importOnnx, asFile(bytes, "model.onnx"), {{"batch", 2}, {"seq", 4}});
}

void readOnnxToTrain(std::string_view bytes) {
  const auto importToTrain = [](const fs::path& model, ImportRequest options,
                                mlir::ModuleOp graph) {
    options.training.emplace();
    importOnnx(model, options, graph);
  };
  import(importToTrain, asFile(bytes, "model.onnx"), {});
}

constexpr const char* kExported = "compiler/import/torch/exports/many_features.pt2";

void readExportedFile(std::string_view bytes) {
  const auto importFile = [](const fs::path& file, ImportRequest options, mlir::ModuleOp graph) {
    options.training.emplace();
    importTorch(file, options, graph);
  };
  import(importFile, asFile(bytes, "model.pt2"), {});
}

// An archive's checksums keep a fuzzer from its graph, so that is also read alone.
void readExportedGraph(std::string_view bytes) {
  static const std::vector<torch_import::StoredTensor> kTensors = [] {
    torch_import::Archive archive(fs::path(PARTITA_TESTS_DIR) / kExported);
    return archive.readTensors(torch_import::parseProgram(archive.readProgram()));
  }();
  const auto importHeld = [&](const fs::path&, ImportRequest options, mlir::ModuleOp graph) {
    options.training.emplace();
    importTorch({"model", std::string(bytes), {kTensors.begin(), kTensors.end()}}, options, graph);
  };
  import(importHeld, {}, {});
}

Texts exportedGraphSamples() {
  return {torch_import::Archive(fs::path(PARTITA_TESTS_DIR) / kExported).readProgram()};
}

void readConfig(std::string_view bytes) {
  import(importHuggingFace, asFile(bytes, "config.json").parent_path(), {{"batch", 1}, {"seq", 2}});
}

// What is accepted reaches the runtime unchanged.
void readGenerationConfig(std::string_view bytes) {
  const fs::path file = asFile(bytes, "generation_config.json");
  const DecodingRules rules =
      hugging_face::readGenerationConfig(file.parent_path(), hugging_face::Config::read(file),
                                         std::nullopt, 100)
          .rules;
  if (parseDecodingRules(toJson(rules)) != rules) std::abort();
}

}  // namespace

const std::vector<Reader>& readers() {
  static const std::vector<Reader> kAll = {
      {"safetensors", readTensorFile, safetensorsSamples},
      {"numpy", readTensorFile,
       files({"base/tensors/data/matrix.npy", "base/tensors/data/column_major_big_endian.npy",
              "base/tensors/data/stored.npz", "base/tensors/data/deflated.npz"})},
      {"pin", [](std::string_view bytes) { parsePin(bytes, "--shard"); },
       [] { return Texts{"mlp.*=((2,2),[2, 1],)"}; }},
      {"strategy", readStrategy, strategySamples},
      {"cluster", [](std::string_view bytes) { readClusterFile(asFile(bytes, "cluster.json")); },
       files({"tools/calibrate/version_1.json"})},
      {"manifest", [](std::string_view bytes) { parseManifest(bytes); }, manifestSamples},
      {"narrow_weight", readNarrowWeight, narrowWeightSamples},
      {"launches", [](std::string_view bytes) { parseLaunchList(bytes, "file"); },
       [] { return Texts{toJson(LaunchList{{{"op", "kernel"}}})}; }},
      {"prediction", [](std::string_view bytes) { parsePrediction(bytes, "file"); },
       [] { return Texts{toJson(Prediction{"h100", 2, {{1, 8}}})}; }},
      {"checkpoint", [](std::string_view bytes) { parseCheckpointIndex(bytes, "file"); },
       files({"base/checkpoints/version_1/checkpoint.json"})},
      {"stacked_name",
       [](std::string_view bytes) {
         const std::vector<std::string> names = StackedName::of(bytes, {12, 2, 3}).members();
         if (std::set(names.begin(), names.end()).size() != names.size()) std::abort();
       },
       [] { return Texts{"experts.{0..11}.{w1,w3}.weight", "e.{0..11}.{0..1}.{a,b,c}"}; }},
      {"saved_config",
       [](std::string_view bytes) {
         compareConfigs({bytes}, {R"({"model_type": "qwen3"})"});
         compareConfigs({bytes, bytes}, {R"({"model_type": "qwen3"})", "{}"});
         compareGraphs(bytes, "{}");
       },
       files({"compiler/import/hugging_face/fixtures/llama/config.json",
              "compiler/import/hugging_face/fixtures/qwen3/config.json"})},
      {"adapter_config", [](std::string_view bytes) { adapters::PeftConfig::parse(bytes, "file"); },
       [] {
         return Texts{R"({"peft_type": "LORA", "r": 4, "lora_alpha": 8, "lora_dropout": 0.1,)"
                      R"( "target_modules": ".*(q|v)_proj", "exclude_modules": ["a"],)"
                      R"( "rank_pattern": {"^a.b": 2}, "alpha_pattern": {}, "use_rslora": true,)"
                      R"( "layers_to_transform": [0], "layers_pattern": "h", "use_dora": false})"};
       }},
      {"adapter_record", [](std::string_view bytes) { parseAdapterRecord(bytes); },
       [] {
         return Texts{toJson(AdapterRecord{.tensors = {{"a", "key"}},
                                           .merged = {{"w", "w", {{"a", "b"}}}},
                                           .base = {{"w", {2, 3}, DType::F32, false, {7}}}})};
       }},
      {"saved_run",
       [](std::string_view bytes) {
         runtime::trainingOptionsOf(runtime::parseSavedRun(std::string(bytes)).flags);
       },
       [] {
         const runtime::EpochOrder order = {1, 1, {{2, 5}, {0, 2}}, {3, 5}};
         return Texts{
             R"({"step": 1, )" +
             toJson(runtime::SavedRun{{{"--lr", {"1"}}, {"--betas", {"0.5,0.25"}}},
                                      runtime::DataMark{{0, 2}, 5, 7, {{5, {7, 8}}}, order}})
                 .substr(1)};
       }},
      {"request", readRequest,
       [] {
         return Texts{
             R"({"id": "a", "prompt_ids": [1, 2], "max_new_tokens": 3, "temperature": 0.5,)"
             R"( "top_k": 4, "top_p": 0.9, "seed": 1, "stop_ids": [7], "stream": true})"};
       }},
      {"decoding", [](std::string_view bytes) { parseDecodingRules(bytes); },
       [] { return Texts{toJson(DecodingRules{.badWords = {{1, 2}}, .suppressed = {3}})}; }},
      {"generation_config", readGenerationConfig,
       [] {
         return Texts{R"({"eos_token_id": [2], "repetition_penalty": 1.1, "top_k": 20,)"
                      R"( "bad_words_ids": [[1, 2]], "forced_bos_token_id": 3, "num_beams": 1})"};
       }},
      {"onnx", readOnnx, files({"cases/awkward_ops/model.onnx"})},
      {"onnx_training", readOnnxToTrain,
       files({"compiler/import/onnx/exports/class_token.default.onnx",
              "compiler/import/onnx/exports/tied_head.traced.onnx",
              "compiler/import/onnx/exports/batch_norms_after_activations.default.onnx"})},
      {"pt2", readExportedFile, files({kExported})},
      {"exported_graph", readExportedGraph, exportedGraphSamples},
      {"exported_size",
       [](std::string_view bytes) {
         torch_import::evaluate(bytes,
                                [](const std::string&) { return std::optional<int64_t>(6); });
       },
       [] {
         return Texts{"FloorDiv(Add(Symbol('s1', integer=True), Integer(-1)), Integer(2))",
                      "2 <= L['x'].size()[0] ** 2 % 5 and not max(1, L['y'][0].size()[1]) == 3.5"};
       }},
      {"module_names", [](std::string_view bytes) { parseModuleNames(bytes); },
       [] { return Texts{toJson(ModuleNames{{"val_0", {{"fc.weight"}, true, Shape{2, 3}}}})}; }},
      {"config", readConfig,
       files({"compiler/import/hugging_face/fixtures/bert/config.json",
              "compiler/import/hugging_face/fixtures/gpt2/config.json",
              "compiler/import/hugging_face/fixtures/llama/config.json",
              "compiler/import/hugging_face/fixtures/qwen3/config.json"})}};
  return kAll;
}

}  // namespace partita::fuzz
