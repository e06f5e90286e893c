#include "base/tensors/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <tuple>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

// Such as "f4", without the byte order.
std::string typeCode(DType type) { return concat(nameOf(type)[0], byteWidth(type)); }

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderReader {
 public:
  HeaderReader(std::string_view text, const std::string& where) : text_(text), where_(where) {}

  bool take(std::string_view token) {
    skipSpaces();
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuseHeader();
  }
  std::string_view string() {
    const char* quote = take("\"") ? "\"" : "'";
    if (*quote == '\'') expect(quote);
    const size_t end = text_.find(quote);
    if (end == std::string_view::npos) refuseHeader();
    const std::string_view value = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return value;
  }
  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }
  Shape shape() {
    Shape sizes;
    expect("(");
    while (!take(")")) {
      const char* start = std::to_address(text_.begin());
      const auto [end, error] = std::from_chars(start, start + text_.size(), sizes.emplace_back());
      if (error != std::errc()) refuseHeader();
      text_.remove_prefix(end - start);
      take("L");
      if (!take(",") && !text_.starts_with(")")) refuseHeader();
    }
    return sizes;
  }
  [[noreturn]] void refuseHeader() const { refuse(where_, ": its .npy header is malformed"); }

 private:
  void skipSpaces() { text_.remove_prefix(std::min(text_.find_first_not_of(" \n"), text_.size())); }

  std::string_view text_;
  const std::string& where_;
};

DType typeOf(std::string_view descr, const std::string& where) {
  if (descr.find_first_of("<>|=") == 0) {
    for (const DType type : kValuesOf<DType>) {
      if (factsOf(type).isInNumpy && descr.substr(1) == typeCode(type)) return type;
    }
  }
  refuse(where, ": the NumPy type '", printable(descr), "' is not a bool, an integer or a float");
}

NpyHeader parseHeader(std::string_view text, const std::string& where) {
  HeaderReader reader(text, where);
  std::optional<std::string_view> descr;
  std::optional<bool> isColumnMajor;
  std::optional<Shape> shape;
  reader.expect("{");
  while (!reader.take("}")) {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr") {
      if (reader.take("[")) refuse(where, ": holds records, not numbers");
      descr = reader.string();
    } else if (key == "fortran_order") {
      isColumnMajor = reader.boolean();
    } else if (key == "shape") {
      shape = reader.shape();
    } else {
      reader.refuseHeader();
    }
    reader.take(",");
  }
  if (!descr || !isColumnMajor || !shape) reader.refuseHeader();
  return {typeOf(*descr, where), *shape, descr->starts_with('>'), *isColumnMajor};
}

std::vector<std::byte> fromColumnMajor(std::string_view data, const Shape& shape, int64_t width) {
  std::vector<std::byte> bytes(data.size());
  const Shape strides = rowMajorStrides(shape);
  Shape index(shape.size(), 0);
  int64_t target = 0;
  for (size_t at = 0; at < data.size(); at += width) {
    std::memcpy(&bytes[target * width], &data[at], width);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      target += strides[dim];
      if (++index[dim] < shape[dim]) break;
      target -= shape[dim] * strides[dim];
      index[dim] = 0;
    }
  }
  return bytes;
}

}  // namespace

NpyHeader parseNpyHeader(std::string_view file, const std::string& where) {
  if (!file.starts_with(kNpyMagic)) refuse(where, ": is not a .npy array");
  if (file.size() < 12) refuse(where, ": is cut off within its .npy header");
  const int version = static_cast<unsigned char>(file[6]);
  if (version < 1 || version > 3) refuse(where, ": has the unknown .npy version ", version);
  const size_t headerStart = version == 1 ? 10 : 12;
  const uint64_t headerSize = fromLittleEndian(file.substr(8, headerStart - 8));
  if (headerSize > file.size() - headerStart) refuse(where, ": is cut off within its .npy header");
  NpyHeader header = parseHeader(file.substr(headerStart, headerSize), where);
  header.dataOffset = static_cast<int64_t>(headerStart + headerSize);

  const std::string_view data = file.substr(header.dataOffset);
  const int64_t size = checkedByteCount(header.type, header.shape, where);
  if (std::ssize(data) != size) {
    refuse(where,
           std::ssize(data) < size ? ": is cut off: " : ": is too long: ", nameOf(header.type),
           toString(header.shape), " takes ", size, " bytes, and it has ", data.size());
  }
  return header;
}

HostTensor parseNpy(std::string_view file, const std::string& where) {
  const NpyHeader header = parseNpyHeader(file, where);
  const std::string_view data = file.substr(header.dataOffset);
  const int64_t width = byteWidth(header.type);
  HostTensor tensor{
      "", header.type, header.shape,
      header.isColumnMajor ? fromColumnMajor(data, header.shape, width) : asBytes(data)};
  if (header.isBigEndian) {
    for (auto at = tensor.bytes.begin(); at != tensor.bytes.end(); at += width) {
      std::reverse(at, at + width);
    }
  }
  return tensor;
}

NpyParts toNpy(const HostTensor& tensor) {
  const DType type = factsOf(tensor.type).isInNumpy ? tensor.type : DType::F32;
  std::string header = concat("{'descr': '", byteWidth(type) == 1 ? '|' : '<', typeCode(type),
                              "', 'fortran_order': False, 'shape': (");
  for (int64_t size : tensor.shape) header += concat(size, ", ");
  header += "), }";
  // Version 2 has a 12-byte preamble. The data starts at a multiple of 64.
  header.resize(roundUp(std::ssize(header) + 13, 64) - 13, ' ');
  std::string file =
      concat(kNpyMagic, toLittleEndian(2, 2), toLittleEndian(header.size() + 1, 4), header, '\n');
  if (type == tensor.type) return {std::move(file), asText(tensor.bytes)};
  const size_t dataStart = file.size();
  const int64_t count = elementCount(tensor.shape);
  file.resize(dataStart + count * byteWidth(type));
  std::ignore = convertElements(tensor.type, tensor.bytes.data(), type, &file[dataStart], count);
  return {std::move(file), {}};
}

}  // namespace partita
