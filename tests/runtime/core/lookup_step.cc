// A step as the compiler might write it, for the model of lookup_folder.h, on any two-axis mesh.
// Some mask values make the last rank misbehave.

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/support/error.h"
#include "runtime/core/step.h"
#include "runtime/kernels/cpu.h"

namespace partita::runtime {
namespace {

void misbehave(int32_t mask) {
  if (mask == 66) fail("the step broke");
  if (mask == 77) std::raise(SIGKILL);
  if (mask == 99) std::raise(SIGSTOP);
  for (int nap = 0; mask == 55 && nap < 300; ++nap) usleep(10000);
  if (mask == 44) poll(nullptr, 0, 3000);  // As `generate` waits for requests.
  if (mask != 88) return;
  std::fprintf(stderr, "note: process %d waits\n", getpid());
  while (true) pause();
}

}  // namespace

void runStep(Step& step) {
  std::byte* arena = step.activations();
  const auto* table = reinterpret_cast<const kernels::bf16*>(step.weights());  // [7, columns]
  const auto* ids = reinterpret_cast<const int32_t*>(arena);                   // [rows, 3]
  const auto* mask = reinterpret_cast<const int32_t*>(arena + 256);            // [rows, 3]
  auto* embedded = reinterpret_cast<float*>(arena + 512);  // [rows, 3, columns], pitch 8
  auto* partial = reinterpret_cast<float*>(arena + 1024);  // [rows]
  auto* fault = reinterpret_cast<int64_t*>(arena + 1536);
  const int64_t rows = step.sliceSize(4, {0}), columns = step.sliceSize(5, {1});
  if (step.sliceBegin(4, {0}) + rows == 4 && step.sliceBegin(5, {1}) + columns == 5) {
    misbehave(mask[0]);
  }
  for (int64_t row = 0; row < rows; ++row) {
    partial[row] = 0;
    for (int64_t at = row * 3; at < row * 3 + 3; ++at) {
      const int64_t id = kernels::checkedIndex(ids[at], 7, false, fault);
      for (int64_t column = 0; column < columns; ++column) {
        embedded[at * 8 + column] = float(table[id * columns + column]) * float(mask[at]);
        partial[row] += embedded[at * 8 + column];
      }
    }
  }
  step.allReduce({1}, DType::F32, Reduction::Sum, rows, partial, arena + 1280);
}

}  // namespace partita::runtime
