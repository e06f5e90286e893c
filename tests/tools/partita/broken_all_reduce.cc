// Preloaded, this makes every rank keep its own part of a sum.

#include <mpi.h>

#include <cstring>

extern "C" int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op,
                             MPI_Comm communicator) {
  // The runtime keeps its own books in doubles.
  if (type == MPI_DOUBLE) return PMPI_Allreduce(in, out, count, type, op, communicator);
  int width = 0;
  PMPI_Type_size(type, &width);
  if (in != MPI_IN_PLACE) std::memmove(out, in, static_cast<size_t>(count) * width);
  return MPI_SUCCESS;
}
