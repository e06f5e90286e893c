#pragma once

// Keeps a command from writing over what it reads, or over a checkpoint.

#include <filesystem>
#include <string_view>

namespace partita {

// In a folder that `compile` or `checkpoint export` wrote: a heading, then a line for each entry.
constexpr const char* kFolderListName = "files.txt";
constexpr std::string_view kFolderListStart = "# What `partita ";

// Whether `path` is `outer` or lies in it, through whatever links. Neither need exist.
bool liesWithin(const std::filesystem::path& path, const std::filesystem::path& outer);

// Refuses an output that is `input` or lies in it. `what` says what that is to the user. Writing
// to a device or a pipe destroys nothing, and passes.
void requireApart(std::string_view flag, const std::filesystem::path& output,
                  const std::filesystem::path& input, std::string_view what);

// Refuses an output that is the index of any weight checkpoint, or lies among its shards.
void requireOutsideCheckpoints(std::string_view flag, const std::filesystem::path& output);

// Refuses an output that is `checkpoint`, which need not exist yet, or has a name in it that saving
// uses. Other files may lie there.
void requireUnreserved(std::string_view flag, const std::filesystem::path& output,
                       const std::filesystem::path& checkpoint);

}  // namespace partita
