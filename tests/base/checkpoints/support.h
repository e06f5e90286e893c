#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "base/checkpoints/reader.h"
#include "base/checkpoints/writer.h"
#include "base/layout/box_copy.h"
#include "base/tensors/tensor_file.h"
#include "tests/base/checkpoints/samples.h"
#include "tests/base/tensors/tensors.h"

namespace partita {

namespace fs = std::filesystem;

struct WholeTensor {
  std::string name;
  Shape shape;
  std::vector<float> values;
  DType type = DType::F32;
  SavedRole role = SavedRole::Parameter;
};

inline SliceToSave sliceToSave(const WholeTensor& tensor, const Slice& slice) {
  const int64_t width = byteWidth(tensor.type);
  std::vector<std::byte> bytes(slice.count() * width);
  extractBox(slice.factors, slice.box, width, bytesAs(tensor.type, tensor.values).data(),
             bytes.data());
  return {{tensor.name, tensor.role, tensor.shape, tensor.type, tensor.type, slice.factors},
          slice.box,
          [=](int64_t first, int64_t count, std::byte* into) {
            std::memcpy(into, &bytes[first * width], count * width);
          }};
}

// As `ranks` ranks would, with the last dimension split.
inline void saveTensors(const fs::path& folder, const std::vector<WholeTensor>& tensors,
                        int ranks = 2, const std::map<std::string, std::string>& modelFiles = {}) {
  CheckpointUpdate update(folder);
  CheckpointIndex index{.devices = ranks, .state = R"({"step": 7})"};
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<SliceToSave> slices;
    for (const WholeTensor& tensor : tensors) {
      Box box = wholeBox(tensor.shape);
      box.back() = sliceOf(tensor.shape.back(), ranks, rank);
      slices.push_back(sliceToSave(tensor, {tensor.shape, box}));
    }
    index.add(writeShard(update.files(), rank, std::move(slices)));
  }
  for (const auto& [name, bytes] : modelFiles) update.addModelFile(name, bytes);
  update.commit(index);
}

// Checks the files too, as every command does.
inline std::vector<float> readWhole(const fs::path& folder, const std::string& name,
                                    SavedRole role = SavedRole::Parameter) {
  CheckpointReader reader(folder);
  reader.checkFiles();
  const SavedTensor* saved = reader.find(name, role);
  if (!saved) fail("no tensor is named ", name);
  const int64_t count = elementCount(saved->shape);
  HostTensor whole{name, saved->type, saved->shape};
  whole.bytes.resize(count * byteWidth(saved->type));
  reader.read(*saved, Slice::whole(count), {0, count}, whole.bytes.data());
  const std::vector<double> values = toDoubles(whole);
  return {values.begin(), values.end()};
}

inline std::vector<std::string> namesIn(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) names.push_back(entry.filename());
  std::ranges::sort(names);
  return names;
}

inline void flipBit(const fs::path& file, int64_t byte) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  stream.seekg(byte);
  const int value = stream.get();
  stream.seekp(byte);
  stream.put(static_cast<char>(value ^ 1));
}

// The child exits with 0, or with its Error's kind.
inline pid_t startChild(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    work();
  } catch (const Error& error) {
    _exit(static_cast<int>(error.kind()));
  }
  _exit(0);
}

inline int exitStatusOf(pid_t child, rusage* usage = nullptr) {
  int status = 0;
  wait4(child, &status, 0, usage);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace partita
