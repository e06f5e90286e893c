#include "compiler/import/torch/import_torch.h"

#include "base/support/text.h"
#include "compiler/import/torch/format/archive.h"
#include "compiler/import/torch/split_complex.h"
#include "compiler/import/torch/step_list.h"
#include "compiler/import/torch/translator/translator.h"

namespace partita {
namespace {

using namespace torch_import;

TorchImport translate(Program program, const std::vector<StoredTensor>& tensors,
                      const std::shared_ptr<TemporaryFolder>& scratch, const ImportRequest& options,
                      mlir::ModuleOp graph) {
  if (options.numLabels) refuse("--num-labels applies only to a Hugging Face folder");
  if (options.training && program.wasDecomposed) {
    refuse(
        "--train: run_decompositions has dropped this program's detach() and torch.no_grad(), so ",
        "its gradients could be wrong; save it as torch.export.export returns it");
  }
  splitComplexNumbers(program);
  // Only following its views shows which tensors a program writes.
  for (std::set<size_t> changing;;) {
    TorchImport result{.scratch = scratch, .steps = stepsOf(program.graph)};
    std::set<size_t> more = Translator(program, tensors, changing, options, graph).run(result);
    if (more.empty()) return result;
    changing.merge(more);
    mlir::Block& body = ir::bodyOf(graph);
    while (mlir::Operation* last = body.getTerminator()->getPrevNode()) last->erase();
  }
}

TorchImport about(const std::string& name, llvm::function_ref<TorchImport()> work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(name), ": ", error.what()));
  }
}

}  // namespace

TorchImport importTorch(const std::filesystem::path& file, const ImportRequest& options,
                        mlir::ModuleOp graph) {
  Archive archive(file);
  return about(file.string(), [&] {
    Program program = parseProgram(archive.readProgram());
    const std::vector<StoredTensor> tensors = archive.readTensors(program);
    return translate(std::move(program), tensors, archive.scratch(), options, graph);
  });
}

TorchImport importTorch(const HeldProgram& program, const ImportRequest& options,
                        mlir::ModuleOp graph) {
  return about(program.name, [&] {
    std::vector<StoredTensor> tensors;
    for (const HeldTensor& held : program.tensors) {
      if (held.names.empty()) refuse("a tensor has no name");
      const int64_t size = elementCount(checkedShape(held.shape)) * byteWidth(held.type);
      if (held.bytes && std::ssize(*held.bytes) != size) {
        refuse("the tensor ", printable(held.names.front()), " has ", held.bytes->size(),
               " bytes, where its shape and type need ", size);
      }
      tensors.push_back({held});
    }
    return translate(parseProgram(program.json), tensors, nullptr, options, graph);
  });
}

bool translatesTorchOp(std::string_view op) {
  return treatmentOf(OpName::parse(op)).kind != Treatment::Kind::Missing;
}

}  // namespace partita
