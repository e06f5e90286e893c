#include "runtime/abi/model/call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/support/checksum.h"
#include "base/support/numbers.h"
#include "base/support/text.h"
#include "runtime/abi/model/given_tensor.h"

namespace partita::runtime {
namespace {

using abi::textOf;

std::string_view viewOf(PartitaText text) { return {text.data, text.data + text.size}; }

LentTensor lendGivenTensor(const PartitaTensor& given) {
  std::string name(viewOf(given.name));
  Shape shape(given.shape, given.shape + given.rank);
  const std::span bytes(static_cast<const std::byte*>(given.data), given.bytes);
  const DType type = checkGivenTensor(name, given.type, shape, bytes);
  return {std::move(name), type, std::move(shape), bytes};
}

}  // namespace

NoteSink ApiObject::notes() {
  return [this](const std::string& note) {
    if (reply_) reply_->note(reply_->context, textOf(note));
  };
}

Call::Call(CompiledFolder code, void** object, const PartitaRequest& request,
           const PartitaReply& reply)
    : code_(std::move(code)), object_(object), request_(request), reply_(reply) {
  if (*object_) static_cast<ApiObject*>(*object_)->reply_ = &reply_;
}

Call::~Call() {
  if (*object_) static_cast<ApiObject*>(*object_)->reply_ = nullptr;
}

std::string_view Call::verb() const { return viewOf(request_.verb); }

void Call::allowSettings(const std::vector<std::string_view>& known) const {
  for (const PartitaSetting& setting : std::span(request_.settings, request_.settingCount)) {
    const std::string_view key = viewOf(setting.key);
    if (key == "folder" || key == "timeout_ms" || key == "share_gpus") continue;
    if (std::ranges::count(known, key) > 0) continue;
    refuse("the release that compiled this folder has no option ", printable(key),
           "; compile the model again");
  }
}

std::optional<std::string> Call::setting(std::string_view key) const {
  std::vector<std::string> values = settings(key);
  if (values.empty()) return std::nullopt;
  return std::move(values.back());
}

std::vector<std::string> Call::settings(std::string_view key) const {
  std::vector<std::string> values;
  for (const PartitaSetting& setting : std::span(request_.settings, request_.settingCount)) {
    if (viewOf(setting.key) == key) values.emplace_back(viewOf(setting.value));
  }
  return values;
}

CompiledFolder Call::folder() const {
  CompiledFolder folder = code_;
  folder.path = setting("folder").value_or("");
  return folder;
}

MPI_Comm Call::communicator() const {
  if (!request_.communicator) return MPI_COMM_NULL;
  if (viewOf(request_.mpi) != abi::kMpi) {
    refuse(printable(folder().path.string()), ": was built for ", abi::kMpi,
           ", and the caller for ", printable(viewOf(request_.mpi)),
           "; build the folder again with the caller's MPI");
  }
  return *static_cast<const MPI_Comm*>(request_.communicator);
}

JobPolicy Call::policy() const {
  if (!request_.communicator) return {};
  // A resident rank's process is the job's own, and is watched already.
  if (JobPolicy own = policyOf(communicator()); own.watchdog) return own;
  Watchdog::Options options;
  if (const auto text = setting("timeout_ms")) options.timeoutSeconds = std::stod(*text) / 1000;
  return {std::make_shared<Watchdog>(options), setting("share_gpus").has_value()};
}

int64_t Call::resultCount() const {
  const std::optional<std::string> count = setting("results");
  return count ? parseCount(*count, 0, request_.tensorCount) : 0;
}

std::vector<LentTensor> Call::lentTensors() const {
  std::vector<LentTensor> tensors;
  for (const auto& given : std::span(request_.tensors, request_.tensorCount - resultCount())) {
    tensors.push_back(lendGivenTensor(given));
  }
  checkNamesDiffer(tensors);
  return tensors;
}

std::vector<HostTensor> Call::tensors() const {
  std::vector<HostTensor> copies;
  for (const LentTensor& tensor : lentTensors()) copies.push_back(tensor.copy());
  return copies;
}

WholeResults Call::results() const {
  WholeResults results = {.isShared = setting("shared_memory").has_value()};
  for (const auto& given : std::span(request_.tensors, request_.tensorCount).last(resultCount())) {
    results.tensors.push_back(lendGivenTensor(given));
  }
  return results;
}

ApiObject& Call::adopt(std::unique_ptr<ApiObject> object) {
  if (*object_) refuse("the model is already open");
  opened_ = std::move(object);
  opened_->reply_ = &reply_;
  return *opened_;
}

void Call::keep() { *object_ = opened_.release(); }

void Call::close() { opened_.reset(static_cast<ApiObject*>(std::exchange(*object_, nullptr))); }

void Call::give(std::string_view key, std::string_view value) const {
  reply_.value(reply_.context, textOf(key), textOf(value));
}

void Call::give(std::string_view key, const LentTensor& tensor) const {
  const PartitaTensor given = {textOf(tensor.name),      static_cast<int64_t>(tensor.type),
                               std::ssize(tensor.shape), tensor.shape.data(),
                               tensor.bytes.data(),      std::ssize(tensor.bytes)};
  reply_.tensor(reply_.context, textOf(key), &given);
}

void agreeOn(const Ranks& ranks, const Call& call, const std::vector<std::string_view>& keys,
             const std::function<void()>& work) {
  std::vector<uint32_t> mine = {checksumOf(call.verb())};
  for (const std::string_view key : keys) {
    std::string values;
    for (const std::string& value : call.settings(key)) values += value + '\0';
    // Hosts may mount a folder in different places.
    mine.push_back(key == "checkpoint" ? values.empty() : checksumOf(values));
  }
  constexpr size_t kMostKeys = 16;
  mine.resize(kMostKeys);
  std::vector<uint32_t> roots = mine;
  ranks.broadcast(roots.data(), kMostKeys * sizeof(uint32_t));
  ranks.together([&] {
    call.allowSettings(keys);
    if (const size_t at = std::ranges::mismatch(mine, roots).in1 - mine.begin(); at < kMostKeys) {
      refuse("ranks 0 and ", ranks.rank(), " differ in ", at == 0 ? "their call" : keys[at - 1]);
    }
    work();
  });
}

void agreeOnWhole(const Ranks& ranks, const Call& call, std::vector<std::string_view> keys,
                  const std::function<void(std::vector<LentTensor>)>& work) {
  keys.insert(keys.end(), {"results", "shared_memory"});
  // Ranks that share their tensors have one caller, who tells all the same.
  if (ranks.count() == 1 || call.setting("shared_memory")) {
    return ranks.together([&] {
      call.allowSettings(keys);
      work(call.lentTensors());
    });
  }
  std::vector<LentTensor> tensors;
  agreeOn(ranks, call, keys, [&] { tensors = call.lentTensors(); });
  uint64_t mine = 0;  // A sum, since the order does not matter.
  for (const auto& [name, type, shape, bytes] : tensors) {
    mine += checksumOf({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                       checksumOf(name + nameOf(type) + toString(shape)));
  }
  uint64_t roots = mine;
  ranks.broadcast(&roots, sizeof(roots));
  ranks.together([&] {
    if (mine != roots) {
      refuse("ranks 0 and ", ranks.rank(), " were given different tensors; give every rank the ",
             "same whole tensors, not a part of its own");
    }
    work(std::move(tensors));
  });
}

std::optional<std::filesystem::path> agreedCheckpoint(const Call& call, const Ranks& ranks) {
  std::optional<std::filesystem::path> checkpoint = call.setting("checkpoint");
  const std::array<int64_t, 2> mine = {call.folder().manifestChecksum, checkpoint.has_value()};
  std::array<int64_t, 2> roots = mine;
  ranks.broadcast(roots.data(), sizeof(roots));
  ranks.together([&] {
    if (mine[0] != roots[0]) refuse("ranks 0 and ", ranks.rank(), " load different models");
    if (mine[1] != roots[1]) refuse("of ranks 0 and ", ranks.rank(), " only one has a checkpoint");
    call.allowSettings({"checkpoint"});
    if (checkpoint && checkpoint->empty()) refuse("the checkpoint's path is empty");
  });
  return checkpoint;
}

std::vector<LentTensor> outputsOf(const Manifest& manifest) {
  std::vector<LentTensor> outputs;
  for (const auto& [tensor, rowPitch] : manifest.outputs) {
    if (isReserved(manifest, tensor.name)) continue;
    outputs.emplace_back(tensor.name, tensor.fileType, tensor.shape);
  }
  return outputs;
}

void giveSignature(const Call& call, const Manifest& manifest) {
  call.give("devices", std::to_string(manifest.rankCount()));
  if (manifest.batchRows != 0) call.give("any_rows", "");
  for (const auto& [tensor, fill, neutral] : manifest.inputs) {
    // A generation step's are its caches.
    if (manifest.generation || isReserved(manifest, tensor.name)) continue;
    call.give("input", LentTensor{tensor.name, tensor.fileType, tensor.shape});
    if (fill) call.give("input.optional." + tensor.name, "");
  }
  for (const LentTensor& output : outputsOf(manifest)) call.give("output", output);
}

}  // namespace partita::runtime
