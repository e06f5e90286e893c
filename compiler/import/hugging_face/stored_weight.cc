#include "compiler/import/hugging_face/stored_weight.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::hugging_face {
namespace {

using Entry = Checkpoint::Entry;

FilePlace placeOf(const Entry& entry) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(entry.file, error);
  if (error) refuse(describe(entry), " cannot be read: ", error.message());
  return {file.string(), entry.tensor.offset};
}

class Finder {
 public:
  Finder(const Checkpoint& checkpoint, const std::string& name, const Shape& shape,
         const std::string& config)
      : checkpoint_(checkpoint), name_(name), shape_(shape), config_(config) {}

  std::optional<StoredWeight> find() const {
    const NarrowFormat format = checkpoint_.quantization().format;
    const Entry* entry = checkpoint_.find(name_);
    if (entry == nullptr) {
      const Entry* blocks = checkpoint_.find(name_ + "_blocks");
      if (format != NarrowFormat::Mxfp4 || blocks == nullptr || shape_.size() != 3)
        return std::nullopt;
      return mxfp4(*blocks);
    }
    const DType type = entry->tensor.type;
    const bool isScaled = format == NarrowFormat::Fp8 && type == DType::F8E4M3 && shape_.size() > 1;
    // Eight-bit floats mean nothing without the scales that a quantization_config tells of.
    if (!isScaled && (!isFloat(type) || byteWidth(type) == 1)) {
      refuse(describe(*entry), " is ", nameOf(type), ", and no quantization_config of FP8 blocks ",
             "or MXFP4 explains it; use the model's unquantized weights");
    }
    requireShape(*entry, shape_);
    return isScaled ? fp8Blocks(*entry) : StoredWeight{entry, nullptr, type, placeOf(*entry)};
  }

 private:
  void requireShape(const Entry& entry, const Shape& shape) const {
    if (entry.tensor.shape == shape) return;
    refuse(describe(entry), " has the shape ", toString(entry.tensor.shape), ", but ", config_,
           " calls for ", toString(shape));
  }

  StoredWeight fp8Blocks(const Entry& codes) const {
    const Quantization& blocks = checkpoint_.quantization();
    const int64_t rows = shape_.end()[-2], columns = shape_.back();
    Shape grid = shape_;
    grid.end()[-2] = ceilDiv(rows, blocks.blockRows);
    grid.back() = ceilDiv(columns, blocks.blockColumns);
    return withScales(codes, kFp8ScalesEnding, grid, {columns}, rows);
  }

  // The weight is [experts, in, out], and its files have a row for each output.
  StoredWeight mxfp4(const Entry& codes) const {
    const int64_t columns = shape_[1], rows = shape_[2];
    if (codes.tensor.type != DType::U8 || columns % kNarrowGroup != 0) {
      refuse(describe(codes), " must be u8, for rows that are a multiple of ", kNarrowGroup,
             " long; it is ", nameOf(codes.tensor.type), ", for rows of ", columns);
    }
    requireShape(codes, {shape_[0], rows, columns / kNarrowGroup, kNarrowGroup / 2});
    return withScales(codes, "_scales", {shape_[0], rows, columns / kNarrowGroup}, {columns, rows},
                      rows);
  }

  StoredWeight withScales(const Entry& codes, const char* ending, const Shape& grid,
                          NarrowWeight narrow, int64_t matrixRows) const {
    const auto& [format, blockRows, blockColumns, unsupported] = checkpoint_.quantization();
    const Entry* scales = checkpoint_.find(name_ + ending);
    if (scales == nullptr)
      refuse(describe(codes), " needs its scales, ", name_, ending, ", which the model lacks");
    const DType type = scales->tensor.type;
    if (type != DType::U8 && (format != NarrowFormat::Fp8 || !isComputedFloat(type))) {
      refuse(describe(*scales), " is ", nameOf(type), ", which is no type for the scales of ",
             nameOf(format));
    }
    requireShape(*scales, grid);
    narrow.file = {format, matrixRows, blockRows, blockColumns, type, {placeOf(*scales)}};
    // An export writes its values in the type that such models compute in.
    return {&codes, scales, DType::BF16, placeOf(codes), std::move(narrow)};
  }

  const Checkpoint& checkpoint_;
  const std::string& name_;
  const Shape& shape_;
  const std::string& config_;
};

}  // namespace

std::optional<StoredWeight> findStored(const Checkpoint& checkpoint, const std::string& name,
                                       const Shape& shape, const std::string& config) {
  return Finder(checkpoint, name, shape, config).find();
}

std::string describe(const Checkpoint::Entry& entry) {
  return concat(printable(entry.file.string()), ": tensor ", printable(entry.tensor.name));
}

}  // namespace partita::hugging_face
