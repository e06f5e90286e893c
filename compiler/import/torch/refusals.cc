#include "compiler/import/torch/refusals.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::torch_import {
namespace {

struct SourceLine {
  std::string place, code;
};

// The innermost frame outside PyTorch, if there is one. A frame is
//   File "model.py", line 12, in forward
//     return x.nonzero()
SourceLine sourceLineOf(const Node& node) {
  SourceLine best;
  bool isUsers = false;
  for (const llvm::StringRef frame : llvm::drop_begin(llvm::split(node.stackTrace, "File \""))) {
    const auto [heading, code] = frame.split('\n');
    const auto [file, line] = heading.split("\", line ");
    const bool isOfTorch = file.contains("-packages/torch/");
    if (isOfTorch && isUsers) continue;
    isUsers = !isOfTorch;
    best = {printable(concat(file.str(), ":", line.split(',').first.str())),
            printable(code.split('\n').first.trim().take_front(200))};
  }
  return best;
}

std::string moduleOf(const Node& node) {
  return node.module.empty() ? "the model itself" : printable(node.module);
}

}  // namespace

void Refusals::add(const Node& node, const std::string& reason) {
  const auto [place, code] = sourceLineOf(node);
  std::vector<std::string>& modules = places_[{concat(node.op.toString(), ": ", reason),
                                               code.empty() ? place : place + ": " + code}];
  if (!llvm::is_contained(modules, moduleOf(node))) modules.push_back(moduleOf(node));
}

void Refusals::raise() const {
  constexpr size_t kMostModules = 3;
  std::string text =
      concat(places_.size(), places_.size() == 1 ? " op" : " ops", " cannot be compiled:");
  for (const auto& [fault, modules] : places_) {
    text += concat("\n  ", fault.first, "\n    in ",
                   llvm::join(llvm::ArrayRef(modules).take_front(kMostModules), ", "));
    if (modules.size() > kMostModules)
      text += concat(" and ", modules.size() - kMostModules, " more");
    if (!fault.second.empty()) text += "\n    at " + fault.second;
  }
  refuse(text);
}

std::string placeOf(const Node& node) {
  const std::string place = sourceLineOf(node).place;
  return concat(node.op.toString(), " in ", moduleOf(node), place.empty() ? "" : ", at ", place);
}

}  // namespace partita::torch_import
