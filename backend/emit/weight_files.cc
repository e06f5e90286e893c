#include "backend/emit/weight_files.h"

#include "backend/emit/spelling.h"
#include "base/checkpoints/narrow_weight.h"
#include "base/support/error.h"
#include "base/support/file_copy.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConstantsFile = "weights/constants.bin";
constexpr const char* kHeldFile = "weights/parameters.bin";

}  // namespace

WeightFiles::WeightFiles(fs::path folder, bool drawsParameters, std::vector<std::string_view> held)
    : folder_(std::move(folder)), drawsParameters_(drawsParameters), held_(std::move(held)) {
  fs::create_directories(folder_ / "weights");
}

void WeightFiles::add(const Node& node, ProgramWeight& weight) {
  if (auto parameter = llvm::dyn_cast<ir::ParameterOp>(node.op)) {
    addParameter(parameter, weight);
    weight.heldRows = node.narrow;
  } else {
    addConstant(llvm::cast<ir::ConstantOp>(node.op), weight);
  }
}

void WeightFiles::addParameter(ir::ParameterOp op, ProgramWeight& weight) {
  weight.initializer = op.getInitializer();
  weight.deviation = op.getDeviation().convertToDouble();
  weight.role = op.getRole();
  weight.isStacked = ir::isStacked(op);
  weight.narrow = ir::narrowOf(op);
  if (drawsParameters_ || op.getFresh()) {
    // What is drawn takes the format that the model's files have.
    if (weight.narrow)
      weight.narrow = {weight.narrow->columns, weight.narrow->inner, weight.narrow->format()};
    return;
  }
  const std::string name = printable(weight.tensor.name);
  std::vector<FilePlace> places = ir::filePlacesOf(op);
  if (places.empty()) {
    refuse("the model has no values for the weight ", name,
           "; add its weights, or compile with --random-weights SEED");
  }
  const PlaceBytes bytes = placeBytesOf(weight.narrow, weight.tensor.fileType,
                                        elementCount(weight.tensor.shape), std::ssize(places));
  copyAll(places, bytes.values, name);
  if (bytes.scales > 0) copyAll(weight.narrow->file->scales, bytes.scales, name);
  weight.file = places.front().file;
  weight.fileOffset = places.front().offset;
  weight.laterMembers.assign(places.begin() + 1, places.end());
}

void WeightFiles::copyAll(std::vector<FilePlace>& places, int64_t bytes, const std::string& name) {
  for (auto& [file, offset] : places) {
    // A model in memory may have an adapter that is in a file.
    if (!held_.empty() && fs::path(file).is_relative()) {
      file = kHeldFile;
      continue;
    }
    if (const int64_t size = InputFile(file).size(); size - bytes < offset) {
      refuse(printable(file), ": is cut off: it has ", size, " bytes, and the weight ", name,
             " takes ", bytes, " from byte ", offset);
    }
    file = copy(file);
  }
}

std::string WeightFiles::copy(const fs::path& file) {
  const auto [known, isNew] = copied_.try_emplace(
      fs::canonical(file),
      concat("weights/", copied_.size(), "_", identifierText(file.filename().string())));
  if (isNew) copyFile(file, folder_ / known->second);
  return known->second;
}

void WeightFiles::addConstant(ir::ConstantOp op, ProgramWeight& weight) {
  const auto [known, isNew] = constantOffsets_.try_emplace(op.getValue(), constants_.size());
  weight.tensor.name = concat("constant at ", known->second);
  weight.role = WeightRole::Constant;
  weight.file = kConstantsFile;
  weight.fileOffset = known->second;
  if (!isNew) return;
  const auto values = llvm::cast<mlir::DenseElementsAttr>(op.getValue());
  if (weight.tensor.type == DType::Bool) {
    for (bool value : values.getValues<bool>()) constants_ += static_cast<char>(value);
  } else {
    constants_.append(values.getRawData().begin(), values.getRawData().end());
  }
}

void WeightFiles::finish() {
  if (!constants_.empty()) writeFileAtomically(folder_ / kConstantsFile, constants_);
  if (held_.empty() || drawsParameters_) return;
  AtomicFile file(folder_ / kHeldFile);
  for (const std::string_view piece : held_) file.append(piece);
  file.commit();
}

}  // namespace partita::backend
