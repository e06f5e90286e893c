#include "compiler/driver/record_adapter.h"

#include "llvm/Support/xxhash.h"

#include "base/checkpoints/narrow_weight.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "compiler/driver/process.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void hashBase(const ModelSource& source, std::vector<BaseWeight>& base) {
  std::map<int64_t, std::string_view> held;  // By where each would lie in one file.
  int64_t end = 0;
  for (const HeldBytes& piece : source.heldWeights()) {
    held[std::exchange(end, end + std::ssize(piece.bytes))] = piece.bytes;
  }
  std::map<std::string, ir::ParameterOp> parameters;
  for (ir::ParameterOp op : ir::bodyOf(*source.imported().graph).getOps<ir::ParameterOp>()) {
    parameters[op.getLabel().str()] = op;
  }
  const auto hashesAt = [&](const std::vector<FilePlace>& places, int64_t bytes) {
    std::vector<uint64_t> hashes;
    hashes.reserve(places.size());
    for (const auto& [file, offset] : places) {
      // A mapping for each tensor keeps only that one resident.
      hashes.push_back(file == kHeldWeightsFile
                           ? hashOfWeight(held.at(offset))
                           : hashOfWeight(MappedFile(file).bytes().substr(offset, bytes)));
    }
    return hashes;
  };
  for (BaseWeight& weight : base) {
    throwIfStopped();
    const ir::ParameterOp op = parameters.at(weight.name);
    const std::vector<FilePlace> places = ir::filePlacesOf(op);
    if (places.empty()) continue;
    std::optional<NarrowWeight> narrow = ir::narrowOf(op);
    const PlaceBytes bytes =
        placeBytesOf(narrow, weight.type, elementCount(weight.shape), std::ssize(places));
    weight.hashes = hashesAt(places, bytes.values);
    if (!narrow || !narrow->file) continue;
    weight.scaleHashes = hashesAt(std::exchange(narrow->file->scales, {}), bytes.scales);
    weight.narrow = toJson(*narrow);
  }
}

}  // namespace

uint64_t hashOfWeight(std::string_view bytes) { return llvm::xxh3_64bits(llvm::StringRef(bytes)); }

void recordAdapter(const Job& job, const fs::path& staging, const fs::path& folder) {
  const ModelSource& source = job.source();
  std::optional<AdapterRecord> record = source.imported().adapter;
  if (!record) return;
  record->baseSeed = job.options().randomWeights;
  if (!record->baseSeed) hashBase(source, record->base);
  if (formatOf(source.path()) == ModelFormat::HuggingFace) {
    record->baseFolders.push_back(canonical(source.path()).string());
  }
  record->baseFolders.push_back(absolute(folder).string());
  create_directories(staging / kModelFolder);
  writeFileAtomically(staging / kModelFolder / kAdapterRecordFile, toJson(*record));
}

}  // namespace partita
