#include "base/tensors/tensor_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/npy.h"
#include "base/tensors/npz.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

// `npy` is a part of `whole`, the contents of `file`.
FileTensor locate(const std::string& name, std::string_view npy, std::string_view whole,
                  const std::string& file, const std::string& where) {
  const NpyHeader header = parseNpyHeader(npy, where);
  return {{name, header.type, header.shape, npy.data() - whole.data() + header.dataOffset},
          file,
          header.isBigEndian,
          header.isColumnMajor};
}

// Each element of a row lies beside the same element of the next row.
void readColumnMajor(const InputFile& file, const StoredTensor& stored, const Range& rows,
                     HostTensor& into) {
  const int64_t width = byteWidth(stored.type);
  const Shape rowShape(stored.shape.begin() + 1, stored.shape.end());
  const Shape strides = rowMajorStrides(rowShape);
  const int64_t inRow = elementCount(rowShape);
  std::vector<std::byte> run(rows.size() * width);
  for (int64_t element = 0; element < inRow; ++element) {
    file.read(stored.offset + (element * stored.shape[0] + rows.begin) * width, std::ssize(run),
              run.data());
    int64_t place = 0, rest = element;
    for (size_t dim = 0; dim < rowShape.size(); rest /= rowShape[dim++]) {
      place += rest % rowShape[dim] * strides[dim];
    }
    for (int64_t row = 0; row < rows.size(); ++row) {
      std::memcpy(&into.bytes[(row * inRow + place) * width], &run[row * width], width);
    }
  }
}

}  // namespace

TensorReader::~TensorReader() {
  if (unpacked_ >= 0) close(unpacked_);
}

std::vector<FileTensor> TensorReader::list(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  const std::string where = printable(path.string());
  if (bytes.starts_with(kNpyMagic)) return {locate("", bytes, bytes, path, where)};
  std::vector<FileTensor> tensors;
  if (!isNpz(bytes)) {
    for (StoredTensor& stored : parseSafetensorsHeader(bytes, where)) {
      tensors.push_back({std::move(stored), path});
    }
    return tensors;
  }
  const NpzArchive archive(path);
  for (const ZipMember& member : archive.members()) {
    tensors.push_back(member.offset ? locate(member.name, bytes.substr(*member.offset, member.size),
                                             bytes, path, member.where)
                                    : unpackToDisk(member, archive));
  }
  return tensors;
}

FileTensor TensorReader::unpackToDisk(const ZipMember& member, const NpzArchive& archive) {
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  const auto failToWrite = [&] {
    fail(member.where, " cannot be unpacked into ", printable(folder.string()), ": ",
         std::strerror(errno), "; set TMPDIR, or save it with numpy.savez");
  };
  if (unpacked_ < 0) {
    std::string name = (folder / "partita-XXXXXX").string();
    unpacked_ = mkostemp(name.data(), O_CLOEXEC);
    if (unpacked_ < 0) failToWrite();
    unlink(name.c_str());
  }
  const int64_t start = lseek(unpacked_, 0, SEEK_END);
  archive.unpack(member, [&](std::string_view part) {
    while (!part.empty()) {
      const ssize_t written = write(unpacked_, part.data(), part.size());
      if (written < 0 && errno != EINTR) failToWrite();
      part.remove_prefix(std::max<ssize_t>(written, 0));
    }
  });
  const std::string file = concat("/proc/self/fd/", unpacked_);
  const MappedFile whole(file);
  return locate(member.name, whole.bytes().substr(start), whole.bytes(), file, member.where);
}

const InputFile& TensorReader::opened(const std::string& file) {
  constexpr size_t kMostOpen = 256;
  if (const auto found = open_.find(file); found != open_.end()) return *found->second;
  if (open_.size() == kMostOpen) open_.erase(open_.begin());
  return *open_.emplace(file, std::make_unique<InputFile>(file)).first->second;
}

HostTensor TensorReader::read(const FileTensor& tensor, const Range& rows) {
  const StoredTensor& stored = tensor.stored;
  const int64_t width = byteWidth(stored.type);
  HostTensor part{stored.name, stored.type, stored.shape};
  part.shape[0] = rows.size();
  part.bytes.resize(elementCount(part.shape) * width);
  if (part.bytes.empty()) return part;
  const InputFile& file = opened(tensor.file);
  if (tensor.isColumnMajor) {
    readColumnMajor(file, stored, rows, part);
  } else {
    const int64_t rowBytes = std::ssize(part.bytes) / rows.size();
    file.read(stored.offset + rows.begin * rowBytes, std::ssize(part.bytes), part.bytes.data());
  }
  for (auto at = part.bytes.begin(); tensor.isBigEndian && at != part.bytes.end(); at += width) {
    std::reverse(at, at + width);
  }
  return part;
}

}  // namespace partita
