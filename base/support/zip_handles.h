#pragma once

// Owners of libzip's objects.

#include <zip.h>

#include <memory>

namespace partita {

using ZipSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t() { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

// The source outlives the archive, which takes a reference of its own.
inline zip_t* openArchive(const ZipSource& source, int flags, ZipError& error) {
  zip_t* archive = source ? zip_open_from_source(source.get(), flags, &error) : nullptr;
  if (archive) zip_source_keep(source.get());
  return archive;
}

}  // namespace partita
