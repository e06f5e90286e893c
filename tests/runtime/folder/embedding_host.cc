// Runs the model of lookup_folder.h with a timeout of 2 s: embedding_host FOLDER
// Rank 0 first keeps the other waiting for longer than that, and then has it freeze.

#include <partita/runtime.h>
#include <unistd.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  auto model =
      partita::CompiledModel::load(argv[1], {.communicator = MPI_COMM_WORLD, .timeoutSeconds = 2});
  if (!model.ok()) std::cout << model.failure().message << '\n';
  if (rank == 0) sleep(3);
  for (const int64_t first : {1, 99, 1}) {
    if (!model.ok()) break;
    const std::vector<int64_t> shape = {1, 3}, ids = {0, 1, 2}, mask = {first, 1, 1};
    std::vector<partita::TensorView> inputs;
    if (rank == 0)
      inputs = {partita::viewOf("ids", shape, ids), partita::viewOf("mask", shape, mask)};
    const auto outputs = model->run(inputs);
    if (rank == 0) std::cout << (outputs.ok() ? "ran" : outputs.failure().message) << '\n';
  }
  if (rank != 0) pause();
  std::cout.flush();
  MPI_Abort(MPI_COMM_WORLD, 7);
}
