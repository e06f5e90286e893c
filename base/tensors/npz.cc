// A .npz file is a zip archive of .npy files.

#include <zlib.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <set>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/numpy_formats.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

constexpr uint64_t kLocalHeader = 0x04034b50, kCentralHeader = 0x02014b50;
constexpr uint64_t kEnd = 0x06054b50, kEnd64 = 0x06064b50, kEnd64Locator = 0x07064b50;
constexpr uint64_t kStored = 0, kDeflated = 8;
constexpr uint64_t kZip64Tag = 1, kZip64Version = 45;
constexpr uint64_t kSeeZip64 = 0xffffffff;
constexpr uint64_t kEncryptedFlag = 1, kUtf8Flag = 0x800;

// Bytes of the archive, read with every bound checked.
struct Span {
  std::string_view bytes;
  const std::string& where;

  [[noreturn]] void refuseDamage() const {
    refuse(where, ": the .npz archive is cut off or damaged");
  }
  Span part(uint64_t offset, uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset) refuseDamage();
    return {bytes.substr(offset, size), where};
  }
  uint64_t number(uint64_t offset, uint64_t width) const {
    return fromLittleEndian(part(offset, width).bytes);
  }
  Span record(uint64_t offset, uint64_t size, uint64_t signature) const {
    if (number(offset, 4) != signature) refuseDamage();
    return part(offset, size);
  }
};

struct Member {
  std::string name;
  uint64_t flags, method, checksum, packedSize, size, offset;
};

void readZip64Fields(const Span& extra, Member& member) {
  for (uint64_t at = 0; at + 4 <= extra.bytes.size(); at += 4 + extra.number(at + 2, 2)) {
    if (extra.number(at, 2) != kZip64Tag) continue;
    const Span values = extra.part(at + 4, extra.number(at + 2, 2));
    uint64_t next = 0;
    for (uint64_t* field : {&member.size, &member.packedSize, &member.offset}) {
      if (*field == kSeeZip64) *field = values.number(8 * next++, 8);
    }
  }
}

std::vector<Member> listMembers(const Span& zip) {
  if (zip.bytes.size() < 22) zip.refuseDamage();
  const size_t end = zip.bytes.rfind(toLittleEndian(kEnd, 4), zip.bytes.size() - 22);
  const Span last = zip.record(end, 22, kEnd);
  uint64_t count = last.number(10, 2), size = last.number(12, 4), at = last.number(16, 4);
  if (end >= 20 && zip.number(end - 20, 4) == kEnd64Locator) {
    const Span last64 = zip.record(zip.number(end - 12, 8), 56, kEnd64);
    count = last64.number(32, 8);
    size = last64.number(40, 8);
    at = last64.number(48, 8);
  }
  const Span directory = zip.part(at, size);
  std::vector<Member> members;
  for (at = 0; at < size;) {
    const Span header = directory.record(at, 46, kCentralHeader);
    const uint64_t nameSize = header.number(28, 2), extraSize = header.number(30, 2);
    members.push_back({std::string(directory.part(at + 46, nameSize).bytes), header.number(8, 2),
                       header.number(10, 2), header.number(16, 4), header.number(20, 4),
                       header.number(24, 4), header.number(42, 4)});
    readZip64Fields(directory.part(at + 46 + nameSize, extraSize), members.back());
    at += 46 + nameSize + extraSize + header.number(32, 2);
  }
  if (members.size() != count) zip.refuseDamage();
  return members;
}

// A false size allocates nothing, and ends the work as soon as it is passed.
void inflateMember(const Span& packed, uint64_t size,
                   const std::function<void(std::string_view)>& take) {
  constexpr size_t kStep = 1 << 18;
  std::string bytes(kStep, '\0');
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail("zlib could not start");
  const std::unique_ptr<z_stream, int (*)(z_streamp)> closer(&stream, inflateEnd);
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= size) {
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_out = kStep;
    stream.next_in =
        reinterpret_cast<Bytef*>(const_cast<char*>(packed.bytes.data())) + stream.total_in;
    stream.avail_in = std::min(kStep, packed.bytes.size() - stream.total_in);
    status = inflate(&stream, Z_NO_FLUSH);
    take(std::string_view(bytes).substr(0, kStep - stream.avail_out));
  }
  if (status != Z_STREAM_END) packed.refuseDamage();
}

