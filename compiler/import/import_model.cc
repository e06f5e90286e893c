#include "compiler/import/import_model.h"

#include <set>

#include "llvm/Support/Regex.h"
#include "mlir/Parser/Parser.h"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/import/adapters/attach_adapter.h"
#include "compiler/import/hugging_face/config.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"
#include "ir/ops/row_dropout.h"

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
    const auto resolve = [&](std::vector<FilePlace>& some) {
      for (FilePlace& place : some) place.file = fs::absolute(file).parent_path() / place.file;
    };
    resolve(places);
    ir::setFilePlaces(parameter, places);
    if (std::optional<NarrowWeight> narrow = ir::narrowOf(parameter); narrow && narrow->file) {
      resolve(narrow->file->scales);
      ir::setNarrow(parameter, *narrow);
    }
  }
  return graph;
}

void refuseGeneration(const ImportRequest& options, const std::string& name) {
  if (!options.generation) return;
  refuse("--generate needs a Hugging Face folder of a decoder such as GPT-2 or Llama, not ", name);
}

void refusePacking(const ImportRequest& options, const std::string& name) {
  if (!options.packed) return;
  refuse("--packed needs a Hugging Face folder, not ", name,
         "; another model must build its own mask from its inputs");
}

// Gives all the graph's dropout, attention's too, the job's rate if it has one.
void overrideDropout(mlir::ModuleOp graph, const ImportRequest& options) {
  if (!options.training || !options.training->dropout) return;
  const double rate = *options.training->dropout;
  const mlir::Attribute given = mlir::Builder(graph).getF64FloatAttr(rate);
  bool drops = false;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!ir::drawsRandomNumbers(&op) || op.hasAttr("jitter")) continue;
    op.setAttr(llvm::isa<ir::DropoutOp>(op) ? "rate" : "dropout", given);
    drops = true;
  }
  if (!drops && rate > 0) {
    refuse("--dropout ", rate, ": the model applies no dropout whose rate that could replace; ",
           "leave it out, or export the model with its Dropout nodes");
  }
}

// The hub's cache keeps the model ORG/NAME in models--ORG--NAME/snapshots/COMMIT.
std::string nameForPeft(const fs::path& folder) {
  const fs::path path = canonical(folder);
  const std::string repository = path.parent_path().parent_path().filename().string();
  llvm::StringRef name = repository;
  if (path.parent_path().filename() != "snapshots" || !name.consume_front("models--")) {
    return path.string();
  }
  const auto [owner, model] = name.split("--");
  return model.empty() ? owner.str() : concat(owner.str(), "/", model.str());
}

// `folder` is a Hugging Face model's, or empty.
void addAdapter(ImportedModel& imported, const ImportRequest& options, const std::string& name,
                const fs::path& folder) {
  if (!adapters::asksForAdapter(options)) return;
  adapters::ModelNames names{.model = name, .ofModule = imported.moduleNames()};
  if (!folder.empty()) {
    names.modelType = hugging_face::Config::read(folder / "config.json").text("model_type");
  }
  imported.adapter = adapters::attachAdapter(*imported.graph, options, names,
                                             folder.empty() ? "" : nameForPeft(folder));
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
  if (adapters::asksForAdapter(options)) {
    refuse("an adapter needs a Hugging Face folder, a PyTorch module or an ONNX file, not ", name);
  }
  refusePacking(options, name);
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
      refusePacking(options, name);
      imported.onnx = importOnnx(model, options, *imported.graph);
      imported.dims = imported.onnx->dims;
      break;
    case ModelFormat::Torch:
      refuseGeneration(options, name);
      refusePacking(options, name);
      imported.torch = importTorch(model, options, *imported.graph);
      imported.dims = imported.torch->dims;
      break;
    case ModelFormat::HuggingFace:
      if (exists(model / "program.json") && !exists(model / "config.json")) {
        refuse(name, ": is a compiled folder, not a model; `partita run` runs it");
      }
      if (exists(model / kAdapterConfigFile) && !exists(model / "config.json")) {
        refuse(name, ": is an adapter; give its base as the model, and this folder as --adapter");
      }
      HuggingFaceImport found = importHuggingFace(model, options, *imported.graph);
      imported.dims = std::move(found.dims);
      imported.usedFields = std::move(found.usedFields);
      break;
  }
  overrideDropout(*imported.graph, options);
  addAdapter(imported, options, name, is_directory(model) ? model : fs::path());
  return imported;
}

ImportedModel importModel(const HeldProgram& program, const ImportRequest& options,
                          mlir::MLIRContext& context) {
  refuseGeneration(options, printable(program.name));
  refusePacking(options, printable(program.name));
  ImportedModel imported = {ir::createGraph(context)};
  imported.torch = importTorch(program, options, *imported.graph);
  imported.dims = imported.torch->dims;
  overrideDropout(*imported.graph, options);
  addAdapter(imported, options, printable(program.name), {});
  return imported;
}

}  // namespace partita
