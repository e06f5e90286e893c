#include "base/tensors/npz.h"

#include <zip.h>

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/npy.h"

namespace partita {
namespace {

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
using OpenMember = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

constexpr std::string_view kExtension = ".npy";
constexpr std::string_view kEmptyArchiveStart = "PK\5\6";
constexpr size_t kEmptyArchiveSize = 22;
constexpr uint64_t kAtOnce = 1 << 20;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t() { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

[[noreturn]] void refuseArchive(const std::string& where, zip_error_t* error) {
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_MEMORY:
    case ZIP_ER_READ:
      fail(where, ": reading failed: ", zip_error_strerror(error));
    case ZIP_ER_NOPASSWD:
    case ZIP_ER_ENCRNOTSUPP:
      refuse(where, " is encrypted");
    case ZIP_ER_COMPNOTSUPP:
      refuse(where, " uses an unknown compression method; save it with numpy.savez");
    default:
      refuse(where, ": the .npz archive is cut off or damaged (", zip_error_strerror(error), ")");
  }
}

[[noreturn]] void refuseContents(const NpzMember& member) {
  refuse(member.where, " is damaged: it does not match its checksum");
}

// The source outlives the archive, which takes a reference of its own.
zip_t* openArchive(const Source& source, int flags, ZipError& error) {
  zip_t* archive = source ? zip_open_from_source(source.get(), flags, &error) : nullptr;
  if (archive) zip_source_keep(source.get());
  return archive;
}

OpenMember openMember(zip_t* archive, const NpzMember& member, zip_flags_t flags = 0) {
  OpenMember opened(zip_fopen_index(archive, member.index, flags), zip_fclose);
  if (!opened) refuseArchive(member.where, zip_get_error(archive));
  return opened;
}

// libzip has no call for a member's offset, but it does not read ahead.
int64_t offsetOf(zip_t* archive, zip_source_t* source, const NpzMember& member) {
  char first = 0;
  if (zip_fread(openMember(archive, member, ZIP_FL_COMPRESSED).get(), &first, 1) != 1) {
    refuse(member.where, " is empty or cut off");
  }
  return zip_source_tell(source) - 1;
}

// No checksum covers a name, but it is repeated before the member. libzip's own check of that,
// ZIP_CHECKCONS, also refuses sound files, such as those that `zip` writes to a pipe.
bool isNamedBefore(const InputFile& file, int64_t offset, std::string_view name) {
  constexpr int64_t kLongestExtraField = 0xffff;
  std::string before(std::min(offset, std::ssize(name) + kLongestExtraField), '\0');
  file.read(offset - std::ssize(before), std::ssize(before), before.data());
  return before.rfind(name) != std::string::npos;
}

NpzMember findMember(const InputFile& file, zip_t* archive, zip_source_t* source, uint64_t index,
                     const std::string& where) {
  zip_stat_t facts;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &facts) != 0) {
    refuseArchive(where, zip_get_error(archive));
  }
  std::string_view name = facts.name;
  NpzMember member{.where = concat(where, ": member ", printable(name)),
                   .index = index,
                   .size = facts.size,
                   .checksum = facts.crc};
  const int64_t offset = offsetOf(archive, source, member);
  if (!isNamedBefore(file, offset, name)) refuse(member.where, " has a damaged name or header");
  if (facts.comp_method == ZIP_CM_STORE) {
    if (member.size > static_cast<uint64_t>(file.size() - offset))
      refuse(member.where, " is cut off");
    member.offset = offset;
  }
  if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
  member.name = name;
  return member;
}

}  // namespace

bool isNpz(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with(kEmptyArchiveStart);
}

NpzArchive::NpzArchive(const std::filesystem::path& path)
    : file_(path), archive_(nullptr, zip_discard) {
  const std::string where = printable(path.string());
  ZipError error;
  const Source source(zip_source_file_create(path.c_str(), 0, 0, &error), zip_source_free);
  archive_.reset(openArchive(source, ZIP_RDONLY, error));
  if (!archive_) refuseArchive(where, &error);
  std::set<std::string> names;
  for (int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const NpzMember& member =
        members_.emplace_back(findMember(file_, archive_.get(), source.get(), index, where));
    if (!names.insert(member.name).second) {
      refuse(where, ": two tensors are named ", printable(member.name));
    }
  }
}

