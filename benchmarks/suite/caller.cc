// Times one feature through the public C++ API, for main.py. It reads a job as JSON from standard
// input, and prints its seconds and its results.

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <stdexcept>

#include "nlohmann/json.hpp"

#include "partita/generation.h"
#include "partita/partita.h"
#include "partita/training.h"

namespace {

namespace api = partita::v1;
using nlohmann::json;

template <class T>
T valueOf(api::Result<T>&& result) {
  if (!result.ok()) throw std::runtime_error(result.failure().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

void require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class Work>
double secondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string textOf(const json& job, const char* key) { return job.at(key); }

// The job's inputs, each a list of rows of integers.
api::Batch batchOf(const json& job) {
  api::Batch batch;
  for (const auto& [name, rows] : job.at("inputs").items()) {
    std::vector<int64_t> values;
    for (const json& row : rows) values.insert(values.end(), row.begin(), row.end());
    const auto bytes = std::as_bytes(std::span(values));
    batch.push_back({name,
                     api::ElementType::I64,
                     {std::ssize(rows), std::ssize(rows.at(0))},
                     {bytes.begin(), bytes.end()}});
  }
  return batch;
}

json run(const json& job) {
  auto model = valueOf(api::CompiledModel::load(textOf(job, "folder")));
  const api::Batch batch = batchOf(job);
  std::vector<api::TensorView> inputs;
  for (const api::Tensor& input : batch) inputs.push_back(input.view());
  std::vector<api::Tensor> outputs = valueOf(model.run(inputs));
  json seconds;
  for (int step = 0; step < job.at("steps"); ++step) {
    seconds.push_back(secondsOf([&] { outputs = valueOf(model.run(inputs)); }));
  }
  const std::vector<std::byte>& first = outputs.at(0).bytes;
  std::ofstream(textOf(job, "output"), std::ios::binary)
      .write(reinterpret_cast<const char*>(first.data()), std::ssize(first));
  return {{"seconds", seconds}};
}

json train(const json& job) {
  auto trainer = valueOf(api::Trainer::load(textOf(job, "folder")));
  const api::Batch batch = batchOf(job);
  api::Hyperparameters settings;
  settings.learningRate = job.at("lr");
  json seconds, losses;
  for (int step = 0; step < job.at("steps"); ++step) {
    seconds.push_back(
        secondsOf([&] { losses.push_back(valueOf(trainer.step(batch, settings)).loss); }));
  }
  return {{"seconds", seconds}, {"losses", losses}};
}

// Resumes from one checkpoint, and saves another if the job names one.
json resume(const json& job) {
  api::TrainerOptions options;
  options.load.checkpoint = textOf(job, "checkpoint");
  options.resume = true;
  std::optional<api::Trainer> trainer;
  json said;
  said["resume"] =
      secondsOf([&] { trainer = valueOf(api::Trainer::load(textOf(job, "folder"), options)); });
  said["loss"] = valueOf(trainer->evaluate(batchOf(job))).loss;
  if (job.contains("save")) {
    said["save"] = secondsOf([&] { valueOf(trainer->save(textOf(job, "save"))); });
  }
  return said;
}

// Times the steps that read the prompts, and then those that decode. The first pass warms up.
json generate(const json& job) {
  auto engine = valueOf(api::GenerationEngine::load(textOf(job, "folder")));
  const auto prompts = job.at("prompts").get<std::vector<std::vector<int32_t>>>();
  api::RaggedBatch batch(engine.info().maxBatchTokens, engine.info().maxSequences);
  std::vector<std::vector<int32_t>> outputs;
  const auto step = [&] {
    batch.clear();
    for (int64_t id = 0; id < std::ssize(prompts); ++id) {
      const bool fits = outputs[id].empty()
                            ? batch.insert(id, prompts[id])
                            : batch.insert(id, std::span(outputs[id]).last(1),
                                           prompts[id].size() + outputs[id].size() - 1);
      if (!fits) throw std::runtime_error("the prompts do not fit one step");
    }
    batch.finalize();
    const std::vector<int32_t> next = valueOf(engine.put(batch));
    for (size_t id = 0; id < next.size(); ++id) outputs[id].push_back(next[id]);
  };
  outputs.resize(prompts.size());
  step();
  for (int64_t id = 0; id < std::ssize(prompts); ++id) valueOf(engine.flush(id));
  outputs.assign(prompts.size(), {});
  const double reading = secondsOf(step);
  const double decoding = secondsOf([&] {
    for (int token = 0; token < job.at("steps"); ++token) step();
  });
  return {{"reading", reading}, {"decoding", decoding}, {"outputs", outputs}};
}

// Plans a model's files, and compiles them if the job names a folder.
json build(const json& job) {
  api::ImportOptions source;
  source.dims = job.at("dims");
  api::PlanOptions options;
  options.devices = job.at("devices");
  options.cluster = textOf(job, "cluster");
  if (job.at("trains")) {
    options.dtype = api::ElementType::BF16;
    options.training.emplace().loss = api::Loss::CausalLm;
  }
  json said;
  said["seconds"] = secondsOf([&] {
    const absl::StatusOr<api::Model> model = api::Model::import(textOf(job, "model"), source);
    require(model.status());
    const absl::StatusOr<api::Plan> plan = api::plan(*model, options);
    require(plan.status());
    said["step_seconds"] = plan->stepSeconds();
    if (job.contains("folder")) require(api::compile(*plan, textOf(job, "folder")));
  });
  return said;
}

}  // namespace

int main() try {
  const std::map<std::string, json (*)(const json&)> verbs = {
      {"run", run}, {"train", train}, {"resume", resume}, {"generate", generate}, {"build", build}};
  const json job = json::parse(std::cin);
  std::cout << verbs.at(job.at("verb"))(job) << '\n';
} catch (const std::exception& error) {
  std::cerr << "suite_caller: " << error.what() << '\n';
  return 1;
}
