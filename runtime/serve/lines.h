#pragma once

// Lines of text that come and go while the program works: files, pipes and terminals alike.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace partita::runtime {

// A file descriptor. The path "-" is standard input or output.
class OpenFile {
 public:
  // Does not wait for a pipe's writer.
  static OpenFile forReading(const std::string& path);
  // Empties a file.
  static OpenFile forWriting(const std::string& path);
  OpenFile(OpenFile&& other) noexcept;
  ~OpenFile();

  // Whether a read would return at once.
  bool hasInput() const;
  // Appends what is there, and waits if that is nothing. False at the end.
  bool readInto(std::string& text) const;
  // If it fails, a file is left as it was before the call.
  void write(std::string_view text) const;

 private:
  OpenFile(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  int descriptor_;
  std::string name_;
};

// Refuses, and changes nothing, unless `input` can be read and `output` written without harm to it.
void checkPaths(const std::optional<std::string>& input, const std::optional<std::string>& output);

class LineReader {
 public:
  // A longer line is cut to one byte more.
  LineReader(OpenFile file, size_t longestLine)
      : file_(std::move(file)), longestLine_(longestLine) {}

  // The next line that is not blank. Nothing at the end, or if it is not there yet and `waits` is
  // false.
  std::optional<std::string> next(bool waits);
  // Of that line, from 1.
  int64_t lineNumber() const { return lineNumber_; }
  bool hasEnded() const { return hasEnded_; }

 private:
  bool completeLine(bool waits);

  OpenFile file_;
  size_t longestLine_;
  std::string chunk_, line_;
  size_t taken_ = 0;  // Of the chunk.
  int64_t lineNumber_ = 0;
  bool hasEnded_ = false;
};

}  // namespace partita::runtime
