// What a caller may ask of a compiled folder. A released verb keeps its meaning for good.

#include "base/support/text.h"
#include "runtime/abi/model/call.h"
#include "runtime/abi/model/given_tensor.h"
#include "runtime/abi/model/verb.h"
#include "runtime/core/session.h"

namespace partita::runtime {
namespace {

struct LoadedModel : ApiObject {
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

void close(Call& call) { call.close(); }

constexpr Verb kVerbs[] = {{"describe", describe}, {"load", load}, {"run", run}, {"close", close}};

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
