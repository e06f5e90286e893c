// Stands in for NCCL, over MPI. Like NCCL, its Max and Min pass over NaN, a send waits for its
// receive, and it refuses ranks that share a GPU unless each names a host.

#include <mpi.h>
#include <nccl.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <set>
#include <vector>

#include "base/tensors/convert.h"
#include "tests/runtime/devices/mocks/machine.h"

struct ncclComm {
  MPI_Comm members = MPI_COMM_NULL;
};

namespace {

using partita::DType;
using partita::mock::hangIf;
using partita::mock::machine;

std::vector<MPI_Request> pending;

DType typeOf(ncclDataType_t type) {
  const std::map<ncclDataType_t, DType> types = {
      {ncclUint8, DType::U8},    {ncclInt32, DType::I32},     {ncclInt64, DType::I64},
      {ncclFloat16, DType::F16}, {ncclBfloat16, DType::BF16}, {ncclFloat32, DType::F32}};
  return types.at(type);
}

int bytesIn(size_t count, ncclDataType_t type) {
  return static_cast<int>(count * byteWidth(typeOf(type)));
}

ncclResult_t reduce(const void* in, void* out, size_t count, ncclDataType_t type,
                    ncclRedOp_t operation, ncclComm_t communicator, bool scatters) {
  int member = 0, members = 0;
  MPI_Comm_rank(communicator->members, &member);
  MPI_Comm_size(communicator->members, &members);
  const int each = static_cast<int>(scatters ? count * members : count);
  std::vector<double> mine(each), all(mine.size() * members);
  if (convertElements(typeOf(type), in, DType::F64, mine.data(), each)) return ncclInternalError;
  MPI_Allgather(mine.data(), each, MPI_DOUBLE, all.data(), each, MPI_DOUBLE, communicator->members);
  for (size_t at = each; at < all.size(); ++at) {
    double& into = all[at % each];
    into = operation == ncclSum    ? into + all[at]
           : operation == ncclProd ? into * all[at]
           : operation == ncclMax  ? std::fmax(into, all[at])
                                   : std::fmin(into, all[at]);
  }
  const double* result = &all[scatters ? member * count : 0];
  return convertElements(DType::F64, result, typeOf(type), out, static_cast<int64_t>(count))
             ? ncclInternalError
             : ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = machine.ncclVersion;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) {
  *state = machine.reportsBrokenLink ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->internal[0] = 1;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int ranks, ncclUniqueId id, int rank) {
  std::vector<char> gpus(ranks);
  MPI_Allgather(&machine.visibleGpus[machine.currentGpu], 1, MPI_CHAR, gpus.data(), 1, MPI_CHAR,
                MPI_COMM_WORLD);
  const bool shares = std::set<char>(gpus.begin(), gpus.end()).size() < gpus.size();
  if (id.internal[0] != 1 || (shares && !std::getenv("NCCL_HOSTID"))) return ncclInvalidUsage;
  ncclComm world{MPI_COMM_WORLD};
  return ncclCommSplit(&world, 0, rank, made, nullptr);
}

ncclResult_t ncclCommSplit(ncclComm_t whole, int color, int key, ncclComm_t* made, ncclConfig_t*) {
  ncclComm part;
  MPI_Comm_split(whole->members, color == NCCL_SPLIT_NOCOLOR ? MPI_UNDEFINED : color, key,
                 &part.members);
  *made = color == NCCL_SPLIT_NOCOLOR ? nullptr : new ncclComm(part);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  hangIf(machine.gpuIsStuck || machine.graphs > 0, "ending a communicator");
  MPI_Comm_free(&communicator->members);
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  machine.gpuIsStuck = false;
  ++machine.abortedCommunicators;
  return ncclCommDestroy(communicator);
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t) {
  machine.gpuIsStuck = machine.losesPeer;
  return reduce(in, out, count, type, operation, communicator, false);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t) {
  return reduce(in, out, count, type, operation, communicator, true);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t) {
  const int bytes = bytesIn(count, type);
  const std::vector<char> mine(static_cast<const char*>(in), static_cast<const char*>(in) + bytes);
  MPI_Allgather(mine.data(), bytes, MPI_BYTE, out, bytes, MPI_BYTE, communicator->members);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t) {
  MPI_Issend(data, bytesIn(count, type), MPI_BYTE, peer, 0, communicator->members,
             &pending.emplace_back());
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t) {
  MPI_Irecv(data, bytesIn(count, type), MPI_BYTE, peer, 0, communicator->members,
            &pending.emplace_back());
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  MPI_Waitall(static_cast<int>(pending.size()), pending.data(), MPI_STATUSES_IGNORE);
  pending.clear();
  return ncclSuccess;
}
