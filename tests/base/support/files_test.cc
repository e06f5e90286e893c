#include "base/support/files.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/support/text.h"
#include "tests/base/tensors/tensors.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

class Files : public testing::Test {
 protected:
  int64_t entryCount() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  const TemporaryFolder folder;
  const fs::path file = folder.path() / "a file";
};

TEST_F(Files, AreReplacedOnlyOnCommit) {
  writeFileAtomically(file, "old");
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  AtomicFile(file).append("abandoned");
  EXPECT_EQ(entryCount(), 1);

  AtomicFile replacement(file);
  replacement.append("ne");
  replacement.append("w");
  EXPECT_EQ(readFile(file), "old");
  replacement.commit();
  EXPECT_EQ(readFile(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(entryCount(), 1);
}

TEST_F(Files, AreWrittenThroughASymbolicLinkButNotAHardOne) {
  writeFileAtomically(file, "old");
  fs::create_symlink(file, folder.path() / "soft");
  fs::create_hard_link(file, folder.path() / "hard");
  writeFileAtomically(folder.path() / "soft", "new");
  EXPECT_TRUE(fs::is_symlink(folder.path() / "soft"));
  EXPECT_EQ(readFile(file), "new");
  EXPECT_EQ(readFile(folder.path() / "hard"), "old");
}

TEST_F(Files, ThatCannotBeWrittenAreRefusedAtOnce) {
  for (const fs::path& path : {folder.path(), folder.path() / "absent/x", fs::path()}) {
    EXPECT_THAT(refusalOf([&] { const AtomicFile unfit(path); }),
                mentions(path.string(), "cannot be written"));
  }
}

TEST_F(Files, ThatAreNotWhatTheySeemAreRefusedByName) {
  const auto refusal = [](const fs::path& path) { return refusalOf([&] { readFile(path); }); };
  EXPECT_THAT(refusal(file), mentions("a file", "cannot be read"));
  EXPECT_THAT(refusal(folder.path()), mentions("is a folder"));
  writeFileAtomically(file, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(refusal(file), mentions("a file", "LFS"));
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal(folder.path() / "pipe"), mentions("not a regular file"));
}

TEST_F(Files, AreReadInPartsAndNotPastTheirEnd) {
  writeFileAtomically(file, "abcdef");
  EXPECT_EQ(MappedFile(file).bytes(), "abcdef");
  std::string part(3, ' ');
  InputFile(file).read(2, 3, part.data());
  EXPECT_EQ(part, "cde");
  EXPECT_THAT(refusalOf([&] { InputFile(file).read(4, 3, part.data()); }), mentions("cut off"));
}

TEST(TemporaryFolder, TakesItsContentsWithIt) {
  fs::path path;
  {
    const TemporaryFolder folder;
    path = folder.path();
    writeFileAtomically(path / "x", "x");
  }
  EXPECT_FALSE(fs::exists(path));
}

TEST(Printable, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("层 é/😀"), "层 é/😀");
  EXPECT_EQ(printable("a\n\x1b[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(printable("\xed\xa0\x80\xe5"), "\\xed\\xa0\\x80\\xe5");
}

}  // namespace
}  // namespace partita
