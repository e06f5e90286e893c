#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include "base/program/manifest.h"
#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "python/binding/errors.h"
#include "python/binding/ranks/child_ranks.h"
#include "python/binding/ranks/own_rank.h"
#include "python/binding/ranks/world.h"
#include "runtime/core/external_ranks.h"

namespace partita::python {
namespace {

namespace fs = std::filesystem;
namespace nb = nanobind;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// A name, a type, a shape, an address and a size. DLPack would cost more than a small step does.
using LentTensor = std::tuple<std::string, int, std::vector<int64_t>, uintptr_t, size_t>;

void runSignalHandlers() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// The interpreter's lock is free meanwhile.
template <class Work>
auto unlocked(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

std::string stringOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// A large result's memory is fresh, and small pages would take longer to map than to fill.
void preferHugePages(std::span<const std::byte> room) {
  constexpr size_t kHugePage = 2 << 20;
  void* start = const_cast<std::byte*>(room.data());
  size_t bytes = room.size();
  if (std::align(kHugePage, kHugePage, start, bytes)) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

nb::tuple call(Channel& channel, std::string verb,
               const std::vector<std::pair<std::string, nb::bytes>>& settings,
               const std::vector<LentTensor>& tensors, size_t resultCount) {
  VerbCall asked = {.verb = std::move(verb), .resultCount = resultCount};
  for (const auto& [key, value] : settings) asked.settings.emplace_back(key, stringOf(value));
  if (resultCount > 0) asked.settings.emplace_back("results", std::to_string(resultCount));
  for (const auto& [name, type, shape, address, bytes] : tensors) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* start = reinterpret_cast<const std::byte*>(address);
    asked.tensors.push_back({name, static_cast<v1::ElementType>(type), shape, {start, bytes}});
  }
  for (const auto& room : std::span(asked.tensors).last(resultCount)) preferHugePages(room.bytes);
  const Answer answer = unlocked([&] { return channel.call(std::move(asked), runSignalHandlers); });
  if (answer.failureKind != 0) fail(answer.failure);
  nb::dict values;
  for (const auto& [key, value] : answer.values) values[textOf(key)] = textOf(value);
  nb::list described, notes;
  for (const auto& [key, listed] : answer.tensors) {
    for (const auto& one : listed)
      described.append(nb::make_tuple(key, one.name, one.type, one.shape));
  }
  for (const std::string& note : answer.notes) notes.append(textOf(note));
  return nb::make_tuple(values, described, notes);
}

void bindWorld(nb::module_& module) {
  module.def("started_ranks", runtime::externalRankCount);
  module.def("join_world", World::joined, nb::rv_policy::reference, Unlocked());
  nb::class_<World>(module, "World")
      .def_prop_ro("rank", &World::rank)
      .def_prop_ro("size", &World::size)
      .def_prop_ro("host_count", &World::hostCount)
      .def_prop_ro("is_first_on_host", &World::isFirstOnHost)
      .def("broadcast", [](World& world, const nb::bytes& given, bool onHost) {
        std::string bytes = stringOf(given);
        bytes =
            unlocked([&] { return world.broadcast(std::move(bytes), onHost, runSignalHandlers); });
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void bindChannels(nb::module_& module) {
  nb::class_<Channel>(module, "Channel").def("call", call);
  nb::class_<OwnRank, Channel>(module, "OwnRank")
      .def(
          "__init__",
          [](OwnRank* own, const fs::path& folder, bool isInWorld, std::optional<double> timeout,
             bool sharesGpus) {
            v1::LoadOptions options = {.shareGpus = sharesGpus};
            if (isInWorld) options.communicator = World::joined().communicator();
            options.timeoutSeconds = timeout.value_or(options.timeoutSeconds);
            new (own) OwnRank(folder, std::move(options));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("close", &OwnRank::close, Unlocked());
  nb::class_<ChildRanks, Channel>(module, "ChildRanks")
      .def(nb::init<const fs::path&, int>())
      .def("await_ranks", &ChildRanks::awaitRanks, Unlocked())
      .def_prop_ro("is_busy", &ChildRanks::isBusy)
      .def("release_memory", &ChildRanks::releaseMemory, Unlocked())
      .def("hang_up", &ChildRanks::hangUp);
}

void bindFolders(nb::module_& module) {
  module.def("type_names", [] {
    std::vector<std::string> names;
    names.reserve(kValuesOf<DType>.size());
    for (const DType type : kValuesOf<DType>) names.emplace_back(factsOf(type).torchName);
    return names;
  });
  module.def("read_folder", [](const fs::path& folder) {
    const Manifest manifest = parseManifest(readFile(folder / "program.json"));
    return std::pair(manifest.rankCount(),
                     manifest.training && manifest.training->optimizer != Optimizer::None);
  });
}

}  // namespace
}  // namespace partita::python

NB_MODULE(ranks, module) {
  using namespace partita::python;
  raiseErrorsAsPartitas();
  const nanobind::exception<RanksLost> lost(module, "RanksLost");
  bindWorld(module);
  bindChannels(module);
  bindFolders(module);
}
