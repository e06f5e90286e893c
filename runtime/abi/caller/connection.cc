#include "runtime/abi/caller/connection.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstring>

namespace partita::v1::detail {
namespace {

namespace fs = std::filesystem;

Failure refusal(std::string message) { return {Failure::Kind::Refused, std::move(message), true}; }

using abi::textOf;

std::string stringOf(PartitaText text) { return {text.data, text.data + text.size}; }

// A path is the caller's own text, but must not be able to steer a terminal.
std::string shown(const fs::path& path) {
  std::string text = path.string();
  for (char& letter : text) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') letter = '?';
  }
  return text;
}

bool mpiHasEnded() {
  int hasEnded = 0;
  MPI_Finalized(&hasEnded);
  return hasEnded != 0;
}

// Returns its size. MPI itself would end the process over any of these faults.
Result<int> checkCommunicator(MPI_Comm communicator) {
  if (communicator == MPI_COMM_NULL) return 1;
  int hasBegun = 0, joinsTwoGroups = 0, size = 0;
  MPI_Initialized(&hasBegun);
  if (!hasBegun || mpiHasEnded()) {
    return refusal("a communicator works only between MPI_Init and MPI_Finalize");
  }
  MPI_Comm_test_inter(communicator, &joinsTwoGroups);
  if (joinsTwoGroups) return refusal("the communicator joins two groups; give one group's");
  MPI_Comm_size(communicator, &size);
  return size;
}

// The loader knows a library by its path, and would hand back the old code for a folder that has
// been compiled again. So the path spells out the file's inode, in steps that lead nowhere.
std::string pathOfItsOwn(const fs::path& folder, ino_t inode) {
  std::string path = folder.string() + "/";
  for (; inode != 0; inode /= 2) path += inode % 2 == 1 ? "./" : "/";
  return path + abi::kLibrary;
}

Result<PartitaCall*> findEntryPoint(const fs::path& folder) {
  struct stat file = {};
  if (stat((folder / abi::kLibrary).c_str(), &file) != 0) {
    const std::string reason = std::strerror(errno);
    std::error_code ignored;
    return refusal(shown(folder) +
                   (exists(folder / "program.json", ignored)
                        ? ": is not built; build it as its CMakeLists.txt says"
                        : ": is not a compiled folder; make one with `partita compile`") +
                   " (" + abi::kLibrary + ": " + reason + ")");
  }
  // It is never unloaded, since OpenMP and CUDA leave threads that run their code.
  const std::string path = pathOfItsOwn(folder, file.st_ino);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) {
    std::string reason = dlerror();
    if (reason.starts_with(path + ": ")) reason.erase(0, path.size() + 2);
    return Failure{Failure::Kind::Failed,
                   shown(folder / abi::kLibrary) + ": cannot be loaded: " + shown(reason)};
  }
  void* entry = dlsym(library, abi::kEntryPoint);
  if (!entry) {
    return refusal(shown(folder / abi::kLibrary) + ": has no " + abi::kEntryPoint +
                   "; compile the model again");
  }
  return reinterpret_cast<PartitaCall*>(entry);
}

constexpr double kLeastTimeoutSeconds = 0.1;

// The least of the ranks' numbers. No rank knows yet whether a missing one is frozen or late.
Result<int> leastOf(int mine, MPI_Comm communicator, double timeoutSeconds) {
  using Clock = std::chrono::steady_clock;
  auto least = std::make_unique<int>(mine);
  MPI_Request request = MPI_REQUEST_NULL;
  int status =
      MPI_Iallreduce(MPI_IN_PLACE, least.get(), 1, MPI_INT, MPI_MIN, communicator, &request);
  for (const Clock::time_point start = Clock::now(); status == MPI_SUCCESS;) {
    int isOver = 0;
    status = MPI_Test(&request, &isOver, MPI_STATUS_IGNORE);
    if (isOver && status == MPI_SUCCESS) return *least;
    if (std::chrono::duration<double>(Clock::now() - start).count() > timeoutSeconds) break;
  }
  // MPI may yet write to it.
  [[maybe_unused]] const int* abandoned = least.release();
  return Failure{Failure::Kind::Failed,
                 status == MPI_SUCCESS
                     ? "not every rank has begun to load the model; if one is only late, raise "
                       "timeoutSeconds"
                     : "the ranks cannot reach each other"};
}

// Gives every rank the failure of the first that has one.
std::optional<Failure> firstFailure(std::optional<Failure> mine, MPI_Comm communicator, int size,
                                    double timeoutSeconds) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  const Result<int> least = leastOf(mine ? rank : size, communicator, timeoutSeconds);
  if (!least.ok()) return least.failure();
  const int first = *least;
  Failure broken = {Failure::Kind::Failed, "the ranks cannot reach each other"};
  if (first == size) return std::nullopt;
  Failure failure = std::move(mine).value_or(Failure());
  int header[] = {static_cast<int>(failure.kind), static_cast<int>(failure.message.size())};
  if (MPI_Bcast(header, 2, MPI_INT, first, communicator) != MPI_SUCCESS) return broken;
  failure.message.resize(header[1]);
  if (MPI_Bcast(failure.message.data(), header[1], MPI_CHAR, first, communicator) != MPI_SUCCESS) {
    return broken;
  }
  return Failure{static_cast<Failure::Kind>(header[0]),
                 "rank " + std::to_string(first) + ": " + failure.message, true};
}

// Gathers a reply. No exception may pass through the library's code.
struct Listener {
  const std::function<void(const std::string&)>& note;
  Reply reply;
  std::optional<Failure> failure;

