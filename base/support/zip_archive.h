#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/support/files.h"

struct zip;

namespace partita {

struct ZipMember {
  std::string name;
  std::string where;  // Starts a refusal.
  uint64_t index = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;
  std::optional<int64_t> offset;  // In the file, unless it is compressed or empty.
};

// For refusals.
struct ZipKind {
  const char* extension = nullptr;
  const char* writer = nullptr;
};

// Holds no member in memory.
class ZipArchive {
 public:
  // Refuses a damaged directory, and encrypted members.
  ZipArchive(const std::filesystem::path& path, ZipKind kind);

  const std::vector<ZipMember>& members() const { return members_; }
  // Hands over the member in parts, and then refuses it if its size or checksum is wrong.
  void unpack(const ZipMember& member, const std::function<void(std::string_view)>& take) const;

 protected:
  std::vector<ZipMember> members_;

 private:
  ZipKind kind_;
  InputFile file_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

}  // namespace partita
