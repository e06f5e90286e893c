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
#include "ir/dialect/stacked_parameters.h"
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

mlir::OwningOpRef<mlir::ModuleOp> importMlir(const fs::path& file, mlir::MLIRContext& context) {
  mlir::OwningOpRef<mlir::ModuleOp> graph = parseMlir(file, context);
  checkIsModel(*graph, printable(file.string()));
  for (ir::ParameterOp parameter : ir::bodyOf(*graph).getOps<ir::ParameterOp>()) {
    std::vector<FilePlace> places = ir::filePlacesOf(parameter);
    for (FilePlace& place : places) place.file = fs::absolute(file).parent_path() / place.file;
    ir::setFilePlaces(parameter, places);
  }
  return graph;
}

void refuseGeneration(const ImportRequest& options, const std::string& name) {
  if (!options.generation) return;
  refuse("--generate needs a Hugging Face folder of a decoder such as GPT-2 or Llama, not ", name);
}

// Gives all the graph's dropout ops the job's rate, if it has one.
void overrideDropout(mlir::ModuleOp graph, const ImportRequest& options) {
  if (!options.training || !options.training->dropout) return;
  const double rate = *options.training->dropout;
  auto dropouts = llvm::to_vector(ir::bodyOf(graph).getOps<ir::DropoutOp>());
  llvm::erase_if(dropouts, [](ir::DropoutOp op) { return op.getJitter(); });
  if (dropouts.empty() && rate > 0) {
    refuse("--dropout ", rate, ": the model applies no dropout whose rate that could replace; ",
           "leave it out, or export the model with its Dropout nodes");
  }
  for (ir::DropoutOp op : dropouts) op.setRate(llvm::APFloat(rate));
}

}  // namespace

ModelFormat formatOf(const fs::path& model) {
  if (std::error_code absent; is_directory(model, absent)) return ModelFormat::HuggingFace;
  const std::string extension = llvm::StringRef(model.extension().string()).lower();
  if (extension == ".onnx") return ModelFormat::Onnx;
  if (extension == ".pt2") return ModelFormat::Torch;
  return extension == ".mlir" ? ModelFormat::Mlir : ModelFormat::Unknown;
}

void prepareBuiltModel(mlir::ModuleOp graph, const ImportRequest& options,
                       const std::string& name) {
  refuseGeneration(options, name);
  if (!options.dims.empty()) {
    refuse("--dim ", printable(options.dims.begin()->first), ": ", name,
           " has no symbolic dimensions");
  }
  overrideDropout(graph, options);
}

ImportedModel importModel(const fs::path& model, const ImportRequest& options,
                          mlir::MLIRContext& context) {
  const std::string name = printable(model.string());
  if (std::error_code error; !exists(fs::status(model, error))) {
    refuse(name, ": ", error.message(),
           model.has_extension()
               ? ""
               : "; download a Hugging Face model to a folder, or install Partita with pip");
  }
  ImportedModel imported = {ir::createGraph(context)};
  switch (formatOf(model)) {
    case ModelFormat::Unknown:
      refuse(name,
             ": a model is an .onnx file, a .pt2 file, an .mlir file or a Hugging Face folder",
             exists(model.parent_path() / "config.json") ? "; give the folder that this file is in"
                                                         : "");
    case ModelFormat::Mlir:
      imported.graph = importMlir(model, context);
      prepareBuiltModel(*imported.graph, options, name);
      return imported;
    case ModelFormat::Onnx:
      refuseGeneration(options, name);
      imported.onnx = importOnnx(model, options, *imported.graph);
      imported.dims = imported.onnx->dims;
      break;
    case ModelFormat::Torch:
      refuseGeneration(options, name);
      imported.torch = importTorch(model, options, *imported.graph);
      imported.dims = imported.torch->dims;
      break;
    case ModelFormat::HuggingFace:
      if (exists(model / "program.json") && !exists(model / "config.json")) {
        refuse(name, ": is a compiled folder, not a model; `partita run` runs it");
      }
      HuggingFaceImport found = importHuggingFace(model, options, *imported.graph);
      imported.dims = std::move(found.dims);
      imported.usedFields = std::move(found.usedFields);
      break;
  }
  overrideDropout(*imported.graph, options);
  return imported;
}

ImportedModel importModel(const HeldProgram& program, const ImportRequest& options,
                          mlir::MLIRContext& context) {
  refuseGeneration(options, printable(program.name));
  ImportedModel imported = {ir::createGraph(context)};
  imported.torch = importTorch(program, options, *imported.graph);
  imported.dims = imported.torch->dims;
  overrideDropout(*imported.graph, options);
  return imported;
}

}  // namespace partita
