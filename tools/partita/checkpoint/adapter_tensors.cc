#include "tools/partita/checkpoint/adapter_tensors.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"

namespace partita::checkpoint {
namespace {

[[noreturn]] void refuseMisfit(const std::string& name) {
  refuse("the checkpoint's ", kAdapterRecordFile, " does not fit ", printable(name));
}

ModelTensor savedTensor(CheckpointReader& checkpoint, const std::string& name) {
  const SavedTensor* saved = checkpoint.find(name, SavedRole::Parameter);
  if (saved == nullptr) refuseMisfit(name);
  return modelTensorOf(checkpoint, *saved);
}

std::vector<float> readFloats(const ModelTensor& tensor, const Slice& wanted, Range part) {
  std::vector<std::byte> raw(part.size() * byteWidth(tensor.type));
  std::vector<float> values(part.size());
  tensor.read(wanted, part, raw.data());
  if (convertElements(tensor.type, raw.data(), DType::F32, values.data(), part.size())) {
    refuse(printable(tensor.name), " holds a value that does not fit in f32");
  }
  return values;
}

std::vector<float> readFloats(const ModelTensor& tensor) {
  const int64_t count = elementCount(tensor.shape);
  return readFloats(tensor, Slice::whole(count), {0, count});
}

// An update as left * right, for a weight that is read as [experts * rows, columns].
class Product {
 public:
  Product(CheckpointReader& checkpoint, const LowRankUpdate& update, const Shape& weight) {
    const std::vector<float> a = readFloats(savedTensor(checkpoint, update.a));
    const std::vector<float> b = readFloats(savedTensor(checkpoint, update.b));
    const int64_t experts = update.experts;
    if (weight.size() < 2 || experts != (weight.size() == 2 ? 1 : weight.front()))
      refuseMisfit(update.a);
    columns_ = weight.back();
    rows_ = elementCount(weight) / experts / columns_;
    const int64_t in = update.isTransposed ? rows_ : columns_;
    const int64_t out = update.isTransposed ? columns_ : rows_;
    rank_ = std::ssize(a) / (experts * in);
    const int64_t own = std::ssize(b) / std::max<int64_t>(experts * rank_, 1);  // Of the outputs.
    const int64_t part = update.part.value_or(0);
    if (rank_ == 0 || std::ssize(a) != experts * rank_ * in || own == 0 ||
        std::ssize(b) != experts * rank_ * own || part < 0 || part >= out / own ||
        (!update.part && own != out)) {
      refuseMisfit(update.a);
    }

    left_.resize(experts * rows_ * rank_);
    right_.resize(experts * rank_ * columns_);
    for (int64_t expert = 0; expert < experts; ++expert) {
      for (int64_t k = 0; k < rank_; ++k) {
        const auto place = [&](bool isRow, int64_t at) -> float& {
          return isRow ? left_[(expert * rows_ + at) * rank_ + k]
                       : right_[(expert * rank_ + k) * columns_ + at];
        };
        for (int64_t at = 0; at < in; ++at) {
          place(update.isTransposed, at) = a[(expert * rank_ + k) * in + at];
        }
        for (int64_t at = 0; at < own; ++at) {
          const int64_t inB =
              update.part ? (expert * own + at) * rank_ + k : (at * rank_ + k) * experts + expert;
          place(!update.isTransposed, part * own + at) = static_cast<float>(update.scale * b[inB]);
        }
      }
    }
  }

  // Adds its elements from the `first` to `sums`.
  void addTo(int64_t first, int64_t count, float* sums) const {
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t row = (first + done) / columns_, column = (first + done) % columns_;
      run = std::min(count - done, columns_ - column);
      for (int64_t k = 0; k < rank_; ++k) {
        const float factor = left_[row * rank_ + k];
        const float* from = &right_[(row / rows_ * rank_ + k) * columns_ + column];
        for (int64_t at = 0; at < run; ++at) sums[done + at] += factor * from[at];
      }
    }
  }

 private:
  int64_t rows_ = 0, columns_ = 0, rank_ = 0;
  std::vector<float> left_, right_;  // [experts, rows, rank] and [experts, rank, columns].
};

// Tensors are written one after another, so only the last one's products are kept.
struct LastProducts {
  std::optional<std::string> name;
  std::vector<Product> products;
};

ModelTensor withUpdates(CheckpointReader& checkpoint, const ModelTensor& start,
                        const MergedTensor& merged, const std::shared_ptr<LastProducts>& last) {
  ModelTensor tensor = start;
  tensor.name = merged.name;
  if (merged.updates.empty()) return tensor;
  tensor.type = DType::F32;
  tensor.read = [&checkpoint, start, merged, last](const Slice& wanted, Range part,
                                                   std::byte* into) {
    if (last->name != merged.name) {
      *last = {merged.name};
      for (const LowRankUpdate& update : merged.updates) {
        last->products.emplace_back(checkpoint, update, start.shape);
      }
    }
    // The small terms are added up first, so that the weight is rounded once.
    std::vector<float> sums(part.size());
    forEachOverlap(Slice::whole(elementCount(start.shape)), wanted, part, [&](const Overlap& run) {
      for (const Product& product : last->products) {
        product.addTo(run.inHeld, run.count, &sums[run.inWanted - part.begin]);
      }
    });
    std::ranges::transform(sums, readFloats(start, wanted, part), sums.begin(), std::plus());
    std::memcpy(into, sums.data(), sums.size() * sizeof(float));
  };
  return tensor;
}

}  // namespace

std::vector<ModelTensor> adapterTensors(CheckpointReader& checkpoint, const AdapterRecord& record) {
  std::vector<ModelTensor> tensors;
  for (const auto& [name, key] : record.tensors) {
    tensors.push_back(savedTensor(checkpoint, name));
    tensors.back().name = key;
  }
  return tensors;
}

std::vector<ModelTensor> mergedTensors(CheckpointReader& checkpoint, const AdapterRecord& record,
                                       const std::vector<ModelTensor>& base) {
  std::map<std::string, ModelTensor> plain;
  for (const ModelTensor& tensor : base) plain.emplace(tensor.name, tensor);
  std::map<std::string, ModelTensor> all = plain;
  const auto last = std::make_shared<LastProducts>();
  for (const MergedTensor& merged : record.merged) {
    const auto found = plain.find(merged.start);
    const ModelTensor start =
        found != plain.end() ? found->second : savedTensor(checkpoint, merged.start);
    all[merged.name] = withUpdates(checkpoint, start, merged, last);
  }
  std::vector<ModelTensor> tensors;
  tensors.reserve(all.size());
  for (auto& [name, tensor] : all) tensors.push_back(std::move(tensor));
  return tensors;
}

}  // namespace partita::checkpoint
