#include "base/text_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/os.h"
#include "base/text.h"

namespace cleat::internal {

std::string ReadTextFile(const std::filesystem::path& path) {
  std::error_code ignored;
  Require(!std::filesystem::is_directory(path, ignored), "{}: is a folder, not a file",
          path.string());
  std::ifstream file(path, std::ios::binary);
  const int cause = errno;
  Require(file.is_open(), "{}: cannot open: {}", path.string(),
          std::generic_category().message(cause));
  std::string bytes(kMaxTextFileBytes + 1, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  Require(!file.bad(), "{}: cannot read it", path.string());
  Require(bytes.size() <= kMaxTextFileBytes, "{}: a spec, job or table may be at most {}",
          path.string(), ByteCount{kMaxTextFileBytes});
  if (IsUtf16(bytes)) bytes = os::Utf16ToUtf8(bytes).value_or(std::string(1, '\0'));
  Require(bytes.find('\0') == std::string::npos,
          "{}: is not text in UTF-8, or in UTF-16 with a byte-order mark", path.string());
  return bytes;
}

std::string NormalizeText(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string normal;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) normal += text[i] == '\r' ? '\n' : text[i];
  }
  return normal;
}

}  // namespace cleat::internal