NpzMember locateMember(const Span& zip, const Member& member) {
  const std::string what = concat(zip.where, ": member ", printable(member.name));
  if (member.flags & kEncryptedFlag) refuse(what, " is encrypted");
  if (member.method != kStored && member.method != kDeflated) {
    refuse(what, " uses compression method ", member.method, "; save it with numpy.savez");
  }
  const Span header = zip.record(member.offset, 30, kLocalHeader);
  if (zip.part(member.offset + 30, header.number(26, 2)).bytes != member.name) zip.refuseDamage();
  const Span packed =
      zip.part(member.offset + 30 + header.number(26, 2) + header.number(28, 2), member.packedSize);
  return {
      .name = member.name.substr(0, member.name.size() - (member.name.ends_with(".npy") ? 4 : 0)),
      .where = what,
      .packed = packed.bytes,
      .isDeflated = member.method == kDeflated,
      .size = member.size,
      .checksum = static_cast<uint32_t>(member.checksum)};
}

// Each field is a value and its width.
std::string fields(std::initializer_list<std::pair<uint64_t, size_t>> list) {
  std::string bytes;
  for (const auto& [value, width] : list) bytes += toLittleEndian(value, width);
  return bytes;
}

}  // namespace

bool isNpz(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");
}

std::vector<NpzMember> listNpz(std::string_view file, const std::string& where) {
  const Span zip{file, where};
  std::vector<NpzMember> members;
  std::set<std::string> names;
  for (const Member& member : listMembers(zip)) {
    members.push_back(locateMember(zip, member));
    if (!names.insert(members.back().name).second) {
      refuse(where, ": two tensors are named ", printable(members.back().name));
    }
  }
  return members;
}

void unpack(const NpzMember& member, const std::function<void(std::string_view)>& take) {
  const Span packed{member.packed, member.where};
  uint64_t size = 0, checksum = 0;
  const auto count = [&](std::string_view part) {
    size += part.size();
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
    take(part);
  };
  if (member.isDeflated) {
    inflateMember(packed, member.size, count);
  } else {
    count(member.packed);
  }
  if (size != member.size || checksum != member.checksum) packed.refuseDamage();
}

std::vector<HostTensor> parseNpz(std::string_view file, const std::string& where) {
  std::vector<HostTensor> tensors;
  for (const NpzMember& member : listNpz(file, where)) {
    std::string inflated;
    unpack(member, [&](std::string_view part) {
      if (member.isDeflated) inflated += part;
    });
    tensors.push_back(parseNpy(member.isDeflated ? inflated : member.packed, member.where));
    tensors.back().name = member.name;
  }
  return tensors;
}

// Always zip64, so that small files take the path that large ones need.
void writeNpz(const std::vector<HostTensor>& tensors, AtomicFile& file) {
  constexpr uint64_t kEarliestDate = 0x21;
  std::string directory;
  uint64_t offset = 0;
  for (const HostTensor& tensor : tensors) {
    const std::string name = tensor.name + ".npy", bytes = toNpy(tensor);
    const std::string common =
        fields({{kZip64Version, 2}, {isUtf8(name) ? kUtf8Flag : 0, 2}, {kStored, 2}, {0, 2}}) +
        fields({{kEarliestDate, 2},
                {crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()), 4},
                {kSeeZip64, 4},
                {kSeeZip64, 4}}) +
        fields({{name.size(), 2}});
    const std::string sizes = fields({{bytes.size(), 8}, {bytes.size(), 8}});
    const std::string header = fields({{kLocalHeader, 4}}) + common + fields({{20, 2}}) + name +
                               fields({{kZip64Tag, 2}, {16, 2}}) + sizes;
    directory += fields({{kCentralHeader, 4}, {kZip64Version, 2}}) + common +
                 fields({{28, 2}, {0, 2}, {0, 8}, {kSeeZip64, 4}}) + name +
                 fields({{kZip64Tag, 2}, {24, 2}}) + sizes + fields({{offset, 8}});
    file.append(header);
    file.append(bytes);
    offset += header.size() + bytes.size();
  }
  const uint64_t count = tensors.size();
  file.append(directory);
  // Readers recognise an empty archive by its starting with the plain end record.
  if (count > 0) {
    file.append(fields({{kEnd64, 4}, {44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}) +
                fields({{count, 8}, {count, 8}, {directory.size(), 8}, {offset, 8}}) +
                fields({{kEnd64Locator, 4}, {0, 4}, {offset + directory.size(), 8}, {1, 4}}));
  }
  const uint64_t shortCount = std::min<uint64_t>(count, 0xffff);
  file.append(fields({{kEnd, 4}, {0, 4}, {shortCount, 2}, {shortCount, 2}}) +
              fields({{directory.size(), 4}, {std::min(offset, kSeeZip64), 4}, {0, 2}}));
}

}  // namespace partita
