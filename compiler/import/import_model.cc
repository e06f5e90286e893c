#include "compiler/import/import_model.h"

#include <set>

#include "llvm/Support/Regex.h"
#include "mlir/Parser/Parser.h"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// The parser verifies too.
mlir::OwningOpRef<mlir::ModuleOp> parseMlir(const fs::path& file, mlir::MLIRContext& context) {
  const std::string name = printable(file.string()), text = readFile(file);
  constexpr llvm::StringLiteral kByteOrderMark = "\xef\xbb\xbf";
  llvm::StringRef source = text;
  source.consume_front(kByteOrderMark);
  // MLIR 22's parser crashes on this.
  if (llvm::Regex("=[[:space:]]*array[[:space:]]*<[[:space:]]*index").match(source)) {
    refuse(name, ": has an array of index; write array<i64: ...>");
  }
  std::string fault;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic& diagnostic) {
    if (!fault.empty() || diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error) return;
    if (auto place = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>()) {
      fault = concat(":", place.getLine(), ":", place.getColumn());
    }
    fault += ": " + printable(diagnostic.str());
  });
  auto graph = mlir::parseSourceString<mlir::ModuleOp>(source, &context, name);
  if (!graph) refuse(name, fault.empty() ? ": is not MLIR" : fault);
  return graph;
}

void checkIsModel(mlir::ModuleOp graph, const std::string& name) {
  if (!ir::isGraph(graph)) {
    refuse(name, ": expected one function, with no arguments or results, that holds partita ops");
  }
  std::set<std::pair<std::string, std::string>> labels;
  for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
    if (graph->hasAttr(ir::kMeshAttr) || op.hasAttr(ir::kStrategyAttr) ||
        op.hasAttr(ir::kHeldAttr) || llvm::any_of(op.getResults(), ir::isPartitioned)) {
      refuse(name, ": is already planned or partitioned; give the one-device graph");
    }
    if (llvm::isa<ir::TrainingOp>(op) || op.getNumResults() > 1) {
      refuse(name, ": holds the op ", ir::kindOf(&op),
             " of a training step; give the model, with --train");
    }
    if (llvm::isa<ir::PagedAttentionOp>(op) || ir::generationOf(graph)) {
      refuse(name, ": is a generation step; give the Hugging Face folder, with --generate");
    }
    if (llvm::isa<ir::DeclaredOp>(op) && !labels.emplace(ir::kindOf(&op), ir::nameOf(&op)).second) {
      refuse(name, ": has more than one ", ir::kindOf(&op), " named ", printable(ir::nameOf(&op)));
    }
  }
  if (ir::bodyOf(graph).getOps<ir::OutputOp>().empty()) refuse(name, ": has no partita.output");
}

mlir::OwningOpRef<mlir::ModuleOp> importMlir(const fs::path& file, const ImportOptions& options,
                                             mlir::MLIRContext& context) {
  const std::string name = printable(file.string());
  mlir::OwningOpRef<mlir::ModuleOp> graph = parseMlir(file, context);
  checkIsModel(*graph, name);
  if (!options.dims.empty()) {
    refuse("--dim ", printable(options.dims.begin()->first), ": ", name,
           " has no symbolic dimensions");
  }
  for (ir::ParameterOp parameter : ir::bodyOf(*graph).getOps<ir::ParameterOp>()) {
    if (const std::optional<llvm::StringRef> weights = parameter.getFile()) {
      parameter.setFile((fs::absolute(file).parent_path() / weights->str()).string());
    }
  }
  return graph;
}

ImportedModel importAsWritten(const fs::path& model, const ImportOptions& options,
                              mlir::MLIRContext& context) {
  const std::string name = printable(model.string());
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (error) {
    refuse(name, ": ", error.message(),
           model.has_extension() ? "" : "; a Hugging Face model must be downloaded to a folder");
  }
  const std::string extension = llvm::StringRef(model.extension().string()).lower();
  if (options.weightsAsStored && (is_directory(status) || extension != ".onnx")) {
    refuse("--weights-as-stored needs an ONNX file, not ", name);
  }
  ImportedModel imported = {ir::createGraph(context)};
  if (is_directory(status)) {
    if (exists(model / "program.json") && !exists(model / "config.json")) {
      refuse(name, ": is a compiled folder, not a model; `partita run` runs it");
    }
    imported.dims = importHuggingFace(model, options, *imported.graph);
    return imported;
  }
  if (extension != ".onnx" && extension != ".mlir") {
    const bool isInModelFolder = exists(model.parent_path() / "config.json");
    refuse(name, ": a model is an .onnx file, an .mlir file or a Hugging Face folder",
           isInModelFolder ? "; give the folder that this file is in" : "");
  }
  if (options.generation) {
    refuse("--generate needs a Hugging Face folder of GPT-2, Llama, Mistral or Qwen, not ", name);
  }
  if (options.numLabels) refuse("--num-labels needs a Hugging Face folder, not ", name);
  if (extension == ".mlir") return {importMlir(model, options, context)};
  imported.onnx = importOnnx(model, options, *imported.graph);
  imported.dims = imported.onnx->dims;
  return imported;
}

}  // namespace

void overrideDropout(mlir::ModuleOp graph, double rate) {
  const auto dropouts = llvm::to_vector(ir::bodyOf(graph).getOps<ir::DropoutOp>());
  if (dropouts.empty() && rate > 0) {
    refuse("--dropout ", rate, ": the model applies no dropout whose rate that could replace; ",
           "leave it out, or export the model with its Dropout nodes");
  }
  for (ir::DropoutOp op : dropouts) op.setRate(llvm::APFloat(rate));
}

ImportedModel importModel(const fs::path& model, const ImportOptions& options,
                          mlir::MLIRContext& context) {
  ImportedModel imported = importAsWritten(model, options, context);
  if (options.training && options.training->dropout) {
    overrideDropout(*imported.graph, *options.training->dropout);
  }
  return imported;
}

}  // namespace partita
