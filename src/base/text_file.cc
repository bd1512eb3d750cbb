#include "base/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/text.h"

namespace cleat::internal {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  const char* name;  // As iconv knows it.
};

// UTF-32LE comes first because its mark starts with that of UTF-16LE.
constexpr std::array kEncodings = {
    Encoding{"\xff\xfe\0\0"sv, "UTF-32LE"}, Encoding{"\0\0\xfe\xff"sv, "UTF-32BE"},
    Encoding{"\xff\xfe", "UTF-16LE"},       Encoding{"\xfe\xff", "UTF-16BE"},
    Encoding{"\xef\xbb\xbf", "UTF-8"},      Encoding{"", "UTF-8"}};

const Encoding& EncodingOf(std::string_view bytes) {
  return *std::ranges::find_if(kEncodings,
                               [&](const Encoding& each) { return bytes.starts_with(each.mark); });
}

// Takes from `bytes` all that is valid in their encoding.
std::string TakeAsUtf8(std::string_view& bytes) {
  const Encoding& encoding = EncodingOf(bytes);
  bytes.remove_prefix(encoding.mark.size());
  if (encoding.name == "UTF-8"sv) return std::string(std::exchange(bytes, {}));

  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());  // iconv only reads it.
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding.name);
  Require<Error>(reinterpret_cast<intptr_t>(converter) != -1,
                 "This system's iconv cannot convert {}", encoding.name);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  bytes.remove_prefix(bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

std::string WithUnixLineEnds(std::string text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

}  // namespace

bool HasByteOrderMark(std::string_view bytes) { return !EncodingOf(bytes).mark.empty(); }

std::string DecodeText(std::string_view bytes, std::string_view name) {
  std::string_view unread = bytes;
  std::string text = WithUnixLineEnds(TakeAsUtf8(unread));
  if (!unread.empty()) {
    Fail("{}:{}: is not valid {}, which its byte-order mark declares", name,
         1 + std::ranges::count(text, '\n'), EncodingOf(bytes).name);
  }
  return text;
}

std::string DecodeStart(std::string_view bytes) { return WithUnixLineEnds(TakeAsUtf8(bytes)); }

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
  std::string text = DecodeText(bytes, path.string());
  Require(text.find('\0') == std::string::npos,
          "{}: is not text in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark", path.string());
  return text;
}

}  // namespace cleat::internal
