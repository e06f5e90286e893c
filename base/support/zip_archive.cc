#include "base/support/zip_archive.h"

#include <algorithm>

#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/support/zip_handles.h"

namespace partita {
namespace {

using OpenMember = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

constexpr uint64_t kAtOnce = 1 << 20;

[[noreturn]] void refuseArchive(const std::string& where, zip_error_t* error, ZipKind kind) {
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_MEMORY:
    case ZIP_ER_READ:
      fail(where, ": reading failed: ", zip_error_strerror(error));
    case ZIP_ER_NOPASSWD:
    case ZIP_ER_ENCRNOTSUPP:
      refuse(where, " is encrypted");
    case ZIP_ER_COMPNOTSUPP:
      refuse(where, " uses an unknown compression method; save it with ", kind.writer);
    default:
      refuse(where, ": the ", kind.extension, " archive is cut off or damaged (",
             zip_error_strerror(error), ")");
  }
}

[[noreturn]] void refuseContents(const ZipMember& member) {
  refuse(member.where, " is damaged: it does not match its checksum");
}

OpenMember openMember(zip_t* archive, const ZipMember& member, ZipKind kind,
                      zip_flags_t flags = 0) {
  OpenMember opened(zip_fopen_index(archive, member.index, flags), zip_fclose);
  if (!opened) refuseArchive(member.where, zip_get_error(archive), kind);
  return opened;
}

// libzip has no call for a member's offset, but it does not read ahead.
int64_t offsetOf(zip_t* archive, zip_source_t* source, const ZipMember& member, ZipKind kind) {
  char first = 0;
  if (zip_fread(openMember(archive, member, kind, ZIP_FL_COMPRESSED).get(), &first, 1) != 1) {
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

ZipMember findMember(const InputFile& file, zip_t* archive, zip_source_t* source, uint64_t index,
                     const std::string& where, ZipKind kind) {
  zip_stat_t facts;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &facts) != 0) {
    refuseArchive(where, zip_get_error(archive), kind);
  }
  const std::string name = facts.name;
  ZipMember member{.name = name,
                   .where = concat(where, ": member ", printable(name)),
                   .index = index,
                   .size = facts.size,
                   .checksum = facts.crc};
  if (facts.size == 0 && facts.comp_size == 0) return member;
  const int64_t offset = offsetOf(archive, source, member, kind);
  if (!isNamedBefore(file, offset, name)) refuse(member.where, " has a damaged name or header");
  if (facts.comp_method == ZIP_CM_STORE) {
    if (member.size > static_cast<uint64_t>(file.size() - offset))
      refuse(member.where, " is cut off");
    member.offset = offset;
  }
  return member;
}

}  // namespace

ZipArchive::ZipArchive(const std::filesystem::path& path, ZipKind kind)
    : kind_(kind), file_(path), archive_(nullptr, zip_discard) {
  const std::string where = printable(path.string());
  ZipError error;
  const ZipSource source(zip_source_file_create(path.c_str(), 0, 0, &error), zip_source_free);
  archive_.reset(openArchive(source, ZIP_RDONLY, error));
  if (!archive_) refuseArchive(where, &error, kind);
  for (int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    members_.push_back(findMember(file_, archive_.get(), source.get(), index, where, kind));
  }
}

void ZipArchive::unpack(const ZipMember& member,
                        const std::function<void(std::string_view)>& take) const {
  const OpenMember opened = openMember(archive_.get(), member, kind_);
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

}  // namespace partita
