// Small helpers for text that people read and write. None depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/require.h"

namespace cleat::internal {

std::string Lowercase(std::string_view text);  // ASCII only.
std::string_view Trim(std::string_view text);

// Prints as "600 KiB" or "1.5 GiB": rounded, for people.
struct ByteCount {
  uint64_t bytes;
};
std::string ToString(ByteCount count);

// Reads "4096", "4 GB" or "1.5gib". KB, MB, GB and TB are powers of 1000; KiB to TiB of 1024.
std::optional<uint64_t> ParseBytes(std::string_view text);

// The one of `names` that `word` may be a slip for; empty if none is near.
std::string Nearest(std::string_view word, const std::vector<std::string>& names);

// Keeps a list for a message short: no repeats, and "..." in place of all after a dozen.
void AddToShortList(std::vector<std::string>& names, const std::string& name);

}  // namespace cleat::internal

CLEAT_FORMAT_WITH_TO_STRING(cleat::internal::ByteCount);
