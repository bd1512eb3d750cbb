// Knows the files that people give in place of those that cleat reads. Each function returns what
// the file is and how to make one that will do, or nothing if it cannot tell.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace cleat::internal {

inline constexpr size_t kBytesThatTellFormat = 512;

// From a signature with which no text or bare integers would start.
std::string_view RecogniseFormat(std::string_view start);

// From weaker signs, which only explain why a file had none of the headers that cleat reads.
std::string_view GuessFormat(std::string_view start);

std::string DescribeFolder(const std::filesystem::path& folder);

}  // namespace cleat::internal
