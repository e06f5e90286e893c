#include "compiler/import/torch/format/archive.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/arrays/array.h"

namespace partita::torch_import {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSaveAgain =
    "; save the program with torch.export.save of PyTorch 2.9 or later";
constexpr uint64_t kLargestText = 1 << 30;

int64_t fixedSize(const Size& size) {
  if (!size.expression.empty() || size.fixed < 0) refuse("has a size that is no count");
  return size.fixed;
}

// How many elements lie from a tensor's first to its last.
int64_t spanOf(const Shape& shape, const Shape& strides) {
  int64_t span = 1;
  for (auto [size, stride] : llvm::zip(shape, strides)) {
    int64_t reach = 0;
    if (llvm::MulOverflow(size - 1, stride, reach) || llvm::AddOverflow(span, reach, span)) {
      return INT64_MAX;
    }
  }
  return span;
}

bool isRowMajor(const Shape& shape, const Shape& strides) {
  int64_t expected = 1;
  for (auto [size, stride] : llvm::reverse(llvm::zip_equal(shape, strides))) {
    if (size > 1 && stride != expected) return false;
    expected *= size;
  }
  return true;
}

}  // namespace

Archive::Archive(const fs::path& file)
    : file_(fs::absolute(file)),
      mapped_(std::make_shared<MappedFile>(file)),
      zip_(file, {".pt2", "torch.export.save"}) {
  const std::string where = printable(file.string());
  std::vector<std::string> models;
  for (const ZipMember& member : zip_.members()) {
    llvm::StringRef name = llvm::StringRef(member.name).substr(member.name.find('/') + 1);
    if (name.empty()) continue;
    if (!members_.emplace(name, &member).second) refuse(member.where, " comes twice");
    if (name.consume_front("models/") && name.consume_back(".json")) models.push_back(name.str());
  }
  if (find("data.pkl") != nullptr) {
    refuse(where, ": is a pickle from torch.save or TorchScript, which Partita never runs; write ",
           "torch.export.save(torch.export.export(module, inputs), FILE)");
  }
  if (find("serialized_exported_program.json") != nullptr) {
    refuse(where, ": is an older archive, whose weights are pickled", kSaveAgain);
  }
  if (models.empty()) refuse(where, ": holds no exported program", kSaveAgain);
  if (models.size() > 1) {
    refuse(where, ": holds the programs ", printable(llvm::join(models, ", ")),
           "; save one alone with torch.export.save");
  }
  model_ = models.front();
}

const ZipMember* Archive::find(const std::string& name) const {
  const auto found = members_.find(name);
  return found == members_.end() ? nullptr : found->second;
}

std::string Archive::read(const std::string& name) const {
  const ZipMember* member = find(name);
  if (member == nullptr) refuse("has no ", printable(name), kSaveAgain);
  if (member->size > kLargestText) refuse("its ", printable(name), " is too large");
  std::string text;
  zip_.unpack(*member, [&](std::string_view part) { text += part; });
  return text;
}

std::string Archive::readProgram() const { return read("models/" + model_ + ".json"); }

std::map<std::string, Payload> Archive::readPayloads() const {
  if (find("data/weights/" + model_ + ".pt") != nullptr) {
    refuse("its weights are pickled, and Partita never unpickles", kSaveAgain);
  }
  if (find("byteorder") != nullptr && read("byteorder") != "little") {
    refuse("was written on a big-endian machine");
  }
  std::map<std::string, Payload> all;
  for (const std::string kind : {"weights", "constants"}) {
    const std::string folder = "data/" + kind + "/";
    const std::string list = concat(folder, model_, "_", kind, "_config.json");
    std::map<std::string, Payload> some = parsePayloads(read(list), printable(list));
    for (auto& [name, payload] : some) payload.member.insert(0, folder);
    all.merge(some);
  }
  return all;
}

const Archive::Contents& Archive::contentsOf(const std::string& name) {
  if (const auto known = contents_.find(name); known != contents_.end()) return known->second;
  const ZipMember* member = find(name);
  if (member == nullptr) refuse("lies in ", printable(name), ", which the archive lacks");
  if (member->size == 0) return contents_[name];
  if (member->offset) {
    return contents_[name] = {mapped_->bytes().substr(*member->offset, member->size),
                              mapped_,
                              {file_.string(), *member->offset}};
  }
  if (!scratch_) scratch_ = std::make_shared<TemporaryFolder>();
  const fs::path path = fs::absolute(scratch_->path()) / concat("unpacked_", member->index);
  AtomicFile unpacked(path);
  zip_.unpack(*member, [&](std::string_view part) { unpacked.append(part); });
  unpacked.commit();
  const auto mapped = std::make_shared<const MappedFile>(path);
  return contents_[name] = {mapped->bytes(), mapped, {path.string(), 0}};
}

StoredTensor Archive::tensorOf(const Payload& payload) {
  if (payload.isPickled) {
    refuse("is pickled, as subclasses of Tensor are, and Partita never unpickles; make it a plain ",
           "tensor before the export");
  }
  if (!payload.type.isStrided) refuse("is sparse, which is not supported");
  StoredTensor tensor;
  tensor.type = elementTypeOf(payload.type.scalarType);
  tensor.isTrained = payload.type.requiresGrad;
  for (const Size& size : payload.type.sizes) tensor.shape.push_back(fixedSize(size));
  Shape strides;
  for (const Size& size : payload.type.strides) strides.push_back(fixedSize(size));
  const int64_t count = elementCount(arrays::checkedShape(tensor.shape));
  const Contents& contents = contentsOf(payload.member);
  // So it is for a tensor on the meta device.
  if (count == 0 || contents.bytes.empty()) return tensor;

  const int64_t width = byteWidth(tensor.type), held = std::ssize(contents.bytes) / width;
  const int64_t first = fixedSize(payload.type.offset), span = spanOf(tensor.shape, strides);
  if (span > held - first) {
    refuse("reaches beyond the ", contents.bytes.size(), " bytes of ", printable(payload.member));
  }
  // Strides of 0 could make a few bytes stand for more than any memory holds.
  constexpr int64_t kMostRepeats = 1 << 26;
  if (count - span > kMostRepeats) refuse("is expanded too far; make it contiguous");
  tensor.bytes = contents.bytes.substr(first * width, span * width);
  tensor.owner = contents.owner;
  tensor.place = {contents.place.file, contents.place.offset + first * width};
  if (!isRowMajor(tensor.shape, strides)) tensor.strides = strides;
  return tensor;
}

std::vector<StoredTensor> Archive::readTensors(const Program& program) {
  const std::map<std::string, Payload> payloads = readPayloads();
  std::vector<StoredTensor> tensors;
  std::map<std::tuple<const char*, DType, Shape, Shape, bool>, size_t> distinct;
  for (const InputRole& role : program.inputs) {
    const auto payload = payloads.find(role.name);
    if (role.kind == InputRole::Kind::User || payload == payloads.end()) continue;
    StoredTensor tensor;
    try {
      tensor = tensorOf(payload->second);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Refused) throw;
      tensor.fault = error.what();
    }
    size_t index = tensors.size();
    if (tensor.bytes) {
      const std::tuple key(tensor.bytes->data(), tensor.type, tensor.shape, tensor.strides,
                           tensor.isTrained);
      index = distinct.try_emplace(key, index).first->second;
    }
    if (index == tensors.size()) tensors.push_back(std::move(tensor));
    tensors[index].names.push_back(role.name);
  }
  return tensors;
}

}  // namespace partita::torch_import
