// PARTITA_READER=NAME fuzzer CORPUS [libFuzzer's options]. Without the variable it lists the names.

#include <cstdlib>
#include <iostream>

#include "base/support/error.h"
#include "base/support/files.h"
#include "tests/fuzz/readers.h"

namespace {

const partita::fuzz::Reader* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const char* name = std::getenv("PARTITA_READER");
  for (const partita::fuzz::Reader& reader : partita::fuzz::readers()) {
    if (name == nullptr) std::cout << reader.name << '\n';
    if (name != nullptr && reader.name == name) chosen = &reader;
  }
  if (chosen == nullptr || *argc < 2) std::exit(name == nullptr ? 0 : 2);
  const std::filesystem::path corpus = (*argv)[1];
  if (!is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& sample : chosen->samples()) {
    partita::writeFileAtomically(corpus / partita::concat("sample", number++), sample);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    chosen->read({bytes, size});
  } catch (const partita::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
