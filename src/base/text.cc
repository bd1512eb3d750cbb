#include "base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

namespace cleat::internal {
namespace {

// The fewest letters to add, drop or change.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlank(" \t\r\n\0", 5);
  const size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::string ToString(ByteCount count) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(count.bytes);
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

std::optional<uint64_t> ParseBytes(std::string_view text) {
  text = Trim(text);
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc()) return std::nullopt;

  const std::string unit = Lowercase(Trim({rest, end}));
  if (!unit.empty() && unit != "b") {
    const size_t prefix = std::string_view("kmgt").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (prefix == std::string_view::npos || (suffix != "b" && suffix != "ib")) return std::nullopt;
    number *= std::pow(suffix == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
  }
  if (!(number >= 0 && number < 0x1p63)) return std::nullopt;
  return std::llround(number);
}

std::string Nearest(std::string_view word, const std::vector<std::string>& names) {
  const std::string lower = Lowercase(word);
  std::string nearest;
  size_t least = SIZE_MAX;
  for (const std::string& name : names) {
    const size_t distance = EditDistance(lower, name);
    const bool is_part =
        std::min(lower.size(), name.size()) >= 3 &&
        (name.find(lower) != std::string::npos || lower.find(name) != std::string::npos);
    if (distance >= least || (2 * distance > lower.size() && !is_part)) continue;
    nearest = name;
    least = distance;
  }
  return nearest;
}

void AddToShortList(std::vector<std::string>& names, const std::string& name) {
  constexpr size_t kMostNames = 12;
  if (names.size() > kMostNames || std::count(names.begin(), names.end(), name) > 0) return;
  names.push_back(names.size() < kMostNames ? name : "...");
}

}  // namespace cleat::internal
