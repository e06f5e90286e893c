#include "base/support/error.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "tests/compiler/import/hugging_face/model_folder.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

TEST(HuggingFaceConfig, WindowsMarksAndLineEndsChangeNothing) {
  const ModelFolder model("llama", {{"hidden_size", 8.0}});
  std::string text = "\xEF\xBB\xBF";
  for (const char letter : readFile(model.path() / "config.json")) {
    text += letter == '\n' ? "\r\n" : std::string(1, letter);
  }
  model.write("config.json", text);
  EXPECT_TRUE(matchesVariant(model.run(), "llama_plain"));
}

TEST(HuggingFaceConfig, FileThatIsNoConfigIsRefused) {
  const ModelFolder model("llama");
  const std::string nested = std::string(200000, '[') + std::string(200000, ']');
  const std::pair<std::string, std::string> files[] = {
      {"", "not JSON"},
      {"{\n\"model_type\": \"llama\",", "line 2"},
      {"{\"hidden_size\": 1e999}", "1e999"},
      {"[1]", "not a JSON object"},
      {"{}", "model_type is missing"},
      {"{\"model_type\": [[]]}", "a list"},
      {"{\"model_type\": " + nested + "}", "nested too deeply"},
      {"version https://git-lfs.github.com/spec/v1\n", "LFS"}};
  for (const auto& [text, part] : files) {
    model.write("config.json", text);
    model.expectRefusal({"config.json", part});
  }
  std::filesystem::remove(model.path() / "config.json");
  model.expectRefusal({"config.json", "No such file"});
}

struct Refusal {
  const char* checkpoint;
  const char* fields;
  std::vector<std::string> parts;
};

void expectRefusals(const std::vector<Refusal>& refusals) {
  for (Refusal refusal : refusals) {
    SCOPED_TRACE(refusal.fields);
    refusal.parts.emplace_back("config.json");
    ModelFolder(refusal.checkpoint, Json::parse(refusal.fields)).expectRefusal(refusal.parts);
  }
}

TEST(HuggingFaceConfig, FieldThatIsNotHonouredIsRefused) {
  expectRefusals({
      {"llama", R"({"model_type": "mamba"})", {"mamba", "mixtral", "smollm3", "ONNX", "C++"}},
      {"llama", R"({"architectures": ["Qwen2ForRewardModel"]})", {"Reward", "LlamaModel"}},
      {"llama", R"({"architectures": ["LlamaForQuestionAnswering"]})", {"QuestionAnswering"}},
      {"roberta", R"({"architectures": ["RobertaForPreTraining"]})", {"PreTraining"}},
      {"llama", R"({"hidden_act": "xielu"})", {"hidden_act", "xielu", "silu"}},
      {"gpt2", R"({"activation_function": "prelu"})", {"activation_function", "prelu"}},
      {"llama", R"({"per_layer_config": {"0": {"head_dim": 2}}})", {"per_layer_config"}},
      {"llama", R"({"is_causal": false})", {"is_causal"}},
      {"llama", R"({"sliding_window": 5})", {"sliding_window", "5"}},
      {"bert", R"({"is_causal": true})", {"is_causal"}},
      {"bert", R"({"pruned_heads": {"0": [1]}})", {"pruned_heads"}},
      {"bert", R"({"add_cross_attention": true})", {"add_cross_attention"}},
      {"gemma3_text", R"({"attn_logit_softcapping": 50})", {"attn_logit_softcapping"}},
      {"gemma3_text", R"({"use_bidirectional_attention": true})", {"use_bidirectional_attention"}},
      {"gemma3_text", R"({"sliding_window": null})", {"sliding_window"}},
      {"gemma3", R"({"text_config": {"attn_logit_softcapping": 5}})", {"text_config.attn_logit"}},
      {"gemma3", R"({"text_config": {"model_type": "gemma2"}})", {"text_config.model_type"}},
      {"gemma3", R"({"text_config": null})", {"text_config", "gemma3_text"}},
      {"phi3", R"({"sliding_window": 2, "layer_types": ["full_attention"]})", {"every layer"}},
      {"olmo2", R"({"sliding_window": 5})", {"sliding_window"}},
      {"gpt_neox", R"({"head_dim": 4})", {"head_dim", "8 wide"}},
      {"smollm3", R"({"no_rope_layers": [1, 0]})", {"no_rope_layers", "4 layers"}},
      {"roberta", R"({"position_embedding_type": "relative_key"})", {"relative_key"}},
      {"qwen2", R"({"layer_types": ["full_attention", "linear_attention"]})", {"linear_attention"}},
      {"qwen2", R"({"layer_types": ["full_attention", "sliding_attention"]})", {"sliding_window"}},
  });
}