  template <class Work>
  static void hear(void* context, const Work& work) noexcept {
    Listener& listener = *static_cast<Listener*>(context);
    const Result<void> result = guarded([&] {
      work(listener);
      return Result<void>();
    });
    if (!result.ok() && !listener.failure) listener.failure = result.failure();
  }

  static void onValue(void* context, PartitaText key, PartitaText value) {
    hear(context, [&](Listener& self) { self.reply.values[stringOf(key)] = stringOf(value); });
  }

  static void onTensor(void* context, PartitaText key, const PartitaTensor* tensor) {
    hear(context, [&](Listener& self) {
      const auto* bytes = static_cast<const std::byte*>(tensor->data);
      self.reply.tensors[stringOf(key)].push_back({stringOf(tensor->name),
                                                   static_cast<ElementType>(tensor->type),
                                                   {tensor->shape, tensor->shape + tensor->rank},
                                                   {bytes, bytes + tensor->bytes}});
    });
  }

  static void onNote(void* context, PartitaText text) {
    hear(context, [&](Listener& self) {
      if (self.note) self.note(stringOf(text));
    });
  }

  static void onFailure(void* context, int64_t kind, int64_t isShared, PartitaText message) {
    hear(context, [&](Listener& self) {
      const bool isRefusal = kind == static_cast<int64_t>(Failure::Kind::Refused);
      self.failure = {isRefusal ? Failure::Kind::Refused : Failure::Kind::Failed, stringOf(message),
                      isShared != 0};
    });
  }
};

std::vector<TensorInfo> infosIn(const Reply& reply, const std::string& key) {
  std::vector<TensorInfo> infos;
  const auto found = reply.tensors.find(key);
  if (found == reply.tensors.end()) return infos;
  for (const Tensor& tensor : found->second) {
    infos.push_back({tensor.name, tensor.type, tensor.shape,
                     reply.values.contains(key + ".optional." + tensor.name)});
  }
  return infos;
}

}  // namespace

Connection::Connection(const fs::path& folder, LoadOptions options)
    : folder_(absolute(folder.empty() ? "." : folder)), options_(std::move(options)) {}

Connection::~Connection() {
  // After MPI_Finalize this is refused, and the object is left to the end of the process.
  if (object_) static_cast<void>(guarded([&] { return call({"close"}); }));
}

Result<void> Connection::bind(MPI_Comm communicator) {
  const Result<int> size = checkCommunicator(communicator);
  if (!size.ok()) return size.failure();
  usesMpi_ = communicator != MPI_COMM_NULL;
  isAlone_ = *size == 1;

  const Result<PartitaCall*> entry = findEntryPoint(folder_);
  std::optional<Failure> failure;
  if (!entry.ok()) failure = entry.failure();
  if (!(options_.timeoutSeconds >= kLeastTimeoutSeconds)) {
    failure = refusal("timeoutSeconds is " + std::to_string(options_.timeoutSeconds) +
                      "; give 0.1 or more");
  }
  if (!isAlone_) {
    // Starting a job takes seconds even when all is well.
    failure = firstFailure(std::move(failure), communicator, *size,
                           std::max(30.0, options_.timeoutSeconds));
  }
  if (failure) return *std::move(failure);
  entry_ = *entry;
  return {};
}

Result<Reply> Connection::call(const Request& request) {
  const auto failed = [&](Failure failure) {
    failure.isShared = failure.isShared || isAlone_;
    return failure;
  };
  if (!entry_) {
    if (const Result<void> bound = bind(request.communicator); !bound.ok()) {
      return failed(bound.failure());
    }
  }
  if (usesMpi_ && mpiHasEnded()) return refusal("the model cannot be used after MPI_Finalize");

  std::vector<PartitaSetting> settings;
  settings.reserve(request.settings.size() + 3);
  std::string timeout;
  if (!object_) {
    settings.push_back({textOf("folder"), textOf(folder_.native())});
    if (options_.timeoutSeconds != LoadOptions().timeoutSeconds) {
      timeout = std::to_string(std::llround(std::min(options_.timeoutSeconds, 1e9) * 1000));
      settings.push_back({textOf("timeout_ms"), textOf(timeout)});
    }
    if (options_.shareGpus) settings.push_back({textOf("share_gpus"), textOf("")});
  }
  for (const auto& [key, value] : request.settings) {
    settings.push_back({textOf(key), textOf(value)});
  }
  std::vector<PartitaTensor> tensors;
  tensors.reserve(request.tensors.size());
  for (const TensorView& view : request.tensors) {
    tensors.push_back({textOf(view.name), static_cast<int64_t>(view.type), std::ssize(view.shape),
                       view.shape.data(), view.bytes.data(), std::ssize(view.bytes)});
  }
  const PartitaRequest asked = {
      .verb = textOf(request.verb),
      .communicator = request.communicator == MPI_COMM_NULL
                          ? nullptr
                          : static_cast<const void*>(&request.communicator),
      .mpi = textOf(abi::kMpi),
      .settings = settings.data(),
      .settingCount = std::ssize(settings),
      .tensors = tensors.data(),
      .tensorCount = std::ssize(tensors)};
  Listener listener = {options_.note};
  const PartitaReply reply = {&listener, Listener::onValue, Listener::onTensor, Listener::onNote,
                              Listener::onFailure};
  entry_(&object_, &asked, &reply);
  if (listener.failure) return failed(*std::move(listener.failure));
  return std::move(listener.reply);
}

Signature signatureIn(const Reply& reply) {
  return {.devices = std::stoll(reply.values.at("devices")),
          .inputs = infosIn(reply, "input"),
          .outputs = infosIn(reply, "output"),
          .takesAnyRows = reply.values.contains("any_rows")};
}

}  // namespace partita::v1::detail
