// Runs a compiled folder's program, which starts its own ranks, on tensors in temporary files.

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "base/program/manifest.h"
#include "base/support/text.h"
#include "compiler/driver/compiler.h"
#include "compiler/driver/process.h"
#include "partita/partita.h"
#include "runtime/abi/model/given_tensor.h"
#include "runtime/core/external_ranks.h"
#include "strategy/plan/status.h"

namespace partita::v1 {
namespace {

namespace fs = std::filesystem;

void writeInputs(const fs::path& file, const std::vector<TensorView>& views) {
  std::vector<HostTensor> inputs;
  inputs.reserve(views.size());
  for (const TensorView& view : views) {
    inputs.push_back(runtime::copyGivenTensor(view.name, static_cast<int64_t>(view.type),
                                              view.shape, view.bytes));
  }
  runtime::checkNamesDiffer(inputs);
  writeTensors(file, inputs);
}

// Passes on the program's notes, and throws its error.
void hear(const Subprocess::Outcome& outcome, const fs::path& inputFile,
          const RunOptions& options) {
  const std::string aboutInputs = printable(inputFile.string()) + ": ";
  std::string message;
  for (absl::string_view line : absl::StrSplit(outcome.output, '\n', absl::SkipEmpty())) {
    if (absl::ConsumePrefix(&line, "note: ")) {
      if (options.note) options.note(std::string(line));
      continue;
    }
    absl::ConsumePrefix(&line, "error: ");
    absl::ConsumePrefix(&line, aboutInputs);
    message += (message.empty() ? "" : " ") + printable(std::string(line));
  }
  if (outcome.status == static_cast<int>(Error::Kind::Refused)) refuse(message);
  if (outcome.status == 0) return;
  fail(message.empty() ? concat("the program ended with status ", outcome.status) : message);
}

// A file lists tensors in its own order, and each only once.
std::vector<Tensor> inOrderOf(const Manifest& manifest, std::vector<HostTensor> found) {
  std::vector<Tensor> outputs;
  for (const ProgramOutput& output : manifest.outputs) {
    const std::string& name = output.tensor.name;
    if (runtime::isReserved(manifest, name)) continue;
    if (const auto same = std::ranges::find(outputs, name, &Tensor::name); same != outputs.end()) {
      outputs.push_back(Tensor(*same));
      continue;
    }
    const auto tensor = std::ranges::find(found, name, &HostTensor::name);
    if (tensor == found.end()) fail("the program did not return ", printable(name));
    outputs.push_back(
        {name, static_cast<ElementType>(tensor->type), tensor->shape, std::move(tensor->bytes)});
  }
  return outputs;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> run(const fs::path& folder,
                                        const std::vector<TensorView>& inputs,
                                        const RunOptions& options) {
  const absl::StatusOr<fs::path> program = programIn(folder);
  if (!program.ok()) return program.status();
  return catchErrors([&] {
    // The program would take itself for one of this job's ranks.
    if (runtime::externalRankCount().value_or(1) != 1) {
      refuse("partita::run starts ranks of its own, and this process is one of a job's; load the ",
             "folder with partita/runtime.h");
    }
    if (options.checkpoint && options.checkpoint->empty()) refuse("the checkpoint's path is empty");
    const DeferredSignals signals;
    const TemporaryFolder scratch;
    const fs::path inputFile = scratch.path() / "inputs.safetensors";
    const fs::path outputFile = scratch.path() / "outputs.safetensors";
    writeInputs(inputFile, inputs);
    std::vector<std::string> words = {*program,  "run",       "--inputs",
                                      inputFile, "--outputs", outputFile};
    if (options.checkpoint) words.insert(words.end(), {"--weights", absolute(*options.checkpoint)});
    hear(Subprocess(words).wait(), inputFile, options);
    return inOrderOf(parseManifest(readFile(folder / "program.json")), readTensors(outputFile));
  });
}

}  // namespace partita::v1