TEST(HuggingFaceConfig, RotationThatIsNotHonouredIsRefused) {
  expectRefusals({
      {"llama", R"({"rope_scaling": {"type": "su"}})", {"rope_scaling.type", "su"}},
      {"llama", R"({"rope_scaling": {"type": "linear"}})", {"factor is missing"}},
      {"llama", R"({"rope_scaling": {"mrope_section": [2, 2]}})", {"mrope_section"}},
      {"llama", R"({"rope_parameters": {"full_attention": {}}})", {"full_attention"}},
      {"llama", R"({"partial_rotary_factor": 0.5})", {"partial_rotary_factor", "0.5"}},
      {"llama", R"({"partial_rotary_factor": 0})", {"partial_rotary_factor"}},
      {"llama", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", {"partial_rotary"}},
      {"llama", R"({"rope_interleaved": true})", {"rope_interleaved"}},
      {"gemma3_text", R"({"rope_parameters": {"rope_theta": 5}})", {"under full_attention"}},
      {"gemma3_text", R"({"rope_scaling": {"type": "linear", "factor": 2}})", {"rope_type"}},
      {"gemma3_text",
       R"({"rope_scaling": {"rope_type": "yarn", "truncate": false}})",
       {"truncate"}},
      {"gemma3_text", R"({"partial_rotary_factor": 0.5})", {"partial_rotary_factor"}},
      {"gpt_neox", R"({"rope_theta": 50})", {"rope_theta", "rotary_emb_base"}},
      {"gpt_neox", R"({"partial_rotary_factor": 0.5})", {"partial_rotary_factor", "rotary_pct"}},
      {"phi3", R"({"partial_rotary_factor": 1.5})", {"partial_rotary_factor", "0 to 1"}},
      {"llama", R"({"rope_scaling": {"type": "longrope", "short_factor": [1]}})", {"4 numbers"}},
      {"llama",
       R"({"rope_parameters": {"rope_theta": 500}, "rope_scaling": {"type": "yarn", "factor": 2}})",
       {"rope_theta", "500", "rope_scaling"}},
  });
}

TEST(HuggingFaceConfig, ImpossibleValueIsRefused) {
  expectRefusals({
      {"bert", R"({"hidden_size": "8"})", {"hidden_size", "\"8\""}},
      {"bert", R"({"hidden_size": 8.5})", {"hidden_size", "8.5"}},
      {"bert", R"({"vocab_size": 1e30})", {"vocab_size"}},
      {"bert", R"({"num_attention_heads": 0})", {"num_attention_heads"}},
      {"bert", R"({"num_attention_heads": 3})", {"num_attention_heads", "3", "8"}},
      {"bert", R"({"num_hidden_layers": 1000000000})", {"num_hidden_layers"}},
      {"bert", R"({"layer_norm_eps": -1})", {"layer_norm_eps", "-1"}},
      {"bert", R"({"is_decoder": "false"})", {"is_decoder"}},
      {"bert", R"({"architectures": "BertModel"})", {"architectures", "list"}},
      {"bert", R"({"hidden_act": "\u001b[2J\u009b"})", {"\\u001b[2J\\xc2\\x9b"}},
      {"roberta", R"({"pad_token_id": null})", {"pad_token_id"}},
      {"qwen3", R"({"num_key_value_heads": 3})", {"num_key_value_heads", "3", "4"}},
      {"qwen3", R"({"head_dim": 5})", {"head_dim", "5"}},
      {"qwen3", R"({"layer_types": ["full_attention"]})", {"layer_types", "2 layers"}},
      {"mistral", R"({"sliding_window": 0})", {"sliding_window"}},
      {"mistral", R"({"rope_theta": 0})", {"rope_theta"}},
      {"mistral", R"({"rope_scaling": 2})", {"rope_scaling", "object"}},
  });
}

TEST(HuggingFaceConfig, RoutingThatIsNotHonouredOrImpossibleIsRefused) {
  expectRefusals({
      {"mixtral", R"({"num_experts_per_tok": 4})", {"num_experts_per_tok is 4", "3 experts"}},
      {"mixtral", R"({"num_experts": 0})", {"num_experts is 0"}},
      {"mixtral", R"({"num_local_experts": 1e9})", {"num_local_experts", "the most"}},
      {"mixtral", R"({"sliding_window": 2, "layer_types": ["full_attention"]})", {"every layer"}},
      {"qwen3_moe", R"({"decoder_sparse_step": 0})", {"decoder_sparse_step"}},
      {"olmoe", R"({"sliding_window": 5})", {"sliding_window"}},
      {"gpt_oss", R"({"sliding_window": null})", {"sliding_window", "layer 0"}},
      {"deepseek_v3", R"({"scoring_func": "softmax"})", {"scoring_func", "sigmoid"}},
      {"deepseek_v3", R"({"topk_method": "greedy"})", {"topk_method", "noaux_tc"}},
      {"deepseek_v3", R"({"moe_layer_freq": 2})", {"moe_layer_freq"}},
      {"deepseek_v3", R"({"n_group": 2})", {"n_group", "9 experts"}},
      {"deepseek_v3", R"({"n_group": 9})", {"n_group", "2 or more"}},
      {"deepseek_v3", R"({"topk_group": 4})", {"topk_group", "n_group is 3"}},
      {"deepseek_v3", R"({"topk_group": 1})", {"num_experts_per_tok", "3 experts"}},
  });
}

TEST(HuggingFaceConfig, AutoMapIsPassedOver) {
  const ModelFolder model("phi3", {{"auto_map", {{"AutoModelForCausalLM", "own.Model"}}}});
  EXPECT_TRUE(matchesVariant(model.run(), "phi3_plain"));
}

using QuantizedFolder = CommandTest;

TEST_F(QuantizedFolder, IsPlannedAndDrawnButNotLoaded) {
  const ModelFolder model("llama", {{"quantization_config", {{"quant_method", "gptq"}}}});
  model.renameTensors("_proj.weight", "_proj.qweight");
  const Words given = {model.path(), "--dim", "batch=1", "--dim", "seq=4", "--dtype", "bf16"};
  succeed(Words{"plan"} + given);
  const Words compile =
      Words{"compile"} + given + Words{"-o", "out", "--target", "cpu", "--no-build"};
  expectRefusal(compile, {"quantization_config", "--random-weights"});
  succeed(compile + Words{"--random-weights", "1", "--train", "--loss", "causal-lm"});
  EXPECT_FALSE(Json::parse(readFile(at("out/model/config.json"))).contains("quantization_config"));
}

TEST(HuggingFaceConfig, SequenceMayFillThePositionsAndNoMore) {
  const std::tuple<const char*, const char*, int64_t> limits[] = {
      {"gpt2", "{}", 6},
      {"bert", "{}", 8},
      {"roberta", "{}", 6},
      {"llama", "{}", 8},
      {"llama", R"({"rope_scaling": {"type": "linear", "factor": 2}})", 16},
      {"llama", R"({"rope_scaling": {"type": "yarn", "factor": 4}})", 32}};
  for (const auto& [checkpoint, fields, limit] : limits) {
    ModelFolder model(checkpoint, Json::parse(fields));
    model.options.dims["seq"] = limit;
    EXPECT_NO_THROW(model.import());
    model.options.dims["seq"] = limit + 1;
    model.expectRefusal({concat(limit, " tokens, not ", limit + 1), "--dim seq"});
  }
}

TEST(HuggingFaceConfig, DimensionsComeFromTheCallAndThenFromTheFallback) {
  const Graph graph;
  const ImportRequest options{{.dims = {{"batch", 2}}},
                              /*fallbackDims=*/{{"batch", 9}, {"seq", 4}, {"other", 1}}};
  EXPECT_EQ(importHuggingFace(fixturePath("gpt2"), options, graph.module).dims,
            (std::map<std::string, int64_t>{{"batch", 2}, {"seq", 4}}));
}

TEST(HuggingFaceConfig, BadOptionsAreRefused) {
  ModelFolder model("gpt2");
  model.options.dims = {};
  model.expectRefusal({"--dim batch=", "--dim seq="});
  model.options.dims = {{"batch", 1}, {"sequence", 2}};
  model.expectRefusal({"sequence=2", "batch and seq"});
  model.options.dims = {{"batch", 0}, {"seq", 2}};
  model.expectRefusal({"batch=0"});
  model.options.dims = {{"batch", INT64_MAX}, {"seq", 2}};
  model.expectRefusal({"too large"});
  model.options = {{.dims = {{"batch", 1}, {"seq", 2}}, .numLabels = 0}};
  model.expectRefusal({"--num-labels 0"});
}

}  // namespace
}  // namespace partita::testing
