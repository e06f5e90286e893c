// Runs a compiled folder of f32 inputs and outputs on inputs of ones:
//   mpirun -np DEVICES embed FOLDER

#include <partita/runtime.h>

#include <functional>
#include <iostream>
#include <numeric>

int report(const partita::Failure& failure, int rank) {
  if (rank == 0 || !failure.isShared) std::cerr << failure.message << '\n';
  if (!failure.isShared) MPI_Abort(MPI_COMM_WORLD, 1);
  return 1;
}

int serve(const char* folder, int rank) {
  auto model = partita::CompiledModel::load(folder, {.communicator = MPI_COMM_WORLD});
  if (!model.ok()) return report(model.failure(), rank);

  // Rank 0 gives the inputs and gets the outputs.
  std::vector<std::vector<float>> buffers;
  std::vector<partita::TensorView> inputs;
  for (const partita::TensorInfo& input : model->signature().inputs) {
    if (rank != 0) break;
    const int64_t count =
        std::reduce(input.shape.begin(), input.shape.end(), int64_t{1}, std::multiplies());
    inputs.push_back(partita::viewOf(input.name, input.shape, buffers.emplace_back(count, 1.0F)));
  }
  const auto outputs = model->run(inputs);
  if (!outputs.ok()) return report(outputs.failure(), rank);
  for (const partita::Tensor& output : *outputs) {
    const std::span<const float> values = output.values<float>();
    std::cout << output.name << " sums to " << std::reduce(values.begin(), values.end(), 0.0)
              << '\n';
  }
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: mpirun -np DEVICES embed FOLDER\n";
    return 2;
  }
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int status = serve(argv[1], rank);
  MPI_Finalize();
  return status;
}
