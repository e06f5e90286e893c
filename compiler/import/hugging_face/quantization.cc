#include "compiler/import/hugging_face/quantization.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::hugging_face {
namespace {

constexpr const char* kKey = "quantization_config";

Quantization fp8BlocksOf(const Config& fields) {
  for (const auto& [key, usual] :
       {std::pair("fmt", "e4m3"), {"activation_scheme", "dynamic"}, {"expert_dtype", "fp8"}}) {
    if (const std::string value = fields.text(key, usual); value != usual)
      return {.unsupported = concat("fp8 with the ", key, " ", printable(value))};
  }
  constexpr const char* kBlock = "weight_block_size";
  constexpr int64_t kUsualSide = 128;
  if (!fields.has(kBlock)) return {NarrowFormat::Fp8, kUsualSide, kUsualSide};
  if (!fields.isSet(kBlock)) return {.unsupported = concat("fp8 without a ", kBlock)};
  const std::vector<int64_t> block = fields.integers(kBlock);
  if (block.size() != 2 || std::min(block[0], block[1]) < 1 ||
      std::max(block[0], block[1]) > INT32_MAX) {
    fields.refuseField(kBlock, "; it must be a block's rows and columns, such as [128, 128]");
  }
  return {NarrowFormat::Fp8, block[0], block[1]};
}

}  // namespace

Quantization quantizationOf(const Config& config) {
  const Config owner = config.isSet(kKey) ? config : config.section("text_config");
  if (!owner.isSet(kKey)) return {};
  const Config fields = owner.section(kKey);
  const std::string method = fields.text("quant_method", "");
  if (method == "fp8") return fp8BlocksOf(fields);
  if (method == "mxfp4") return {NarrowFormat::Mxfp4, 1, kNarrowGroup};
  return {.unsupported = method.empty() ? "a method that it does not name" : printable(method)};
}

}  // namespace partita::hugging_face
