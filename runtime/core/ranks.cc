#include "runtime/core/ranks.h"

#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "base/support/text.h"
#include "runtime/core/watchdog/pulse_socket.h"

namespace partita::runtime {
namespace {

constexpr int kDirectTag = 0, kExchangeTag = 1;

// The attribute of a Ranks' communicator that points to its policy.
int policyKey() {
  static const int kKey = [] {
    int key = MPI_KEYVAL_INVALID;
    checkMpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, nullptr),
             "MPI_Comm_create_keyval");
    return key;
  }();
  return kKey;
}

}  // namespace

JobPolicy policyOf(MPI_Comm communicator) {
  if (communicator == MPI_COMM_NULL) return {};
  JobPolicy* policy = nullptr;
  int isFound = 0;
  MPI_Comm_get_attr(communicator, policyKey(), static_cast<void*>(&policy), &isFound);
  return isFound ? *policy : JobPolicy();
}

Error currentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Error::Kind::Failed, "out of host memory"};
  } catch (const std::exception& error) {
    return {Error::Kind::Failed, printable(error.what())};
  }
}

Ranks::Ranks(MPI_Comm communicator) : Ranks(communicator, policyOf(communicator)) {}

Ranks::Ranks(MPI_Comm communicator, JobPolicy policy) : policy_(std::move(policy)) {
  if (communicator != MPI_COMM_NULL) MPI_Comm_size(communicator, &count_);
  if (count_ == 1) policy_.watchdog.reset();
  if (communicator == MPI_COMM_NULL) return;
  const Waiting waiting = waiter().waiting();
  // Making communicators cannot be interrupted, so it starts only when all are here.
  if (waiter().polls()) waiter().call("MPI_Barrier", MPI_Barrier, MPI_Ibarrier, communicator);
  checkMpi(MPI_Comm_dup(communicator, &communicator_), "MPI_Comm_dup");
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  checkMpi(MPI_Comm_set_attr(communicator_, policyKey(), &policy_), "MPI_Comm_set_attr");
  MPI_Comm_rank(communicator_, &rank_);
  checkMpi(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host_),
           "MPI_Comm_split_type");
  MPI_Comm_rank(host_, &rankOnHost_);
  MPI_Comm_size(host_, &countOnHost_);

  if (!policy_.watchdog || policy_.watchdog->hasJoined()) return;
  PulseContact contact;
  together([&] { contact = policy_.watchdog->open(countOnHost_ == count_); });
  // Rank 0 must be listening for the first pulses: a rank may freeze before its second.
  if (isRoot()) policy_.watchdog->join(contact, rank_, count_);
  broadcast(&contact, sizeof(contact));
  if (!isRoot()) policy_.watchdog->join(contact, rank_, count_);
}

Ranks::~Ranks() {
  if (communicator_ == MPI_COMM_NULL) return;
  MPI_Comm_free(&host_);
  MPI_Comm_free(&communicator_);
}

void Ranks::together(const std::function<void()>& work) const {
  std::optional<Error> error;
  try {
    work();
  } catch (const std::exception&) {
    error = currentError();
  }
  const int first = count_ - static_cast<int>(largest(error ? count_ - rank_ : 0));
  if (first == count_) return;

  Error::Kind kind = error ? error->kind() : Error::Kind::Failed;
  std::string message = error ? error->what() : "";
  int64_t length = std::ssize(message);
  broadcast(&kind, sizeof(kind), first);
  broadcast(&length, sizeof(length), first);
  message.resize(length);
  broadcast(message.data(), length, first);
  throw SharedError(Error(kind, message));
}

void Ranks::barrier() const {
  if (count_ > 1) waiter().call("MPI_Barrier", MPI_Barrier, MPI_Ibarrier, communicator_);
}

void Ranks::broadcast(void* data, int64_t bytes, int from) const {
  if (count_ == 1) return;
  forEachPart(bytes, kLargestMessageBytes, [&](int64_t first, int size) {
    waiter().call("MPI_Bcast", MPI_Bcast, MPI_Ibcast, static_cast<char*>(data) + first, size,
                  MPI_BYTE, from, communicator_);
  });
}

double Ranks::largest(double value) const {
  if (count_ == 1) return value;
  waiter().call("MPI_Allreduce", MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, &value, 1, MPI_DOUBLE,
                MPI_MAX, communicator_);
  return value;
}

std::vector<std::byte> Ranks::gatherOnHost(const void* data, int bytes) const {
  std::vector<std::byte> all(static_cast<size_t>(bytes) * countOnHost_);
  if (countOnHost_ == 1) {
    std::memcpy(all.data(), data, bytes);
  } else {
    waiter().call("MPI_Allgather", MPI_Allgather, MPI_Iallgather, data, bytes, MPI_BYTE, all.data(),
                  bytes, MPI_BYTE, host_);
  }
  return all;
}

std::vector<int64_t> Ranks::gatherAll(const std::vector<int64_t>& values) const {
  if (count_ == 1) return values;
  std::vector<int64_t> all(values.size() * count_);
  const auto count = static_cast<int>(values.size());
  waiter().call("MPI_Allgather", MPI_Allgather, MPI_Iallgather, values.data(), count, MPI_INT64_T,
                all.data(), count, MPI_INT64_T, communicator_);
  return all;
}

void Ranks::send(const void* data, int64_t bytes, int to) const {
  finishExchange(post({{to, static_cast<const std::byte*>(data), bytes}}, {}, kDirectTag));
}

void Ranks::receive(void* data, int64_t bytes, int from) const {
  finishExchange(post({}, {{from, static_cast<std::byte*>(data), bytes}}, kDirectTag));
}

void Ranks::exchange(const std::vector<Send>& sends, const std::vector<Receive>& receives,
                     int64_t largestMessageBytes) const {
  finishExchange(startExchange(sends, receives, largestMessageBytes));
}

std::vector<MPI_Request> Ranks::startExchange(const std::vector<Send>& sends,
                                              const std::vector<Receive>& receives,
                                              int64_t largestMessageBytes) const {
  return post(sends, receives, kExchangeTag, largestMessageBytes);
}

void Ranks::finishExchange(std::vector<MPI_Request> requests) const {
  waiter().await(requests, "a send or a receive");
}

std::vector<MPI_Request> Ranks::post(const std::vector<Send>& sends,
                                     const std::vector<Receive>& receives, int tag,
                                     int64_t largestMessageBytes) const {
  waiter().check();
  std::vector<MPI_Request> requests;
  for (const Receive& part : receives) {
    forEachPart(part.bytes, largestMessageBytes, [&](int64_t first, int size) {
      checkMpi(MPI_Irecv(part.data + first, size, MPI_BYTE, part.rank, tag, communicator_,
                         &requests.emplace_back()),
               "MPI_Irecv");
    });
  }
  for (const Send& part : sends) {
    forEachPart(part.bytes, largestMessageBytes, [&](int64_t first, int size) {
      checkMpi(MPI_Isend(part.data + first, size, MPI_BYTE, part.rank, tag, communicator_,
                         &requests.emplace_back()),
               "MPI_Isend");
    });
  }
  return requests;
}

}  // namespace partita::runtime
