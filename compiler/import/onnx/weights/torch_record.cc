#include "compiler/import/onnx/weights/torch_record.h"

#include "llvm/ADT/StringExtras.h"

namespace partita::onnx_import {
namespace {

using llvm::StringRef;

StringRef entryOf(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? StringRef() : found->second;
}

// The texts in single quotes, as Python prints a list of names.
std::vector<std::string> quotedIn(StringRef text) {
  std::vector<std::string> found;
  for (text = text.split('\'').second; !text.empty(); text = text.split('\'').second) {
    const auto [inside, rest] = text.split('\'');
    found.push_back(inside.str());
    text = rest;
  }
  return found;
}

StringRef between(StringRef text, StringRef start, char end) {
  return text.split(start).second.split(end).first;
}

StringRef leadingName(StringRef text) {
  return text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
}

// `text` starts just within the tuple's bracket.
std::vector<std::string> itemsOf(StringRef text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char c : text) {
    depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
    if (depth < 0) break;
    if (c == ',' && depth == 0) {
      items.emplace_back();
    } else if (c != ' ') {
      items.back() += c;
    }
  }
  return items;
}

void addEntry(Signature& signature, StringRef placeholder, StringRef kind, StringRef entry) {
  using Kind = Signature::Kind;
  const std::string tensor = between(entry, "target='", '\'').str();
  if (tensor.empty()) return;
  if (kind == "BUFFER_MUTATION") signature.updated.insert(tensor);
  if (kind != "PARAMETER" && kind != "BUFFER" && kind != "CONSTANT_TENSOR") return;
  const bool isSaved = kind == "BUFFER" && entry.contains("persistent=True");
  signature.tensors[tensor] = kind == "PARAMETER" ? Kind::Parameter
                              : isSaved           ? Kind::SavedBuffer
                                                  : Kind::Constant;
  signature.placeholders["%" + placeholder.str()] = tensor;
}

}  // namespace

bool Signature::isParameter(const std::string& name) const {
  return tensors.contains(name) && tensors.at(name) == Kind::Parameter;
}

const std::string* Signature::tensorOf(const std::string& argument) const {
  return placeholders.contains(argument) ? &placeholders.at(argument) : nullptr;
}

Signature signatureOf(const Graph& graph) {
  const StringRef text =
      entryOf(graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature");
  Signature signature;
  // Older releases print the Python objects, and newer ones a line for each.
  if (text.contains("Spec(kind=")) {
    for (const StringRef entry : llvm::split(text, "Spec(kind=")) {
      addEntry(signature, between(entry, "name='", '\''), between(entry, "Kind.", ':'), entry);
    }
    return signature;
  }
  for (const StringRef line : llvm::split(text, '\n')) {
    const auto [placeholder, entry] = line.split(": ");
    addEntry(signature, placeholder.trim(), leadingName(entry), entry);
  }
  return signature;
}

std::string TorchCall::argument(size_t index) const {
  return index < arguments.size() ? arguments[index] : "";
}

TorchCall torchCallOf(const Node& node) {
  TorchCall call{.modules = quotedIn(entryOf(node.metadata, kTorchScopesKey))};
  if (!call.modules.empty()) call.modules.pop_back();  // The call's own name.
  StringRef text = entryOf(node.metadata, kTorchCallKey);
  if (!text.consume_front("%")) return call;
  call.name = leadingName(text);
  call.op = between(text, "target=torch.ops.aten.", '.');
  const StringRef arguments = text.split("(args = (").second;
  call.arguments = itemsOf(arguments);
  for (const StringRef rest : llvm::drop_begin(llvm::split(arguments, '%'))) {
    call.reads.push_back(leadingName(rest).str());
  }
  return call;
}

std::vector<std::string> foldedFrom(const Graph& graph, const std::string& initializer) {
  const auto found = graph.valueMetadata.find(initializer);
  if (found == graph.valueMetadata.end()) return {};
  return quotedIn(entryOf(found->second, "pkg.onnxscript.optimizer.folded_from"));
}

}  // namespace partita::onnx_import
