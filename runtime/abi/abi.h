#pragma once

// The boundary between a program and a compiled folder's library. The two may come from different
// releases and compilers, so only C types cross it, no memory changes hands, and these structs
// never change. It grows by new verbs and settings; a library refuses those that it does not know.

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <string_view>

extern "C" {

struct PartitaText {
  const char* data;
  int64_t size;
};

struct PartitaSetting {
  PartitaText key;
  PartitaText value;
};

struct PartitaTensor {
  PartitaText name;
  int64_t type;  // An ElementType, whose values are DType's.
  int64_t rank;
  const int64_t* shape;
  const void* data;
  int64_t bytes;
};

struct PartitaRequest {
  PartitaText verb;
  // Points to an MPI_Comm of the kind that `mpi` names, or is null.
  const void* communicator;
  PartitaText mpi;
  const PartitaSetting* settings;
  int64_t settingCount;
  const PartitaTensor* tensors;
  int64_t tensorCount;
};

// How the library answers, during a call. What it passes lasts until the function returns. A caller
// passes over keys that it does not know.
struct PartitaReply {
  void* context;
  void (*value)(void* context, PartitaText key, PartitaText value);
  void (*tensor)(void* context, PartitaText key, const PartitaTensor* tensor);
  void (*note)(void* context, PartitaText text);
  void (*failure)(void* context, int64_t kind, int64_t isShared, PartitaText message);
};

// The library's one entry point. A verb that opens something stores it in *object, later verbs get
// it from there, and "close" frees it.
using PartitaCall = void(void** object, const PartitaRequest* request, const PartitaReply* reply);
}

namespace partita::abi {

constexpr const char* kLibrary = "libpartita_model.so";
constexpr const char* kEntryPoint = "partitaCall1";

// Implementations of MPI differ in what a communicator is.
#if defined(OPEN_MPI)
constexpr const char* kMpi = "Open MPI";
#elif defined(MPICH_VERSION)
constexpr const char* kMpi = "MPICH";
#else
constexpr const char* kMpi = "another MPI";
#endif

inline PartitaText textOf(std::string_view text) {
  return {std::to_address(text.begin()), static_cast<int64_t>(text.size())};
}

}  // namespace partita::abi
