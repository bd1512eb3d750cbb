// The one place where bytes become text.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace cleat::internal {

inline constexpr size_t kMaxTextFileBytes = 1 << 20;

bool HasByteOrderMark(std::string_view bytes);

// The text in UTF-8, with no byte-order mark and with '\n' for line ends. `bytes` are in the
// encoding that their mark declares, UTF-8, UTF-16 or UTF-32, or else in UTF-8. That needs no
// conversion, so its bytes pass as they are: comments, paths and a corpus's tokens may be any.
// Throws InvalidArgument, which starts with `name`.
std::string DecodeText(std::string_view bytes, std::string_view name);

// As much of that as is valid, for telling a file's format by its first bytes.
std::string DecodeStart(std::string_view bytes);

// A spec, job or table, decoded. Throws InvalidArgument.
std::string ReadTextFile(const std::filesystem::path& path);

}  // namespace cleat::internal
