#include "base/tensors/tensor_file.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "base/tensors/npy.h"
#include "base/tensors/npz.h"
#include "base/tensors/tensor_formats.h"

namespace partita {

int64_t checkedByteCount(DType type, const Shape& shape, const std::string& where) {
  // Leaves room for widening to the largest type.
  int64_t bound = 16;
  for (int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound)) {
      refuse(where, ": the shape ", toString(shape), " is impossible");
    }
  }
  return elementCount(shape) * byteWidth(type);
}

std::vector<StoredTensor> listSafetensors(const std::filesystem::path& path) {
  const MappedFile file(path);
  return parseSafetensorsHeader(file.bytes(), printable(path.string()));
}

std::vector<HostTensor> readTensors(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  const std::string where = printable(path.string());
  std::vector<HostTensor> tensors;
  if (bytes.starts_with(kNpyMagic)) {
    tensors.push_back(parseNpy(bytes, where));
  } else if (isNpz(bytes)) {
    tensors = readNpz(path, bytes);
  } else {
    for (const StoredTensor& stored : parseSafetensorsHeader(bytes, where)) {
      const int64_t size = elementCount(stored.shape) * byteWidth(stored.type);
      tensors.push_back(
          {stored.name, stored.type, stored.shape, asBytes(bytes.substr(stored.offset, size))});
    }
  }
  return tensors;
}

void checkTensorNames(const std::filesystem::path& path, const std::vector<std::string>& names) {
  const std::string where = printable(path.string());
  if (path.extension() == ".npy") {
    if (names.size() == 1) return;
    refuse(where, ": a .npy file holds one tensor, not ", names.size(),
           "; use .safetensors or .npz");
  }
  const bool isArchive = path.extension() == ".npz";
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) refuse(where, ": two tensors are named ", printable(name));
    if (isArchive ? name.size() > 65000 || name.find('\0') != std::string::npos
                  : !isUtf8(name) || name == "__metadata__") {
      refuse(where, ": this format cannot hold the name ", printable(name), "; use ",
             isArchive ? ".safetensors" : ".npz");
    }
  }
}

void writeTensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors,
                  AtomicFile& file) {
  std::vector<std::string> names;
  for (const HostTensor& tensor : tensors) {
    if (checkedByteCount(tensor.type, tensor.shape, printable(tensor.name)) !=
        std::ssize(tensor.bytes)) {
      fail(printable(tensor.name), ": ", tensor.bytes.size(), " bytes do not make ",
           nameOf(tensor.type), toString(tensor.shape));
    }
    names.push_back(tensor.name);
  }
  checkTensorNames(path, names);
  if (path.extension() == ".npy") {
    const NpyParts npy = toNpy(tensors.front());
    file.append(npy.head);
    file.append(npy.rest);
  } else if (path.extension() == ".npz") {
    writeNpz(tensors, file);
  } else {
    writeSafetensors(tensors, file);
  }
}

void writeTensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors) {
  AtomicFile file(path);
  writeTensors(path, tensors, file);
  file.commit();
}

std::vector<double> toDoubles(const HostTensor& tensor) {
  std::vector<double> values(tensor.bytes.size() / byteWidth(tensor.type));
  // Every value is within a double's range.
  std::ignore = convertElements(tensor.type, tensor.bytes.data(), DType::F64, values.data(),
                                std::ssize(values));
  return values;
}

}  // namespace partita
