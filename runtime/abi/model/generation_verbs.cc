#include <algorithm>
#include <set>

#include "base/support/checksum.h"
#include "runtime/abi/model/call.h"
#include "runtime/abi/model/verb.h"
#include "runtime/serve/engine.h"

namespace partita::runtime {
namespace {

struct LoadedEngine : ApiObject {
  std::optional<Ranks> ranks;
  std::optional<Engine> engine;
};

template <class T>
HostTensor tensorOf(const char* name, DType type, Shape shape, std::span<const T> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  return {name, type, std::move(shape), {bytes.begin(), bytes.end()}};
}

// A call's tensors, each a list of numbers.
class Columns {
 public:
  explicit Columns(const Call& call) : tensors_(call.tensors()) {}

  template <class T>
  std::vector<T> get(const char* name, std::optional<size_t> count = {}) const {
    const auto found = std::ranges::find(tensors_, name, &HostTensor::name);
    if (found == tensors_.end() || byteWidth(found->type) != sizeof(T) ||
        (count && found->bytes.size() != *count * sizeof(T))) {
      refuse("the call lacks a fitting ", name);
    }
    std::vector<T> values(found->bytes.size() / sizeof(T));
    std::ranges::copy(found->bytes, reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

  // For a column that callers of earlier releases do not send.
  template <class T>
  std::vector<T> getOrZeros(const char* name, size_t count) const {
    const bool isGiven = std::ranges::count(tensors_, name, &HostTensor::name) > 0;
    return isGiven ? get<T>(name, count) : std::vector<T>(count);
  }

  uint32_t checksum() const {
    std::string bytes;
    for (const HostTensor& tensor : tensors_) {
      bytes.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
    }
    return checksumOf(bytes);
  }

 private:
  std::vector<HostTensor> tensors_;
};

std::vector<v1::Demand> demandsIn(const Columns& columns) {
  const auto ids = columns.get<int64_t>("ids");
  const auto lengths = columns.get<int64_t>("lengths", ids.size());
  std::vector<v1::Demand> demands;
  std::set<int64_t> known;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (lengths[at] < 1) refuse("sequence ", ids[at], " needs a token or more, not ", lengths[at]);
    if (!known.insert(ids[at]).second) refuse("sequence ", ids[at], " comes twice in one step");
    demands.push_back({ids[at], lengths[at]});
  }
  return demands;
}

std::vector<v1::Sampling> samplingIn(const Columns& columns, size_t sequences) {
  const auto temperatures = columns.get<double>("temperature");
  std::vector<v1::Sampling> sampling(sequences);
  if (temperatures.empty()) return sampling;
  if (temperatures.size() != sequences) {
    refuse("the batch has ", sequences, " sequences, but sampling is given for ",
           temperatures.size());
  }
  const auto topK = columns.get<int64_t>("top_k", sequences);
  const auto topP = columns.get<double>("top_p", sequences);
  const auto seeds = columns.get<uint64_t>("seed", sequences);
  const auto minP = columns.getOrZeros<double>("min_p", sequences);
  const auto hasPenalty = columns.getOrZeros<int32_t>("has_penalty", sequences);
  const auto penalties = columns.getOrZeros<double>("repetition_penalty", sequences);
  const auto promptTokens = columns.getOrZeros<int64_t>("prompt_tokens", sequences);
  const auto maxNewTokens = columns.getOrZeros<int64_t>("max_new_tokens", sequences);
  for (size_t at = 0; at < sequences; ++at) {
    const auto penalty = hasPenalty[at] != 0 ? std::optional(penalties[at]) : std::nullopt;
    sampling[at] = {temperatures[at], topK[at], topP[at],         seeds[at],
                    minP[at],         penalty,  promptTokens[at], maxNewTokens[at]};
  }
  return sampling;
}

void requireFit(const Engine& engine, const std::vector<v1::Demand>& demands) {
  const ProgramGeneration& limits = engine.limits();
  switch (engine.query(demands)) {
    case v1::Fit::Yes:
      return;
    case v1::Fit::TooManySequences:
      refuse("a step takes at most ", limits.maxSequences, " sequences, not ", demands.size());
    case v1::Fit::TooManyTokens:
      refuse("a step takes at most ", limits.maxBatchTokens, " tokens; cut prompts across steps");
    case v1::Fit::ContextTooLong:
      refuse("a sequence would outgrow the context of ", limits.maxContext, " tokens");
    case v1::Fit::CacheFull:
      refuse("the cache has too few free pages (", engine.cache().freePages(),
             "); flush a sequence first");
  }
}

void load(Call& call) {
  auto& loaded = call.open<LoadedEngine>();
  const Ranks& ranks = loaded.ranks.emplace(call.communicator(), call.policy());
  const std::optional<std::filesystem::path> checkpoint = agreedCheckpoint(call, ranks);
  const ProgramGeneration& limits =
      loaded.engine.emplace(call.folder(), ranks.communicator(), loaded.notes(), checkpoint)
          .limits();
  for (const auto& [key, value] : {std::pair{"max_batch_tokens", limits.maxBatchTokens},
                                   {"max_sequences", limits.maxSequences},
                                   {"max_context", limits.maxContext},
                                   {"cache_tokens", limits.cachePages * kPageTokens},
                                   {"page_tokens", kPageTokens},
                                   {"vocabulary", limits.vocabulary}}) {
    call.give(key, std::to_string(value));
  }
  const std::vector<int32_t> stopIds(limits.stopIds.begin(), limits.stopIds.end());
  call.give("stop_ids", tensorOf<int32_t>("", DType::I32, {std::ssize(stopIds)}, stopIds));
  call.keep();
}

void query(Call& call) {
  auto& loaded = call.object<LoadedEngine>();
  loaded.ranks->together([&] {
    call.allowSettings({});
    const v1::Fit fit = loaded.engine->query(demandsIn(Columns(call)));
    call.give("fit", std::to_string(static_cast<int>(fit)));
  });
}

void put(Call& call) {
  auto& loaded = call.object<LoadedEngine>();
  Engine& engine = *loaded.engine;
  const Ranks& ranks = *loaded.ranks;
  const Columns columns(call);
  const uint32_t mine = columns.checksum();
  uint32_t roots = mine;
  ranks.broadcast(&roots, sizeof(roots));

  std::vector<v1::Demand> demands;
  std::vector<v1::Sampling> sampling;
  std::vector<int32_t> tokens;
  ranks.together([&] {
    call.allowSettings({"unfinished", "min_p", "repetition_penalty"});
    if (call.setting("unfinished")) refuse("the batch is not finalised; call finalize() first");
    if (mine != roots) refuse("ranks 0 and ", ranks.rank(), " put different batches");
    demands = demandsIn(columns);
    requireFit(engine, demands);
    sampling = samplingIn(columns, demands.size());
    for (const v1::Sampling& one : sampling) checkSampling(one, engine.rules());
    const auto seen = columns.get<int64_t>("seen", demands.size());
    int64_t total = 0;
    for (size_t at = 0; at < demands.size(); ++at) {
      total += demands[at].tokens;
      const int64_t held = engine.cache().tokensOf(demands[at].id);
      if (seen[at] == held) continue;
      refuse("sequence ", demands[at].id, " follows ", seen[at], " tokens, but the cache holds ",
             held, " of it; flush it to start again");
    }
    tokens = columns.get<int32_t>("token_ids", total);
    checkTokens(tokens, engine.limits());
  });

  std::span<const int32_t> rest = tokens;
  for (size_t at = 0; at < demands.size(); ++at) {
    engine.insert(demands[at].id, rest.first(demands[at].tokens), sampling[at]);
    rest = rest.subspan(demands[at].tokens);
  }
  call.give("tokens", tensorOf("", DType::I32, {std::ssize(demands)}, engine.run()));
}

void logits(Call& call) {
  auto& loaded = call.object<LoadedEngine>();
  std::vector<float> values;
  loaded.ranks->together([&] {
    call.allowSettings({});
    values = loaded.engine->logits();
  });
  // Ranks that choose tokens from these must choose alike.
  loaded.ranks->broadcast(values.data(), static_cast<int64_t>(std::span(values).size_bytes()));
  const int64_t vocabulary = loaded.engine->limits().vocabulary;
  call.give("logits", tensorOf<float>("logits", DType::F32,
                                      {std::ssize(values) / vocabulary, vocabulary}, values));
}

void flush(Call& call) {
  call.allowSettings({"id"});
  call.object<LoadedEngine>().engine->flush(std::stoll(call.setting("id").value_or("")));
}

constexpr Verb kVerbs[] = {{"engine.load", load},
                           {"engine.query", query},
                           {"engine.put", put},
                           {"engine.logits", logits},
                           {"engine.flush", flush}};

}  // namespace

std::span<const Verb> generationVerbs() { return kVerbs; }

}  // namespace partita::runtime
