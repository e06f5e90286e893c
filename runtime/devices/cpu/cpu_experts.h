#pragma once

#include "runtime/core/expert_calls.h"
#include "runtime/devices/cpu/packed_weights.h"

namespace partita::runtime {

class CpuExperts final : public ExpertCalls {
 public:
  explicit CpuExperts(PackedWeights& packed) : packed_(packed) {}

  void topK(const TopK& problem, const void* in, int64_t* out) override;
  void route(const Routing& routing, const int64_t* choices, int32_t* table) override;
  void dispatch(const RowMove& move, const int32_t* table, const void* array, void* rows) override;
  void combine(const RowMove& move, const int32_t* table, const void* rows, void* array) override;
  void matmul(const GroupedMatmul& problem, const int32_t* table, const void* a, const void* b,
              void* out) override;

 private:
  PackedWeights& packed_;
};

}  // namespace partita::runtime
