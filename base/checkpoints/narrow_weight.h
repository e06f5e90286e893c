#pragma once

// The rows and the values of a NarrowWeight, for loading, interpreting and exporting alike.

#include <functional>
#include <map>
#include <span>

#include "base/program/manifest.h"
#include "base/support/files.h"

namespace partita {

// The rows of the whole weight, in the format that it ends up in.
NarrowRows wholeRowsOf(const NarrowWeight& narrow);

// Which of these factors of the weight make its columns. Nothing if none do.
std::optional<Range> columnFactorsOf(const NarrowWeight& narrow, const Shape& factors);

// Empty if it suits a weight of so many elements in so many places.
std::string findNarrowFault(const NarrowWeight& narrow, int64_t elements, int64_t places);

// The bytes that lie at each of a weight's places, and at each place of its scales.
struct PlaceBytes {
  int64_t values = 0, scales = 0;
};
PlaceBytes placeBytesOf(const std::optional<NarrowWeight>& narrow, DType fileType, int64_t elements,
                        int64_t places);

// As roundRow, but it refuses.
void roundRowOf(const std::string& name, const NarrowRows& rows, std::span<const float> values,
                uint8_t* row);
// Gives a whole weight the values that rounding leaves.
void roundValues(const std::string& name, const NarrowWeight& narrow, std::span<float> values);

// Reads a weight that has a NarrowFile. It refuses a value that is not finite.
class NarrowFileReader {
 public:
  // The file that it returns need last only until its next call.
  using Opener = std::function<const InputFile&(const std::string& file)>;

  // Without an opener, the places' files are paths.
  NarrowFileReader(std::string name, const NarrowWeight& narrow, int64_t elements,
                   std::vector<FilePlace> codes, Opener open = nullptr);

  const NarrowRows& rows() const { return rows_; }
  void readRow(int64_t index, uint8_t* row);
  // A run of the tensor's elements.
  void readValues(int64_t first, int64_t count, float* values);

 private:
  void read(const FilePlace& place, int64_t skipped, int64_t bytes, void* into);
  void readScales(int64_t member, int64_t blockRow);

  std::string name_;
  int64_t columns_, inner_;
  NarrowFile file_;
  std::vector<FilePlace> codes_;
  Opener open_;
  NarrowRows rows_;
  int64_t memberRows_;

  std::map<std::string, InputFile> ownFiles_;
  std::pair<int64_t, int64_t> heldBlockRow_ = {-1, -1};
  std::vector<uint32_t> scales_;
  int64_t heldOuter_ = -1;
  std::vector<uint8_t> heldRows_;
};

}  // namespace partita
