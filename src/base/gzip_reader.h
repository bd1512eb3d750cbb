#pragma once

#include <zlib.h>

#include <cstdint>
#include <fstream>
#include <optional>
#include <vector>

namespace cleat::internal {

// Unzips a file of one or more gzip members, and ignores padding after the last. zlib's own gzread
// can miss a lost checksum, and its versions differ in what they do at the end of a file.
class GzipReader {
 public:
  explicit GzipReader(std::ifstream file);
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader() { inflateEnd(&stream_); }

  // Gives fewer than `size` bytes only at the end, when every checksum has been checked. Empty if
  // the file is cut short or damaged.
  std::optional<uint32_t> Read(char* bytes, uint32_t size);

 private:
  std::ifstream file_;
  std::vector<char> input_;
  z_stream stream_{};
  bool member_ended_ = false;
};

}  // namespace cleat::internal
