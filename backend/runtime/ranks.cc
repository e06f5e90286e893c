#include "backend/runtime/ranks.h"

#include <cstring>
#include <new>
#include <optional>

#include "base/text.h"

namespace partita::runtime {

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

void checkMpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail(call, " failed: ", printable(text));
}

Ranks::Ranks(MPI_Comm communicator) {
  if (communicator == MPI_COMM_NULL) return;
  checkMpi(MPI_Comm_dup(communicator, &communicator_), "MPI_Comm_dup");
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  MPI_Comm_rank(communicator_, &rank_);
  MPI_Comm_size(communicator_, &count_);
  checkMpi(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host_),
           "MPI_Comm_split_type");
  MPI_Comm_rank(host_, &rankOnHost_);
  MPI_Comm_size(host_, &countOnHost_);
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
  if (count_ > 1) checkMpi(MPI_Barrier(communicator_), "MPI_Barrier");
}

void Ranks::broadcast(void* data, int64_t bytes, int from) const {
  if (count_ == 1) return;
  forEachPart(bytes, kLargestMessageBytes, [&](int64_t first, int size) {
    checkMpi(MPI_Bcast(static_cast<char*>(data) + first, size, MPI_BYTE, from, communicator_),
             "MPI_Bcast");
  });
}

double Ranks::largest(double value) const {
  if (count_ == 1) return value;
  checkMpi(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, communicator_),
           "MPI_Allreduce");
  return value;
}

std::vector<std::byte> Ranks::gatherOnHost(const void* data, int bytes) const {
  std::vector<std::byte> all(static_cast<size_t>(bytes) * countOnHost_);
  if (countOnHost_ == 1) {
    std::memcpy(all.data(), data, bytes);
  } else {
    checkMpi(MPI_Allgather(data, bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, host_),
             "MPI_Allgather");
  }
  return all;
}

std::vector<int64_t> Ranks::gatherAll(const std::vector<int64_t>& values) const {
  if (count_ == 1) return values;
  std::vector<int64_t> all(values.size() * count_);
  const auto count = static_cast<int>(values.size());
  checkMpi(MPI_Allgather(values.data(), count, MPI_INT64_T, all.data(), count, MPI_INT64_T,
                         communicator_),
           "MPI_Allgather");
  return all;
}

void Ranks::send(const void* data, int64_t bytes, int to) const {
  forEachPart(bytes, kLargestMessageBytes, [&](int64_t first, int size) {
    checkMpi(MPI_Send(static_cast<const char*>(data) + first, size, MPI_BYTE, to, 0, communicator_),
             "MPI_Send");
  });
}

void Ranks::receive(void* data, int64_t bytes, int from) const {
  forEachPart(bytes, kLargestMessageBytes, [&](int64_t first, int size) {
    checkMpi(MPI_Recv(static_cast<char*>(data) + first, size, MPI_BYTE, from, 0, communicator_,
                      MPI_STATUS_IGNORE),
             "MPI_Recv");
  });
}

void Ranks::exchange(const std::vector<Send>& sends, const std::vector<Receive>& receives) const {
  constexpr int kTag = 1;
  std::vector<MPI_Request> requests;
  for (const Receive& part : receives) {
    forEachPart(part.bytes, kLargestMessageBytes, [&](int64_t first, int size) {
      checkMpi(MPI_Irecv(part.data + first, size, MPI_BYTE, part.rank, kTag, communicator_,
                         &requests.emplace_back()),
               "MPI_Irecv");
    });
  }
  for (const Send& part : sends) {
    forEachPart(part.bytes, kLargestMessageBytes, [&](int64_t first, int size) {
      checkMpi(MPI_Isend(part.data + first, size, MPI_BYTE, part.rank, kTag, communicator_,
                         &requests.emplace_back()),
               "MPI_Isend");
    });
  }
  if (requests.empty()) return;
  checkMpi(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE),
           "MPI_Waitall");
}

}  // namespace partita::runtime
