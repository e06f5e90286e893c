#include "compiler/import/onnx/storage.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "ir/interpreter/interpreter.h"

namespace partita::onnx_import {
namespace {

namespace fs = std::filesystem;

int64_t byteCountOf(const StoredArray& array) {
  return elementCount(checkedShape(array.shape)) * byteWidth(elementTypeOf(array.elementType));
}

void expectBytes(int64_t stored, int64_t wanted) {
  if (stored != wanted) refuse("holds ", stored, " bytes where its shape and type need ", wanted);
}

std::optional<int64_t> numberAt(const StoredArray::External& entries, const std::string& key) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return std::nullopt;
  int64_t number = 0;
  if (llvm::StringRef(entry->second).getAsInteger(10, number) || number < 0) {
    refuse("has the external ", key, " \"", printable(entry->second), "\", not a count of bytes");
  }
  return number;
}

bool isWithin(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// A Hugging Face cache keeps its files in folders named `blobs`, and links to them.
bool isBlob(const fs::path& file) {
  const fs::path folder = file.parent_path();
  return folder.filename() == "blobs" || folder.parent_path().filename() == "blobs";
}

}  // namespace

Storage::Storage(const fs::path& model)
    : mapped_(model), model_(fs::canonical(fs::absolute(model).parent_path()) / model.filename()) {}

bool Storage::mayRead(const fs::path& file) const {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(file, error);
  if (error) refuse(printable(file.string()), ": cannot be read: ", error.message());
  const fs::path model = fs::canonical(model_);
  return isWithin(target, model_.parent_path()) || isWithin(target, model.parent_path()) ||
         (isBlob(model) && isBlob(target));
}

Storage::Place Storage::locateExternal(const StoredArray::External& entries,
                                       int64_t byteCount) const {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (location.empty() || location.find('\0') != std::string::npos) {
    refuse("is stored externally, but \"", printable(location), "\" names no file");
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const Place place{model_.parent_path() / relative, numberAt(entries, "offset").value_or(0)};
  if (relative.is_absolute() || *relative.begin() == ".." || !mayRead(place.file)) {
    refuse("its data file ", printable(location),
           " lies outside the model's folder; save the data beside the model");
  }
  expectBytes(numberAt(entries, "length").value_or(byteCount), byteCount);
  if (std::error_code error; fs::exists(place.file, error)) {
    const int64_t size = InputFile(place.file).size();
    if (place.offset > size - byteCount) {
      refuse(printable(place.file.string()), " is cut off: it has ", size, " bytes, too few for ",
             byteCount, " from offset ", place.offset, "; export or download it again");
    }
  }
  return place;
}

std::optional<Storage::Place> Storage::locate(const StoredArray& array) const {
  if (const auto* entries = std::get_if<StoredArray::External>(&array.data)) {
    return locateExternal(*entries, byteCountOf(array));
  }
  const auto* range = std::get_if<Range>(&array.data);
  if (range == nullptr) return std::nullopt;
  expectBytes(range->size(), byteCountOf(array));
  return Place{model_, range->begin};
}

Storage::Bytes Storage::bytesOf(const StoredArray& array) const {
  const std::optional<Place> place = locate(array);
  if (!place) {
    const std::string& listed = std::get<std::string>(array.data);
    expectBytes(std::ssize(listed), byteCountOf(array));
    return {nullptr, listed};
  }
  Bytes bytes{place->file == model_ ? nullptr : std::make_unique<MappedFile>(place->file)};
  const std::string_view whole = bytes.file ? bytes.file->bytes() : modelBytes();
  bytes.view = whole.substr(place->offset, byteCountOf(array));
  return bytes;
}

Storage::Bytes Storage::bytesIfPresent(const StoredArray& array) const {
  try {
    const std::optional<Place> place = locate(array);
    std::error_code error;
    return place && !fs::exists(place->file, error) ? Bytes() : bytesOf(array);
  } catch (const Error& error) {
    throw Error(error.kind(), concat("initializer ", printable(array.name), ": ", error.what()));
  }
}

Storage::Place Storage::place(const StoredArray& array) {
  if (const std::optional<Place> place = locate(array)) return *place;
  if (!scratch_) scratch_ = std::make_shared<TemporaryFolder>();
  const fs::path file = fs::absolute(scratch_->path()) / concat("restored_", written_++);
  writeFileAtomically(file, bytesOf(array).view);
  return {file};
}

ir::Tensor Storage::read(const StoredArray& array) const {
  const DType type = elementTypeOf(array.elementType);
  const auto [file, bytes] = bytesOf(array);
  if (type == DType::F64) {
    std::vector<float> singles(elementCount(array.shape));
    if (const auto misfit =
            convertElements(type, bytes.data(), DType::F32, singles.data(), std::ssize(singles))) {
      refuse("holds ", elementToString(type, bytes.data(), *misfit),
             ", beyond the range of f32, in which doubles are computed");
    }
  }
  return ir::decodeTensor(type, array.shape, bytes);
}

}  // namespace partita::onnx_import
