#include "runtime/resident/resident_rank.h"

#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runtime/abi/model/call.h"
#include "runtime/resident/messages.h"
#include "runtime/resident/shared_memory.h"

namespace partita::runtime::resident {
namespace {

using abi::textOf;

std::string stringOf(PartitaText text) { return {text.data, text.data + text.size}; }

struct Outcome {
  Answer answer;
  bool isShared = true;

  static Answer& of(void* context) { return static_cast<Outcome*>(context)->answer; }

  PartitaReply listener() {
    return {.context = this,
            .value = [](void* context, PartitaText key,
                        PartitaText value) { of(context).values[stringOf(key)] = stringOf(value); },
            .tensor =
                [](void* context, PartitaText key, const PartitaTensor* tensor) {
                  of(context).tensors[stringOf(key)].push_back(
                      {stringOf(tensor->name),
                       tensor->type,
                       {tensor->shape, tensor->shape + tensor->rank}});
                },
            .note = [](void* context,
                       PartitaText text) { of(context).notes.push_back(stringOf(text)); },
            .failure =
                [](void* context, int64_t kind, int64_t isShared, PartitaText message) {
                  of(context).failureKind = kind;
                  of(context).failure = stringOf(message);
                  static_cast<Outcome*>(context)->isShared = isShared != 0;
                }};
  }
};

Answer answer(const CompiledFolder& folder, const Ranks& ranks, void** object,
              const Question& question, const std::byte* memory) {
  std::vector<PartitaSetting> settings = {{textOf("folder"), textOf(folder.path.native())}};
  for (const auto& [key, value] : question.settings) {
    settings.push_back({textOf(key), textOf(value)});
  }
  std::vector<PartitaTensor> tensors;
  tensors.reserve(question.tensors.size());
  for (const auto& [name, type, shape, offset, bytes] : question.tensors) {
    tensors.push_back(
        {textOf(name), type, std::ssize(shape), shape.data(), memory + offset, bytes});
  }
  MPI_Comm communicator = ranks.communicator();
  const PartitaRequest request = {.verb = textOf(question.verb),
                                  .communicator = communicator == MPI_COMM_NULL
                                                      ? nullptr
                                                      : static_cast<const void*>(&communicator),
                                  .mpi = textOf(abi::kMpi),
                                  .settings = settings.data(),
                                  .settingCount = std::ssize(settings),
                                  .tensors = tensors.data(),
                                  .tensorCount = std::ssize(tensors)};
  Outcome outcome;
  serveCall(folder, object, request, outcome.listener());
  if (!outcome.isShared && ranks.count() > 1) {
    throw Error(static_cast<Error::Kind>(outcome.answer.failureKind), outcome.answer.failure);
  }
  return std::move(outcome.answer);
}

// In a loop of calls the next one comes sooner than a sleeping core wakes.
void linger(const Socket& caller) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::microseconds(500);
  while (!caller.awaitInput({}) && Clock::now() < end) sched_yield();
}

}  // namespace

void answerCalls(const CompiledFolder& folder, const Ranks& ranks, const std::string& socket) {
  ranks.together([&] {
    if (ranks.countOnHost() == ranks.count()) return;
    refuse("ranks on other hosts cannot share this process's memory; start the script itself ",
           "with mpirun or srun, once for each device");
  });
  const Socket caller = Socket::connectTo(socket);
  if (!caller.send(std::to_string(ranks.rank()))) return;
  std::optional<Descriptor> file = caller.receiveDescriptor();
  if (!file) return;
  SharedMemory memory(std::move(*file));
  void* object = nullptr;
  while (const std::optional<std::string> message = caller.receive()) {
    const Question question = decodeQuestion(*message);
    const Answer own =
        answer(folder, ranks, &object, question, memory.mapped(question.memoryBytes));
    ranks.barrier();
    if (ranks.isRoot()) caller.send(encode(own));
    linger(caller);
  }
  answer(folder, ranks, &object, {"close"}, nullptr);
}

// PR_SET_PDEATHSIG would fire when only the thread ends that started this process, and a pipe from
// the caller would stay open in its forked children.
void endWithCaller() {
  std::thread([caller = getppid()] {
    while (getppid() == caller) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    kill(getpid(), SIGTERM);
  }).detach();
}

}  // namespace partita::runtime::resident
