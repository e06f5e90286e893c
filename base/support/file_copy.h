#pragma once

#include <filesystem>

namespace partita {

// Makes the new file `to` a clone or a copy, so that a later change to one never shows in the
// other. Unlike std::filesystem's, its errors name their cause, such as a full disk.
void copyFile(const std::filesystem::path& from, const std::filesystem::path& to);

// Copies all that `from` holds into the existing folder `to`.
void copyFolder(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace partita
