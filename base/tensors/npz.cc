#include "base/tensors/npz.h"

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/support/zip_handles.h"
#include "base/tensors/npy.h"

namespace partita {
namespace {

constexpr std::string_view kExtension = ".npy";
constexpr std::string_view kEmptyArchiveStart = "PK\5\6";
constexpr size_t kEmptyArchiveSize = 22;

}  // namespace

bool isNpz(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with(kEmptyArchiveStart);
}

NpzArchive::NpzArchive(const std::filesystem::path& path)
    : ZipArchive(path, {".npz", "numpy.savez"}) {
  std::set<std::string> names;
  for (ZipMember& member : members_) {
    if (member.size == 0) refuse(member.where, " is empty or cut off");
    if (member.name.ends_with(kExtension))
      member.name.resize(member.name.size() - kExtension.size());
    if (!names.insert(member.name).second) {
      refuse(printable(path.string()), ": two tensors are named ", printable(member.name));
    }
  }
}

std::vector<HostTensor> readNpz(const std::filesystem::path& path, std::string_view bytes) {
  const NpzArchive archive(path);
  std::vector<HostTensor> tensors;
  for (const ZipMember& member : archive.members()) {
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
  const ZipSource whole(zip_source_buffer_create(nullptr, 0, 0, &error), zip_source_free);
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
    const ZipSource source(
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
  std::string part(1 << 20, '\0');
  while (const int64_t count = zip_source_read(whole.get(), part.data(), part.size())) {
    require(count > 0);
    file.append(std::string_view(part).substr(0, count));
  }
}

}  // namespace partita
