#include "runtime/core/compiled_folder.h"

#include "base/checkpoints/narrow_weight.h"
#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

// The checksum rules out damage, so only a fault in the compiler can fail this.
void checkPlacement(const Mesh& mesh, const PlacedTensor& tensor, int64_t rowPitch,
                    int64_t batchRows, int64_t arenaBytes) {
  const auto require = [&](bool holds, const char* fault) {
    if (!holds) fail("program.json: ", printable(tensor.name), " ", fault);
  };
  require(tensor.layout.dims.size() == tensor.factors.size() &&
              elementCount(tensor.factors) == elementCount(tensor.shape),
          "has factors that do not match its shape or layout");
  require(mesh.size(tensor.layout.partial) == 1, "is partial");
  require(batchRows == 0 || (!tensor.shape.empty() && tensor.shape[0] == batchRows),
          "does not start with the batch");
  const Shape extents = largestLocalShape(mesh, tensor.layout, tensor.factors);
  require(rowPitch == 0 || extents.empty() || rowPitch >= extents.back(), "has overlapping rows");
  const int64_t bytes = pitchedCount(extents, rowPitch) * byteWidth(tensor.type);
  require(tensor.offset >= 0 && tensor.offset + bytes <= arenaBytes, "lies outside its arena");
}

// A narrow weight is held as the bytes of its rows.
PlacedTensor asHeld(const ProgramWeight& weight) {
  PlacedTensor tensor = weight.tensor;
  if (!weight.heldRows.isNarrow()) return tensor;
  const Range columns = columnFactorsOf(weight.narrow.value(), tensor.factors).value();
  for (int64_t factor = columns.begin; factor < columns.end; ++factor) {
    tensor.factors[factor] = factor == columns.begin ? weight.heldRows.rowBytes() : 1;
    tensor.layout.dims.at(factor).clear();
  }
  tensor.shape = tensor.factors;
  tensor.type = DType::U8;
  return tensor;
}

void checkPlacements(const Manifest& manifest) {
  const int64_t rows = manifest.batchRows;
  for (const ProgramInput& input : manifest.inputs) {
    checkPlacement(manifest.mesh, input.tensor, 0, rows, manifest.activationBytes);
  }
  for (const ProgramOutput& output : manifest.outputs) {
    checkPlacement(manifest.mesh, output.tensor, output.rowPitch, rows, manifest.activationBytes);
  }
  for (const ProgramWeight& weight : manifest.weights) {
    checkPlacement(manifest.mesh, asHeld(weight), 0, 0, manifest.weightBytes);
  }
}

}  // namespace

int64_t pitchedCount(const Shape& extents, int64_t rowPitch) {
  const int64_t count = elementCount(extents);
  if (rowPitch == 0 || extents.empty() || count == 0) return count;
  return (count / extents.back() - 1) * rowPitch + extents.back();
}

Manifest CompiledFolder::readManifest() const {
  const std::filesystem::path file = path / "program.json";
  const std::string json = readFile(file);
  if (checksumOf(json) != manifestChecksum) {
    refuse(printable(file.string()),
           ": is not the file that this program was built with; compile the model again");
  }
  Manifest manifest = parseManifest(json);
  for (int64_t stage = 0; stage < manifest.stageCount(); ++stage) {
    checkPlacements(manifest.ofStage(stage));
  }
  return manifest;
}

}  // namespace partita::runtime
