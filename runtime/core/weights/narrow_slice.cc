#include "runtime/core/weights/narrow_slice.h"

#include <cmath>
#include <cstring>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/rounding.h"
#include "runtime/core/weights/read_as.h"
#include "runtime/core/weights/shares_of_work.h"

namespace partita::runtime {
namespace {

constexpr int64_t kElementsAtOnce = 1 << 21;

// The runs of the whole that a slice has.
std::vector<Range> runsOf(const Slice& slice, Range part) {
  std::vector<Range> runs;
  forEachOverlap(Slice::whole(elementCount(slice.factors)), slice, part, [&](const Overlap& run) {
    if (runs.empty() || runs.back().end != run.inHeld) runs.push_back({run.inHeld, run.inHeld});
    runs.back().end += run.count;
  });
  return runs;
}

class SliceMaker {
 public:
  SliceMaker(const ProgramWeight& weight, const Slice& slice, const RowSink& sink)
      : tensor_(weight.tensor),
        narrow_(*weight.narrow),
        held_(weight.heldRows),
        sink_(sink),
        wholeRows_(slice) {
    const Range own = *columnFactorsOf(narrow_, slice.factors);
    Slice columns;
    for (int64_t factor = 0; factor < std::ssize(slice.factors); ++factor) {
      const bool isColumn = factor >= own.begin && factor < own.end;
      Slice& side = isColumn ? columns : rows_;
      side.factors.push_back(slice.factors[factor]);
      side.box.push_back(slice.box[factor]);
      if (isColumn) wholeRows_.box[factor] = {0, slice.factors[factor]};
      if (factor >= own.end) innerRows_ *= slice.box[factor].size();
    }
    columns_ = runsOf(columns, {0, columns.count()});
    if (held_.groups() > 1) columns_.front().begin -= columns_.front().begin % held_.group;
  }

  void copy(NarrowFileReader file) const {
    std::vector<uint8_t> whole(file.rows().rowBytes());
    forEachChunk([&](Range chunk, uint8_t* into) {
      for (const Range run : runsOf(rows_, chunk)) {
        for (int64_t row = run.begin; row < run.end; ++row, into += held_.rowBytes()) {
          file.readRow(row, whole.data());
          cut(file.rows(), whole.data(), 0, into);
        }
      }
    });
  }

  void round(const SourceOfSlice& sourceOf) const {
    const TypedSource source = sourceOf(wholeRows_);
    const int64_t group = wholeRowsOf(narrow_).group, width = narrow_.columns;
    // Only the groups that the slice touches.
    const Range needed = {columns_.front().begin / group * group,
                          std::min(roundUp(columns_.back().end, group), width)};
    const NarrowRows rounded = narrowRowsOf(narrow_.rounding, needed.size());
    forEachChunk([&](Range chunk, uint8_t* into) {
      const std::vector<std::byte> bytes = readRows(source, chunk);
      const auto* values = reinterpret_cast<const float*>(bytes.data());
      shareAmongThreads({0, chunk.size()}, needed.size(), [&](Range share) {
        std::vector<uint8_t> whole(rounded.rowBytes());
        for (int64_t row = share.begin; row < share.end; ++row) {
          const float* first = values + row * width;
          roundRowOf(tensor_.name, rounded, {first + needed.begin, first + needed.end},
                     whole.data());
          cut(rounded, whole.data(), needed.begin, into + row * held_.rowBytes());
        }
      });
    });
  }

 private:
  // Where rows lie across the tensor, a chunk keeps to one index of what is outside the columns.
  void forEachChunk(const std::function<void(Range, uint8_t*)>& fill) const {
    const int64_t most = ceilDiv(kElementsAtOnce, narrow_.columns), count = rows_.count();
    std::vector<uint8_t> made;
    for (Range chunk; chunk.end < count;) {
      const int64_t limit = innerRows_ == 1 ? count : roundUp(chunk.end + 1, innerRows_);
      chunk = {chunk.end, std::min(chunk.end + most, limit)};
      made.assign(chunk.size() * held_.rowBytes(), 0);
      fill(chunk, made.data());
      sink_(chunk.begin * held_.rowBytes(), made);
    }
  }