void NpzArchive::unpack(const NpzMember& member,
                        const std::function<void(std::string_view)>& take) const {
  const OpenMember opened = openMember(archive_.get(), member);
  std::string part;
  uint32_t checksum = 0;
  for (uint64_t done = 0; done < member.size; done += part.size()) {
    part.resize(std::min(kAtOnce, member.size - done));
    // libzip would compute a checksum of its own, at a fraction of a disk's speed.
    if (member.offset) {
      file_.read(*member.offset + static_cast<int64_t>(done), std::ssize(part), part.data());
    } else if (zip_fread(opened.get(), part.data(), part.size()) != std::ssize(part)) {
      refuseContents(member);
    }
    checksum = checksumOf(part, checksum);
    take(part);
  }
  if (checksum != member.checksum) refuseContents(member);
}

std::vector<HostTensor> readNpz(const std::filesystem::path& path, std::string_view bytes) {
  const NpzArchive archive(path);
  std::vector<HostTensor> tensors;
  for (const NpzMember& member : archive.members()) {
    std::string inflated;
    archive.unpack(member, [&](std::string_view part) {
      if (!member.offset) inflated += part;
    });
    tensors.push_back(parseNpy(member.offset ? bytes.substr(*member.offset, member.size) : inflated,
                               member.where));
    tensors.back().name = member.name;
  }
  return tensors;
}

// libzip seeks as it writes, which a pipe cannot, so the archive is put together in memory.
void writeNpz(const std::vector<HostTensor>& tensors, AtomicFile& file) {
  if (tensors.empty()) {
    // libzip writes nothing for it.
    file.append(std::string(kEmptyArchiveStart).append(kEmptyArchiveSize - 4, '\0'));
    return;
  }
  ZipError error;
  const Source whole(zip_source_buffer_create(nullptr, 0, 0, &error), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(openArchive(whole, ZIP_TRUNCATE, error),
                                                   zip_discard);
  const auto require = [&](bool holds) {
    if (holds) return;
    fail("the .npz archive cannot be made: ",
         archive ? zip_strerror(archive.get()) : zip_error_strerror(zip_source_error(whole.get())));
  };
  if (!archive) fail("the .npz archive cannot be made: ", zip_error_strerror(&error));
  std::deque<NpyParts> files;  // Read when the archive closes.
  for (const HostTensor& tensor : tensors) {
    const NpyParts& npy = files.emplace_back(toNpy(tensor));
    const auto fragmentOf = [](std::string_view bytes) {
      return zip_buffer_fragment_t{reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())),
                                   bytes.size()};
    };
    const zip_buffer_fragment_t fragments[] = {fragmentOf(npy.head), fragmentOf(npy.rest)};
    const Source source(
        zip_source_buffer_fragment(archive.get(), fragments, npy.rest.empty() ? 1 : 2, 0),
        zip_source_free);
    require(source != nullptr);
    const int64_t index = zip_file_add(archive.get(), concat(tensor.name, kExtension).c_str(),
                                       source.get(), ZIP_FL_ENC_GUESS);
    require(index >= 0);
    zip_source_keep(source.get());
    // So that equal tensors give equal files.
    constexpr uint16_t kEarliestDate = 0x21;
    require(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
            zip_file_set_dostime(archive.get(), index, 0, kEarliestDate, 0) == 0);
  }
  require(zip_close(archive.get()) == 0);
  std::ignore = archive.release();

  require(zip_source_open(whole.get()) == 0);
  std::string part(kAtOnce, '\0');
  while (const int64_t count = zip_source_read(whole.get(), part.data(), part.size())) {
    require(count > 0);
    file.append(std::string_view(part).substr(0, count));
  }
}

}  // namespace partita
