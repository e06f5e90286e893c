// What a caller may ask of a compiled folder. A released verb keeps its meaning for good.

#include "base/support/text.h"
#include "runtime/abi/model/call.h"
#include "runtime/abi/model/given_tensor.h"
#include "runtime/abi/model/number_settings.h"
#include "runtime/abi/model/verb.h"
#include "runtime/core/random.h"
#include "runtime/core/session.h"

namespace partita::runtime {
namespace {

struct LoadedModel : WeightsOwner {
  LoadedStep& loaded() override { return session->loaded(); }
  void readWeights(const WholeResults& results) override {
    loaded().checkpoints().readWhole(results);
  }
  void writeWeights(const std::vector<LentTensor>& tensors) override {
    loaded().checkpoints().writeWhole(tensors);
  }

  std::optional<Ranks> ranks;
  Manifest manifest;
  std::unique_ptr<Session> session;
};

void describe(Call& call) {
  call.allowSettings({});
  giveSignature(call, call.folder().readManifest());
}

void load(Call& call) {
  auto& model = call.open<LoadedModel>();
  const Ranks& ranks = model.ranks.emplace(call.communicator(), call.policy());
  const CompiledFolder folder = call.folder();
  const std::optional<std::filesystem::path> checkpoint = agreedCheckpoint(call, ranks);
  ranks.together([&] { model.manifest = folder.readManifest(); });
  model.session = valueOf(Session::load(folder, ranks.communicator(), model.notes(), checkpoint));
  giveSignature(call, model.manifest);
  call.keep();
}

void run(Call& call) {
  auto& model = call.object<LoadedModel>();
  std::vector<HostTensor> inputs;
  model.ranks->together([&] {
    call.allowSettings({});
    inputs = call.tensors();
    if (model.ranks->isRoot() || inputs.empty()) return;
    refuse("rank ", model.ranks->rank(), " gives inputs, but rank 0 alone gives them, whole");
  });
  for (const HostTensor& output : valueOf(model.session->run(std::move(inputs)))) {
    if (!isReserved(model.manifest, output.name)) call.give("output", output);
  }
}

// Every rank gives the whole inputs, and room for the outputs.
void runWhole(Call& call) {
  auto& model = call.object<LoadedModel>();
  const Manifest& manifest = model.manifest;
  MatchedInputs inputs;
  WholeResults results;
  int64_t key = 0;
  agreeOnWhole(*model.ranks, call, {"seed", "step"}, [&](std::vector<LentTensor> given) {
    // A step without an optimizer then drops out as that step of a training run would.
    if (findTensor(manifest.inputs, training::kRandomKey) != nullptr) {
      key = randomKeyOf(numberOf<uint64_t>(call, "seed").value_or(0),
                        numberOf<int64_t>(call, "step").value_or(1));
      given.emplace_back(training::kRandomKey, DType::I64, Shape{},
                         std::as_bytes(std::span(&key, 1)));
    }
    inputs = matchInputs(manifest, std::move(given));
    std::vector<LentTensor> outputs = outputsOf(manifest);
    for (LentTensor& output : outputs) {
      if (manifest.batchRows != 0) output.shape[0] = inputs.rows;
    }
    results = call.results();
    results.require(outputs);
  });
  inputs.noteExtras(manifest, model.notes());
  model.session->runWhole(inputs, results);
}

void listWeights(Call& call) {
  for (const LentTensor& tensor : modelTensorsOf(call.object<WeightsOwner>().loaded().manifest())) {
    call.give("weight", tensor);
  }
}

// Every rank gives room for all that is listed.
void readWeights(Call& call) {
  auto& owner = call.object<WeightsOwner>();
  WholeResults results;
  agreeOnWhole(owner.loaded().ranks(), call, {}, [&](const auto&) { results = call.results(); });
  owner.readWeights(results);
}

void writeWeights(Call& call) {
  auto& owner = call.object<WeightsOwner>();
  std::vector<LentTensor> tensors;
  agreeOnWhole(owner.loaded().ranks(), call, {}, [&](auto given) { tensors = std::move(given); });
  owner.writeWeights(tensors);
}

void close(Call& call) { call.close(); }

constexpr Verb kVerbs[] = {{"describe", describe},
                           {"load", load},
                           {"run", run},
                           {"run.whole", runWhole},
                           {"weights.list", listWeights},
                           {"weights.read", readWeights},
                           {"weights.write", writeWeights},
                           {"close", close}};

void dispatch(Call& call) {
  for (const auto verbs : {std::span<const Verb>(kVerbs), trainingVerbs(), generationVerbs()}) {
    for (const Verb& verb : verbs) {
      if (verb.name == call.verb()) return verb.serve(call);
    }
  }
  throw SharedError(
      Error(Error::Kind::Refused, concat("the release that compiled this folder has no call ",
                                         printable(call.verb()), "; compile the model again")));
}

}  // namespace

void serveCall(const CompiledFolder& code, void** object, const PartitaRequest& request,
               const PartitaReply& reply) noexcept {
  const auto report = [&](const Error& error, bool isShared) {
    reply.failure(reply.context, static_cast<int64_t>(error.kind()), isShared,
                  abi::textOf(error.what()));
  };
  try {
    Call call(code, object, request, reply);
    dispatch(call);
  } catch (const SharedError& error) {
    report(error, true);
  } catch (const std::exception&) {
    report(currentError(), false);
  }
}

}  // namespace partita::runtime