  // Dense f32 rows with all the columns.
  std::vector<std::byte> readRows(const TypedSource& source, Range chunk) const {
    const int64_t width = narrow_.columns;
    if (innerRows_ == 1)
      return readAs(DType::F32, tensor_.name, source, {chunk.begin * width, chunk.end * width});
    constexpr size_t kBytes = sizeof(float);
    std::vector<std::byte> rows(chunk.size() * width * kBytes);
    for (int64_t column = 0; column < width; ++column) {
      const int64_t first =
          (chunk.begin / innerRows_ * width + column) * innerRows_ + chunk.begin % innerRows_;
      const std::vector<std::byte> across =
          readAs(DType::F32, tensor_.name, source, {first, first + chunk.size()});
      for (int64_t row = 0; row < chunk.size(); ++row)
        std::memcpy(&rows[(row * width + column) * kBytes], &across[row * kBytes], kBytes);
    }
    return rows;
  }

  // Writes the slice's part of a row that begins at the weight's column `skipped`.
  void cut(const NarrowRows& rows, const uint8_t* whole, int64_t skipped, uint8_t* into) const {
    const int64_t inByte = 8 / codeBits(rows.format);
    int64_t done = 0;
    for (const Range run : columns_) {
      const int64_t first = run.begin - skipped, count = run.size();
      const int64_t bytes = first % inByte == 0 && done % inByte == 0 ? count / inByte : 0;
      std::memcpy(into + done / inByte, whole + first / inByte, bytes);
      for (int64_t at = bytes * inByte; at < count; ++at)
        setCode(held_, into, done + at, rows.codeAt(whole, first + at));
      for (int64_t index = ceilDiv(done, held_.group); index * held_.group < done + count;
           ++index) {
        const int64_t column = first + index * held_.group - done;
        setScaleBits(held_, into, index, rows.scaleBitsAt(whole, column / rows.group));
      }
      done += count;
    }
    if (tensor_.type == DType::F16) requireInF16(into, done);
    for (; held_.format == NarrowFormat::Int4 && done < held_.columns; ++done)
      setCode(held_, into, done, int4Zero(held_.scaleBitsAt(into, done / held_.group)));
  }

  void requireInF16(const uint8_t* row, int64_t count) const {
    constexpr float kPastF16 = 65520;
    for (int64_t column = 0; column < count; ++column) {
      if (const float value = held_.valueAt(row, column); std::abs(value) >= kPastF16) {
        refuse("weight ", printable(tensor_.name), " holds ", value,
               ", which does not fit in f16; compile with --dtype bf16 or f32");
      }
    }
  }

  const PlacedTensor& tensor_;
  const NarrowWeight& narrow_;
  NarrowRows held_;
  const RowSink& sink_;
  Slice wholeRows_;  // The slice, but with all the columns.
  Slice rows_;       // Of the factors that are not columns.
  int64_t innerRows_ = 1;
  std::vector<Range> columns_;
};

// Other values would need other scales, which nobody asked to have chosen.
void requireStoredValues(const ProgramWeight& weight, int64_t count, const TypedSource& given,
                         const TypedSource& stored) {
  const std::string& name = weight.tensor.name;
  for (int64_t first = 0; first < count; first += kElementsAtOnce) {
    const Range part = {first, std::min(first + kElementsAtOnce, count)};
    if (readAs(given.type, name, given, part) == readAs(given.type, name, stored, part)) continue;
    refuse("weight ", printable(name), " stays in the ", nameOf(weight.narrow->format()),
           " of the model's files, and cannot take other values; export a model that has them, ",
           "and compile that");
  }
}

}  // namespace

void makeNarrowSlice(const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given,
                     FolderWeights& own, const RowSink& sink) {
  if (slice.count() == 0) return;
  const SliceMaker maker(weight, slice, sink);
  const SourceOfSlice ofFolder = [&](const Slice& wanted) { return own.sourceOf(weight, wanted); };
  if (weight.narrow->rounding != NarrowFormat::None) return maker.round(given ? given : ofFolder);
  if (given) requireStoredValues(weight, slice.count(), given(slice), ofFolder(slice));
  maker.copy(own.readerOf(weight));
}

}  // namespace partita::runtime
