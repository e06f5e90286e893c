#include "base/checkpoints/narrow_weight.h"

#include <cmath>
#include <cstring>
#include <tuple>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "base/tensors/rounding.h"

namespace partita {
namespace {

NarrowRows rowsOf(const NarrowFile& file, int64_t columns) {
  const int64_t padded = roundUp(columns, kNarrowGroup);
  return {file.format, padded, file.blockColumns < columns ? file.blockColumns : padded};
}

bool holdsNan(std::span<const uint8_t> e4m3Codes) {
  uint8_t found = 0;
  for (const uint8_t code : e4m3Codes) found |= static_cast<uint8_t>((code & 0x7fU) == 0x7fU);
  return found != 0;
}

bool isSound(const NarrowFile& file, int64_t columns, int64_t memberRows) {
  if (file.matrixRows < 1 || file.blockRows < 1 || file.blockColumns < 1 ||
      memberRows % file.matrixRows != 0 ||
      std::max(file.blockRows, file.blockColumns) > INT32_MAX) {
    return false;
  }
  if (file.format == NarrowFormat::Fp8)
    return file.scaleType == DType::U8 || isComputedFloat(file.scaleType);
  return file.format == NarrowFormat::Mxfp4 && file.scaleType == DType::U8 &&
         file.blockColumns == kNarrowGroup && columns % kNarrowGroup == 0;
}

}  // namespace

NarrowRows wholeRowsOf(const NarrowWeight& narrow) {
  return narrow.rounding == NarrowFormat::None ? rowsOf(*narrow.file, narrow.columns)
                                               : narrowRowsOf(narrow.rounding, narrow.columns);
}

std::optional<Range> columnFactorsOf(const NarrowWeight& narrow, const Shape& factors) {
  int64_t at = std::ssize(factors), count = 1;
  while (at > 0 && count < narrow.inner) count *= factors[--at];
  if (count != narrow.inner) return std::nullopt;
  const int64_t end = at;
  for (count = 1; at > 0 && count < narrow.columns;) count *= factors[--at];
  if (count != narrow.columns || at == end) return std::nullopt;
  return Range{at, end};
}

std::string findNarrowFault(const NarrowWeight& narrow, int64_t elements, int64_t places) {
  if (narrow.format() == NarrowFormat::None) return "is narrow, but has no format";
  if (narrow.columns < 1 || narrow.inner < 1 || elements < 1 || elements % narrow.columns != 0 ||
      elements / narrow.columns % narrow.inner != 0) {
    return concat("has ", elements, " elements, which make no whole rows of ", narrow.columns);
  }
  if (!narrow.file) return "";
  // An optimizer's state is like its weight, but has no places.
  const int64_t rows = elements / narrow.columns, members = std::ssize(narrow.file->scales);
  const bool fits = members > 0 && (places == 0 || places == members) && rows % members == 0 &&
                    isSound(*narrow.file, narrow.columns, rows / members);
  return fits ? "" : "has scales that do not fit its codes";
}

PlaceBytes placeBytesOf(const std::optional<NarrowWeight>& narrow, DType fileType, int64_t elements,
                        int64_t places) {
  const int64_t each = elements / places;
  if (!narrow || !narrow->file) return {each * byteWidth(fileType)};
  const NarrowFile& file = *narrow->file;
  const int64_t blocks = each / narrow->columns / file.matrixRows *
                         ceilDiv(file.matrixRows, file.blockRows) *
                         ceilDiv(narrow->columns, file.blockColumns);
  return {each * codeBits(file.format) / 8, blocks * byteWidth(file.scaleType)};
}

void roundRowOf(const std::string& name, const NarrowRows& rows, std::span<const float> values,
                uint8_t* row) {
  if (roundRow(rows, values, row)) return;
  float worst = 0;
  for (const float value : values) {
    if (std::isnan(value) || std::abs(value) > std::abs(worst)) worst = value;
  }
  refuse("weight ", printable(name), " holds ", worst, ", which does not fit in ",
         nameOf(rows.format), "; compile without --quantize");
}

void roundValues(const std::string& name, const NarrowWeight& narrow, std::span<float> values) {
  if (narrow.rounding == NarrowFormat::None) return;
  const NarrowRows rows = wholeRowsOf(narrow);
  const int64_t columns = narrow.columns, inner = narrow.inner;
  std::vector<float> own(columns);
  std::vector<uint8_t> row(rows.rowBytes());
  for (int64_t index = 0; index < std::ssize(values) / columns; ++index) {
    float* first = &values[index / inner * inner * columns + index % inner];
    for (int64_t column = 0; column < columns; ++column) own[column] = first[column * inner];
    roundRowOf(name, rows, own, row.data());
    for (int64_t column = 0; column < columns; ++column)
      first[column * inner] = rows.valueAt(row.data(), column);
  }
}

NarrowFileReader::NarrowFileReader(std::string name, const NarrowWeight& narrow, int64_t elements,
                                   std::vector<FilePlace> codes, Opener open)
    : name_(std::move(name)),
      columns_(narrow.columns),
      inner_(narrow.inner),
      file_(*narrow.file),
      codes_(std::move(codes)),
      open_(std::move(open)),
      rows_(rowsOf(file_, columns_)),
      memberRows_(elements / columns_ / std::ssize(codes_)) {}

void NarrowFileReader::read(const FilePlace& place, int64_t skipped, int64_t bytes, void* into) {
  const InputFile& file =
      open_ ? open_(place.file) : ownFiles_.try_emplace(place.file, place.file).first->second;
  file.read(place.offset + skipped, bytes, into);
}

void NarrowFileReader::readScales(int64_t member, int64_t blockRow) {
  if (heldBlockRow_ == std::pair(member, blockRow)) return;
  const int64_t count = ceilDiv(columns_, file_.blockColumns);
  std::vector<uint8_t> stored(count * byteWidth(file_.scaleType));
  read(file_.scales[member], blockRow * std::ssize(stored), std::ssize(stored), stored.data());
  std::vector<float> values(count);
  if (file_.scaleType == DType::U8) {
    std::ranges::transform(stored, values.begin(), e8m0Value);
  } else {
    std::ignore = convertElements(file_.scaleType, stored.data(), DType::F32, values.data(), count);
  }
  const bool isFp8 = file_.format == NarrowFormat::Fp8;
  const float largestLevel = isFp8 ? e4m3Value(0x7e) : e2m1Value(7);
  scales_.resize(count);
  for (int64_t at = 0; at < count; ++at) {
    if (!std::isfinite(values[at] * largestLevel))
      refuse("weight ", printable(name_), " has a scale of ", values[at], "; its file is damaged");
    scales_[at] = isFp8 ? std::bit_cast<uint32_t>(values[at]) : stored[at];
  }
  heldBlockRow_ = {member, blockRow};
}

void NarrowFileReader::readRow(int64_t index, uint8_t* row) {
  const int64_t member = index / memberRows_, own = index % memberRows_;
  const int64_t bytes = columns_ * codeBits(file_.format) / 8;
  read(codes_[member], own * bytes, bytes, row);
  std::memset(row + bytes, 0, rows_.rowBytes() - bytes);
  if (file_.format == NarrowFormat::Fp8 && holdsNan({row, row + bytes}))
    refuse("weight ", printable(name_), " holds NaN; its file is damaged");
  readScales(member, own / file_.matrixRows * ceilDiv(file_.matrixRows, file_.blockRows) +
                         own % file_.matrixRows / file_.blockRows);
  for (int64_t at = 0; at < std::ssize(scales_); ++at) setScaleBits(rows_, row, at, scales_[at]);
}

void NarrowFileReader::readValues(int64_t first, int64_t count, float* values) {
  const int64_t pitch = rows_.rowBytes(), each = columns_ * inner_;
  heldRows_.resize(inner_ * pitch);
  for (int64_t at = first; at < first + count;) {
    const int64_t outer = at / each, end = std::min(first + count, (outer + 1) * each);
    for (int64_t row = 0; heldOuter_ != outer && row < inner_; ++row)
      readRow(outer * inner_ + row, &heldRows_[row * pitch]);
    heldOuter_ = outer;
    for (int64_t column = at % each / inner_, row = at % inner_; at < end; ++at) {
      *values++ = rows_.valueAt(&heldRows_[row * pitch], column);
      if (++row < inner_) continue;
      row = 0;
      ++column;
    }
  }
}

}  // namespace partita
