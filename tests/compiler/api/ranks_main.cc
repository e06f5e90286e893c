// Five ranks, of which two pairs each load the two-device folder that the argument names.

#include "tests/compiler/api/lookup.h"

namespace api_test {
namespace {

using partita::CompiledModel;
using testing::ElementsAre;

// Returns a model that is still loaded.
CompiledModel useInPair(const std::string& folder, MPI_Comm pair, int64_t id) {
  int rank = 0;
  MPI_Comm_rank(pair, &rank);
  EXPECT_THAT(CompiledModel::load(rank == 1 ? "absent" : folder, {.communicator = pair}),
              FailsEverywhereWith("rank 1: "));
  partita::LoadOptions lopsided = {.communicator = pair};
  if (rank == 0) lopsided.checkpoint = "mine";
  EXPECT_THAT(CompiledModel::load(folder, lopsided),
              FailsEverywhereWith("only one has a checkpoint"));

  CompiledModel model = valueOf(CompiledModel::load(folder, {.communicator = pair}));
  const auto runWith = [&](const std::vector<int64_t>& shape, const std::vector<int64_t>& ids) {
    return rank == 0 ? model.run({partita::viewOf("ids", shape, ids)}) : model.run({});
  };
  EXPECT_THAT(runWith({2}, {0}), FailsEverywhereWith("takes 16 bytes"));
  EXPECT_THAT(runWith({2}, {0, 7}), FailsEverywhereWith("the index 7"));
  EXPECT_THAT(model.run({partita::viewOf("ids", {1}, std::span(&id, 1))}),
              FailsEverywhereWith("rank 1 gives inputs"));
  if (rank == 0) {
    EXPECT_THAT(lookUp(model, {id, 2, id}), ElementsAre(21 + 22 * id, 65, 21 + 22 * id));
  } else {
    EXPECT_THAT(valueOf(model.run({})), testing::IsEmpty());
  }
  return model;
}

void useInJob(const std::string& folder) {
  MPI_Init(nullptr, nullptr);
  EXPECT_THAT(CompiledModel::load(folder, {.communicator = MPI_COMM_WORLD}),
              FailsEverywhereWith("compiled for 2 devices"));
  // The job's rank 0 takes no part, and each pair is in reverse order.
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? MPI_UNDEFINED : rank % 2, -rank, &pair);
  std::optional<CompiledModel> model;
  if (rank != 0) model = useInPair(folder, pair, rank % 2);
  MPI_Finalize();
  if (model) EXPECT_THAT(model->run({}), FailsEverywhereWith("after MPI_Finalize"));
}

}  // namespace
}  // namespace api_test

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  api_test::useInJob(argv[1]);
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
