// Saves the strategies of six MatMuls, loads them into an edited network, and compiles that.

#include <partita/partita.h>

#include <iostream>

// The edited network has lost matmul2 and gained matmul7, and all its ops ask for split rows.
partita::Model network(bool isEdited) {
  partita::Model model;
  partita::Value h = model.input("x1", {32, 32});
  const auto matmul = [&](const char* name, const partita::Value& rhs,
                          const partita::Strategy& strategy) {
    h = model.matmul(name, h, rhs).shard(isEdited ? partita::Strategy{{8, 1}, {1, 1}} : strategy);
  };
  matmul("matmul1", model.parameter("weight1", {32, 64}), {{8, 1}, {1, 1}});
  if (!isEdited) matmul("matmul2", model.parameter("weight2", {64, 64}), {{1, 8}, {8, 1}});
  matmul("matmul3", model.parameter("weight3", {64, 128}), {{2, 2}, {2, 2}});
  matmul("matmul4", model.parameter("weight4", {128, 64}), {{1, 1}, {1, 8}});
  matmul("matmul5", model.parameter("weight5", {64, 128}), {{4, 2}, {2, 1}});
  h = model.add("add", h, model.parameter("weight6", {32, 128}));
  matmul("matmul6", model.input("x6", {128, 32}), {{4, 1}, {1, 2}});
  if (isEdited) matmul("matmul7", model.input("x7", {32, 32}), {});
  model.output("out", h);
  return model;
}

absl::Status saveAndLoad() {
  const auto first = partita::plan(network(false), {.devices = 8, .cluster = "cpu"});
  if (!first.ok()) return first.status();
  if (absl::Status saved = first->save("six.strategy"); !saved.ok()) return saved;

  const auto second = partita::plan(network(true), {.loadStrategy = "six.strategy"});
  if (!second.ok()) return second.status();
  for (const std::string& note : second->notes()) std::cout << note << '\n';
  return partita::compile(*second, "edited");
}

int main() {
  const absl::Status status = saveAndLoad();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
