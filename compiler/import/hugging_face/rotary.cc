#include "compiler/import/hugging_face/rotary.h"

#include <cmath>
#include <numbers>

#include "base/support/error.h"

namespace partita::hugging_face {
namespace {

using ir::Function;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr int64_t kWidestHead = 1 << 16;

struct Rope {
  Config scaling;
  double base;
  int64_t width;  // Of the part of a head that rotates.
  int64_t positions;
  int64_t trainedPositions;  // Before scaling.
  int64_t seq;
};

struct Spectrum {
  std::vector<double> frequencies;  // Radians a position, for each pair of a head's features.
  double amplitude = 1;
  double reach = 0;  // The positions that scaling covers, which the config may not count.
  // If not 0, a longer sequence has other frequencies, also for the tokens that it began with.
  int64_t steadyPositions = 0;
};

// In f32 like transformers': far along a sequence the last bit of a frequency shows.
std::vector<double> geometric(double base, int64_t width) {
  std::vector<double> frequencies;
  for (int64_t at = 0; at < width; at += 2) {
    const float exponent = static_cast<float>(at) / static_cast<float>(width);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return frequencies;
}

// A field for which transformers takes null and 0 to mean its default.
double realOr(const Config& config, const std::string& key, double fallback) {
  return config.isSet(key) && config.real(key) != 0 ? config.real(key) : fallback;
}

double stretchOf(const Rope& rope) {
  return rope.scaling.isSet("factor")
             ? rope.scaling.positive("factor")
             : static_cast<double>(rope.positions) / static_cast<double>(rope.trainedPositions);
}

Spectrum unscaled(const Rope& rope) { return {geometric(rope.base, rope.width)}; }

Spectrum linear(const Rope& rope) {
  const double factor = rope.scaling.positive("factor");
  Spectrum spectrum = unscaled(rope);
  for (double& frequency : spectrum.frequencies) frequency /= factor;
  spectrum.reach = factor * static_cast<double>(rope.positions);
  return spectrum;
}

Spectrum dynamic(const Rope& rope) {
  const double factor = rope.scaling.positive("factor");
  const double excess =
      static_cast<double>(std::max(rope.seq, rope.positions)) / static_cast<double>(rope.positions);
  const auto width = static_cast<double>(rope.width);
  const double base = rope.base * std::pow(factor * (excess - 1) + 1, width / (width - 2));
  return {.frequencies = geometric(base, rope.width),
          .reach = HUGE_VAL,
          .steadyPositions = rope.positions};
}

Spectrum llama3(const Rope& rope) {
  const double factor = rope.scaling.positive("factor");
  const double low = rope.scaling.positive("low_freq_factor");
  const double high = rope.scaling.positive("high_freq_factor");
  if (high < low) rope.scaling.refuseField("high_freq_factor", ", which is below low_freq_factor");
  Spectrum spectrum = unscaled(rope);
  for (double& frequency : spectrum.frequencies) {
    const double turns = static_cast<double>(rope.trainedPositions) * frequency / kTurn;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency = std::lerp(frequency / factor, frequency, kept);
  }
  return spectrum;
}

double yarnGrowth(double factor, double rate) {
  return factor > 1 ? 0.1 * rate * std::log(factor) + 1 : 1;
}

double yarnAmplitude(const Config& scaling, double factor) {
  if (scaling.isSet("attention_factor")) return scaling.real("attention_factor");
  const double rate = realOr(scaling, "mscale", 0);
  const double sharedRate = realOr(scaling, "mscale_all_dim", 0);
  return rate != 0 && sharedRate != 0 ? yarnGrowth(factor, rate) / yarnGrowth(factor, sharedRate)
                                      : yarnGrowth(factor, 1);
}

Spectrum yarn(const Rope& rope) {
  const double factor = stretchOf(rope);
  const auto width = static_cast<double>(rope.width);
  const auto trained = static_cast<double>(rope.trainedPositions);
  const auto pairThatTurns = [&](double turns) {
    return width * std::log(trained / (turns * kTurn)) / (2 * std::log(rope.base));
  };
  double first = pairThatTurns(realOr(rope.scaling, "beta_fast", 32));
  double last = pairThatTurns(realOr(rope.scaling, "beta_slow", 1));
  if (rope.scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  if (first == last) last += 0.001;

  Spectrum spectrum = unscaled(rope);
  for (auto [pair, frequency] : llvm::enumerate(spectrum.frequencies)) {
    const double slowed = std::clamp((static_cast<double>(pair) - first) / (last - first), 0., 1.);
    frequency = std::lerp(frequency, frequency / factor, slowed);
  }
  spectrum.amplitude = yarnAmplitude(rope.scaling, factor);
  spectrum.reach = factor * trained;
  return spectrum;
}

Spectrum longRope(const Rope& rope) {
  const std::string key = rope.seq > rope.trainedPositions ? "long_factor" : "short_factor";
  const std::vector<double> factors = rope.scaling.positives(key);
  Spectrum spectrum = unscaled(rope);
  if (factors.size() != spectrum.frequencies.size()) {
    rope.scaling.refuseField(key,
                             concat("; it must list ", spectrum.frequencies.size(), " numbers"));
  }
  for (auto [frequency, factor] : llvm::zip(spectrum.frequencies, factors)) frequency /= factor;
  spectrum.steadyPositions = rope.trainedPositions;
  if (rope.scaling.isSet("attention_factor")) {
    spectrum.amplitude = rope.scaling.real("attention_factor");
  } else if (const double stretch = stretchOf(rope); stretch > 1) {
    spectrum.amplitude = std::sqrt(1 + std::log(stretch) / std::log(rope.trainedPositions));
  }
  return spectrum;
}

std::string typeKeyOf(const Config& scaling) {
  return scaling.has("rope_type") ? "rope_type" : "type";
}

std::string typeOf(const Config& scaling) { return scaling.text(typeKeyOf(scaling), "default"); }

Spectrum spectrumOf(const Rope& rope, const RopeSpec& spec) {
  const std::string type = typeOf(rope.scaling);
  if (type == "longrope" || llvm::is_contained(spec.longRopeAliases, type)) return longRope(rope);
  if (type == "default") return unscaled(rope);
  if (type == "linear") return linear(rope);
  if (type == "dynamic") return dynamic(rope);
  if (type == "llama3") return llama3(rope);
  if (type == "yarn") return yarn(rope);
  rope.scaling.refuseField(
      typeKeyOf(rope.scaling),
      ", which is not supported\n  supported: default, linear, dynamic, llama3, yarn, longrope");
}

void refuseOtherRotations(const Config& config, const Config& scaling, const RopeSpec& spec) {
  // clang-format off
  constexpr const char* kKnownKeys[] = {
      "rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
      "partial_rotary_factor", "low_freq_factor", "high_freq_factor", "attention_factor",
      "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned",
      "short_factor", "long_factor"};
  // clang-format on
  for (const std::string& key : scaling.keys()) {
    if (scaling.isSet(key) && !llvm::is_contained(kKnownKeys, key)) {
      scaling.refuseField(key, ", and that field is not supported");
    }
  }
  // transformers ignores these for such a family, or fails, so they have no agreed meaning.
  for (const Config* place : {&config, &scaling}) {
    if (spec.shareKey.empty() && place->isSet("partial_rotary_factor") &&
        place->real("partial_rotary_factor") != 1) {
      place->refuseField("partial_rotary_factor", ", but this model_type rotates whole heads");
    }
  }
  if (config.flag("rope_interleaved", false)) {
    config.refuseField("rope_interleaved", ", but this model_type pairs the halves of a head");
  }
}

// The part of `rope_parameters` for one type of layer. It refuses what transformers would drop.
Config sectionOfLayers(const Config& config, const std::string& layerType) {
  const Config all = config.section("rope_parameters"), older = config.section("rope_scaling");
  const std::vector<std::string> keys = all.keys();
  const auto isLayerType = [](const std::string& key) {
    return key == kFullAttention || key == kSlidingAttention;
  };
  // transformers saves both sections, and beside them whatever else it was given.
  if (llvm::count_if(keys, isLayerType) < 2 && !llvm::all_of(keys, isLayerType)) {
    all.refuseField(*llvm::find_if_not(keys, isLayerType),
                    ", but it belongs under full_attention or sliding_attention");
  }
  Config own = all.section(layerType);
  if (layerType == kFullAttention && config.length("rope_scaling") > 0) {
    if (typeOf(own) != "default") {
      config.refuseField("rope_scaling", ", but rope_parameters scales too; keep one of them");
    }
    if (!older.has("rope_type") && typeOf(older) != "default") {
      older.refuseField("type", ", which transformers ignores here; rename the field to rope_type");
    }
  }
  for (const Config& scaling : {own, older}) {
    if (!scaling.flag("truncate", true)) {
      scaling.refuseField("truncate", ", which transformers ignores here; remove it");
    }
  }
  return own;
}

Rope readRope(const Config& config, const RopeSpec& spec, int64_t headWidth, int64_t positions,
              int64_t seq) {
  // transformers 5 writes rope_parameters; 4 wrote rope_scaling beside rope_theta.
  const bool isByLayer = !spec.layerType.empty();
  const Config newer = isByLayer ? sectionOfLayers(config, std::string(spec.layerType))
                                 : config.section("rope_parameters");
  const bool isOlder = config.length("rope_scaling") > 0 && spec.layerType != kSlidingAttention;
  const Config scaling = isOlder ? config.section("rope_scaling") : newer;
  refuseOtherRotations(config, scaling, spec);

  const auto number = [&](const std::string& key, const std::string& outerKey,
                          bool (*isValid)(double), const char* rule) {
    const Config* inner = scaling.has(key)              ? &scaling
                          : isByLayer && newer.has(key) ? &newer
                                                        : nullptr;
    const Config& place = inner ? *inner : config;
    const double value = place.real(inner ? key : outerKey);
    if (!isValid(value)) place.refuseField(inner ? key : outerKey, rule);
    if (newer.real(key, value) != value) {
      newer.refuseField(key, concat(", but rope_scaling replaces it with ", value,
                                    "\n  move rope_scaling's fields to rope_parameters"));
    }
    if (!inner && !isByLayer && config.real(key, value) != value) {
      config.refuseField(key,
                         concat(", but this model_type reads ", outerKey, ", which is ", value));
    }
    return value;
  };
  const double base = number(
      "rope_theta", spec.baseKey, [](double value) { return value > 1; }, "; it must be above 1");
  const auto isShare = [](double value) { return value <= 1; };
  const double share = spec.shareKey.empty() ? 1
                                             : number("partial_rotary_factor", spec.shareKey,
                                                      isShare, "; it must be from 0 to 1");
  const std::string trained = "original_max_position_embeddings";
  const bool isOuter = config.has(trained) && !isByLayer;
  return {.scaling = scaling,
          .base = base,
          .width = static_cast<int64_t>(static_cast<double>(headWidth) * share),
          .positions = positions,
          .trainedPositions = (isOuter ? config : scaling).integer(trained, positions, 2),
          .seq = seq};
}

// Of [batch, seq, heads, headWidth], the dimensions that the positions have.
ir::Factors tokenFactorsOf(const Network& network) {
  return network.task().isPacked ? ir::Factors{0, 1} : ir::Factors{1};
}

}  // namespace

Rotary::Rotary(Network& network, const std::string& module, int64_t headWidth, int64_t positions,
               const RopeSpec& spec)
    : network_(network), scaling_(network.config()), isInterleaved_(spec.isInterleaved) {
  const Rope rope = readRope(network.config(), spec, headWidth, positions, network.task().seq);
  scaling_ = rope.scaling;
  // As in transformers, a part of odd width takes in the next feature.
  pairs_ = (rope.width + 1) / 2;
  if (2 * pairs_ > headWidth || headWidth > kWidestHead) {
    refuse(network.config().file(), ": heads are ", headWidth,
           " wide (head_dim); rotary embedding needs an even width of at most ", kWidestHead);
  }
  const Spectrum spectrum = spectrumOf(rope, spec);
  if (network.ragged() && spectrum.steadyPositions > 0 &&
      !network.keepsWithin(spectrum.steadyPositions)) {
    rope.scaling.refuseField(
        typeKeyOf(rope.scaling),
        concat(", which turns all keys anew once a sequence has more than ",
               spectrum.steadyPositions, " tokens, and a cache cannot follow that",
               "\n  use --max-context ", spectrum.steadyPositions, " or less"));
  }
  if (network.task().isPacked && spectrum.steadyPositions > 0 &&
      !network.keepsWithin(spectrum.steadyPositions)) {
    rope.scaling.refuseField(
        typeKeyOf(rope.scaling),
        concat(", which turns a document of more than ", spectrum.steadyPositions,
               " tokens otherwise than a shorter one, and a packed row may hold both",
               "\n  use --dim seq=", spectrum.steadyPositions, " or less, or leave out --packed"));
  }
  if (static_cast<double>(network.longestSequence()) > spectrum.reach) {
    network.limitSequence(std::max(positions, static_cast<int64_t>(spectrum.reach)),
                          "max_position_embeddings");
  }

  if (pairs_ == 0) return;

  std::vector<double> frequencies;
  for (const double sign : {-1, 1}) {
    for (const double frequency : spectrum.frequencies) frequencies.push_back(sign * frequency);
  }
  // The features that stay turn by no angle, and keep their size.
  std::vector<double> amplitudes(frequencies.size(), spectrum.amplitude);
  frequencies.resize(headWidth, 0);
  amplitudes.resize(headWidth, 1);
  ir::Builder& builder = network.in(module);
  const auto byFeature = [&](const std::vector<double>& values) {
    return builder.constant(ir::Tensor::ofReals(DType::F32, {headWidth}, values));
  };
  const Value position = builder.cast(network.positions(module), DType::F32);
  const Value rate = byFeature(frequencies);
  const Value angles =
      builder.apply(Function::Mul, {{position, tokenFactorsOf(network)}, {rate, {3}}}).value;
  const auto wave = [&](Function function) {
    const Value unit = builder.elementwise(function, {angles});
    if (spectrum.amplitude == 1) return unit;
    return builder.elementwise(Function::Mul, {unit, byFeature(amplitudes)});
  };
  cosines_ = wave(Function::Cos);
  sines_ = wave(Function::Sin);
}

double Rotary::scoreScale() const {
  const double rate = realOr(scaling_, "mscale_all_dim", 0);
  if (rate == 0 || typeOf(scaling_) == "default") return 1;
  return std::pow(yarnGrowth(scaling_.positive("factor"), rate), 2);
}

Value Rotary::apply(const std::string& module, Value x) const {
  if (pairs_ == 0) return x;
  ir::Builder& builder = network_.in(module);
  const ir::Factors ofWaves = ir::joined(tokenFactorsOf(network_), {3});
  const auto times = [&](Value heads, Value wave) {
    return builder.apply(Function::Mul, {{heads, {0, 1, 2, 3}}, {wave, ofWaves}}).value;
  };
  const auto half = [&](int64_t which) {
    return isInterleaved_ ? builder.slice(x, -1, which, pairs_, 2)
                          : builder.slice(x, -1, which * pairs_, pairs_);
  };
  const auto halvesFrom = [&](int64_t first) {
    std::vector<Value> parts = {half(first), half(1 - first)};
    if (const int64_t rest = widthOf(x) - 2 * pairs_; rest > 0) {
      parts.push_back(builder.slice(x, -1, 2 * pairs_, rest));
    }
    return builder.concatenate(parts, -1);
  };
  const Value swapped = halvesFrom(1);
  const Value straight = isInterleaved_ ? halvesFrom(0) : x;
  return builder.elementwise(Function::Add, {times(straight, cosines_), times(swapped, sines_)});
}

}  // namespace partita::hugging_face
