#include "tools/partita/checkpoint/base_weights.h"

#include <map>

#include "base/checkpoints/narrow_weight.h"
#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/tensor_formats.h"
#include "compiler/driver/process.h"
#include "compiler/driver/record_adapter.h"

namespace partita::checkpoint {
namespace {

namespace fs = std::filesystem;

// Stored tensors by their hashes and sizes, since names differ from one kind of file to another.
class Contents {
 public:
  explicit Contents(const fs::path& folder) {
    if (exists(folder / "program.json")) {
      addCompiled(folder);
      return;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.path().extension() != ".safetensors") continue;
      for (const StoredTensor& tensor : listSafetensors(entry)) {
        add({entry.path().string(), tensor.offset},
            elementCount(tensor.shape) * byteWidth(tensor.type));
      }
    }
  }

  // None unless it has all.
  std::vector<FilePlace> find(const std::vector<uint64_t>& hashes, int64_t bytes) const {
    std::vector<FilePlace> all;
    for (const uint64_t hash : hashes) {
      const auto found = places_.find({hash, bytes});
      if (found == places_.end()) return {};
      all.push_back(found->second);
    }
    return all;
  }

 private:
  void addCompiled(const fs::path& folder) {
    const Manifest manifest = parseManifest(readFile(folder / "program.json"));
    for (const ProgramWeight& weight :
         manifest.training ? manifest.training->untrained : manifest.weights) {
      if (weight.file.empty()) continue;
      std::vector<FilePlace> places = weight.laterMembers;
      places.push_back({weight.file, weight.fileOffset});
      const PlaceBytes bytes = placeBytesOf(weight.narrow, weight.tensor.fileType,
                                            elementCount(weight.tensor.shape), std::ssize(places));
      for (const auto& [file, offset] : places)
        add({(folder / file).string(), offset}, bytes.values);
      if (bytes.scales == 0) continue;
      for (const auto& [file, offset] : weight.narrow->file->scales)
        add({(folder / file).string(), offset}, bytes.scales);
    }
  }

  void add(const FilePlace& place, int64_t bytes) {
    throwIfStopped();
    const MappedFile file(place.file);
    if (place.offset < 0 || std::ssize(file.bytes()) - bytes < place.offset) return;
    places_.try_emplace({hashOfWeight(file.bytes().substr(place.offset, bytes)), bytes}, place);
  }

  std::map<std::pair<uint64_t, int64_t>, FilePlace> places_;
};

ModelTensor tensorAt(const BaseWeight& weight, const std::vector<FilePlace>& places) {
  const int64_t total = elementCount(weight.shape), each = total / std::ssize(places);
  const auto read = [=, width = byteWidth(weight.type)](const Slice& wanted, Range part,
                                                        std::byte* into) {
    std::optional<InputFile> file;
    int64_t member = -1;
    forEachOverlap(Slice::whole(total), wanted, part, [&](const Overlap& run) {
      for (int64_t done = 0, count = 0; done < run.count; done += count) {
        const int64_t at = run.inHeld + done;
        count = std::min(run.count - done, each - at % each);
        if (std::exchange(member, at / each) != at / each) file.emplace(places[member].file);
        file->read(places[member].offset + at % each * width, count * width,
                   into + (run.inWanted + done - part.begin) * width);
      }
    });
  };
  return {weight.name, weight.shape, weight.type, weight.type, weight.isStacked, read};
}

ModelTensor widenedTensorAt(const BaseWeight& weight, const NarrowWeight& narrow,
                            const std::vector<FilePlace>& places) {
  const int64_t total = elementCount(weight.shape);
  const auto read = [=](const Slice& wanted, Range part, std::byte* into) {
    NarrowFileReader reader(weight.name, narrow, total, places);
    forEachOverlap(Slice::whole(total), wanted, part, [&](const Overlap& run) {
      reader.readValues(run.inHeld, run.count,
                        reinterpret_cast<float*>(into) + (run.inWanted - part.begin));
    });
  };
  return {weight.name, weight.shape, weight.type, DType::F32, weight.isStacked, read};
}

// Nothing if the weight is stored as floats.
std::optional<NarrowWeight> narrowOf(const BaseWeight& weight) {
  if (weight.narrow.empty()) return std::nullopt;
  NarrowWeight narrow = parseNarrowWeight(weight.narrow, kAdapterRecordFile);
  if (narrow.file) narrow.file->scales.resize(weight.scaleHashes.size());
  const std::string fault =
      narrow.file ? findNarrowFault(narrow, elementCount(weight.shape), std::ssize(weight.hashes))
                  : "has no scales";
  if (!fault.empty()) refuse(kAdapterRecordFile, ": ", printable(weight.name), " ", fault);
  return narrow;
}

// Returns the name of a weight that the folder lacks, if any.
std::optional<std::string> collect(const AdapterRecord& record, const fs::path& folder,
                                   std::vector<ModelTensor>& tensors) {
  const Contents contents(folder);
  for (const BaseWeight& weight : record.base) {
    const int64_t bytes = checkedByteCount(weight.type, weight.shape, kAdapterRecordFile);
    const int64_t members =
        weight.isStacked ? StackedName::of(weight.name, weight.shape).memberCount() : 1;
    if (bytes == 0 || std::ssize(weight.hashes) != members) return weight.name;
    std::optional<NarrowWeight> narrow = narrowOf(weight);
    const PlaceBytes each = placeBytesOf(narrow, weight.type, elementCount(weight.shape), members);
    const std::vector<FilePlace> places = contents.find(weight.hashes, each.values);
    if (narrow) narrow->file->scales = contents.find(weight.scaleHashes, each.scales);
    if (places.empty() || (narrow && narrow->file->scales.empty())) return weight.name;
    tensors.push_back(narrow ? widenedTensorAt(weight, *narrow, places) : tensorAt(weight, places));
  }
  return std::nullopt;
}

}  // namespace

std::vector<ModelTensor> findBaseWeights(const AdapterRecord& record,
                                         const std::optional<fs::path>& folder) {
  if (record.baseSeed) {
    refuse("--merge: the base was drawn with --random-weights, so no file has it; export the ",
           "adapter alone");
  }
  std::string faults;
  for (const std::string& each : folder ? std::vector{folder->string()} : record.baseFolders) {
    faults += "\n  " + printable(each);
    if (std::error_code absent; !fs::is_directory(each, absent)) {
      faults += " is not a folder";
      continue;
    }
    std::vector<ModelTensor> tensors;
    const std::optional<std::string> missing = collect(record, each, tensors);
    if (!missing) return tensors;
    faults += " has another " + printable(*missing) + ", or none";
  }
  refuse("--merge needs the base model that the adapter was trained on, but", faults,
         "\n  give --base with the model's folder, or with a folder compiled from it");
}

}  // namespace partita::checkpoint
