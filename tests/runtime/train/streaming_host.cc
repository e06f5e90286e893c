// A program that trains through the public API, with a stream of its own on each rank:
//   streaming_host FOLDER JOB...
// A job is NAME:SIZES/SIZES/..., with a digit for the rows of each batch of each rank. Row r of
// rank k holds the token 20 k + r. Each rank writes how each job ended to the file "rank K".
// The jobs save, prepare and overwrite only try the checkpoint "other".

#include <mpi.h>

#include <fstream>
#include <sstream>
#include <stdexcept>

#include "partita/training.h"

namespace {

using partita::Batch;
using partita::LastBatch;

// An `x` in place of a digit throws, and a `?` is a row with a label out of range.
partita::BatchSynchronizer::Stream streamOf(const std::string& sizes, int64_t firstToken) {
  return [sizes, token = firstToken, at = size_t{0}]() mutable -> std::optional<Batch> {
    if (at == sizes.size()) return std::nullopt;
    const char size = sizes[at++];
    if (size == 'x') throw std::runtime_error("the disk is gone");
    std::vector<int64_t> ids;
    for (int row = 0; row < (size == '?' ? 1 : size - '0'); ++row, ++token) {
      ids.insert(ids.end(), 2, size == '?' ? 100 : token);
    }
    const std::span<const std::byte> bytes = std::as_bytes(std::span(ids));
    return Batch{{"input_ids",
                  partita::ElementType::I64,
                  {std::ssize(ids) / 2, 2},
                  {bytes.begin(), bytes.end()}}};
  };
}

partita::SynchronizerOptions optionsOf(const std::string& name, int rank) {
  if (name == "drop" || (name == "differ" && rank == 1)) return {.lastBatch = LastBatch::Drop};
  if (name == "error") return {.lastBatch = LastBatch::Error};
  if (name == "values") return {.padValues = {{"attention_mask", 0}}, .padValue = 7};
  if (name == "fraction") return {.padValue = 0.5};
  if (name == "alone") return {.batchesPerAgreement = 0};
  return {};
}

std::string describe(const partita::Failure& failure) {
  return (failure.isShared ? "shared: " : "own: ") + failure.message;
}

// Returns each step's count of labels, and any failure.
std::string runJob(partita::Trainer& trainer, const std::string& job, int rank) {
  if (job == "save" || job == "prepare" || job == "overwrite") {
    const partita::Result<void> outcome =
        job == "save" ? trainer.save("other")
                      : trainer.prepareToSave("other", {.overwrite = job == "overwrite"});
    return outcome.ok() ? "done" : describe(outcome.failure());
  }
  std::istringstream words(job);
  std::string name, sizes, counts;
  std::getline(words, name, ':');
  for (int at = 0; at <= rank; ++at) {
    if (!std::getline(words, sizes, '/')) sizes.clear();
  }
  auto batches = partita::BatchSynchronizer::create(trainer, streamOf(sizes, 20L * rank),
                                                    optionsOf(name, rank));
  if (!batches.ok()) return describe(batches.failure());
  const partita::Hyperparameters values = {.learningRate = name == "rates" ? rank : 0.5};
  while (true) {
    const auto next = batches->next();
    if (!next.ok()) return counts + describe(next.failure());
    const std::optional<Batch>& batch = *next;
    if (!batch) return counts + "end";
    if (name == "halves" && !trainer.start(*batch, values).ok()) return "no start";
    if (name == "halves" && trainer.save("early").ok()) return "saved too early";
    const auto result = name == "halves"     ? trainer.finish()
                        : name == "evaluate" ? trainer.evaluate(*batch)
                                             : trainer.step(*batch, values);
    if (!result.ok()) return counts + describe(result.failure());
    counts += std::to_string(result->count) + " ";
  }
}

void runJobs(const std::vector<std::string>& arguments) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::ofstream out("rank " + std::to_string(rank));
  partita::TrainerOptions options = {.load = {MPI_COMM_WORLD}};
  if (std::filesystem::exists("ckpt")) options = {.load = {MPI_COMM_WORLD, "ckpt"}, .resume = true};
  auto trainer = partita::Trainer::load(arguments[0], options);
  if (!trainer.ok()) {
    out << describe(trainer.failure()) << "\n";
    return;
  }
  for (size_t at = 1; at < arguments.size(); ++at) {
    out << runJob(*trainer, arguments[at], rank) << "\n";
  }
  const partita::Result<void> saved = trainer->save("ckpt");
  out << (saved.ok() ? "saved step " + std::to_string(trainer->steps()) : describe(saved.failure()))
      << "\n";
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  runJobs({argv + 1, argv + argc});
  MPI_Finalize();
}
