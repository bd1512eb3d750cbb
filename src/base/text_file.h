#pragma once

#include <filesystem>
#include <string>

namespace cleat::internal {

inline constexpr size_t kMaxTextFileBytes = 1 << 20;

// A spec, job or table as UTF-8, whether it was saved as that or as UTF-16. Throws InvalidArgument.
std::string ReadTextFile(const std::filesystem::path& path);

inline bool IsUtf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

// Drops a byte-order mark, and ends every line with '\n' alone.
std::string NormalizeText(std::string_view text);

}  // namespace cleat::internal
