#include "compiler/driver/record_adapter.h"

#include "llvm/Support/xxhash.h"

#include "base/checkpoints/weight_checkpoint.h"
#include "compiler/driver/process.h"
#include "ir/dialect/annotations.h"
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
  for (BaseWeight& weight : base) {
    throwIfStopped();
    const std::vector<FilePlace> places = ir::filePlacesOf(parameters.at(weight.name));
    for (const auto& [file, offset] : places) {
      const int64_t bytes =
          elementCount(weight.shape) * byteWidth(weight.type) / std::ssize(places);
      // A mapping for each tensor keeps only that one resident.
      weight.hashes.push_back(file == kHeldWeightsFile
                                  ? hashOfWeight(held.at(offset))
                                  : hashOfWeight(MappedFile(file).bytes().substr(offset, bytes)));
    }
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
