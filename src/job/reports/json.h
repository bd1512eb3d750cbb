// The lines of JSON in a run's metrics and trace. Only json.cc includes nlohmann-json, which is
// slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace cleat::internal::job {

using JsonObject = std::vector<std::pair<std::string, std::variant<std::string, double, int64_t>>>;

// A number that is not finite becomes null, and bytes that are not UTF-8 become U+FFFD.
std::string ToJson(const JsonObject& object);

bool IsUtf8(const std::string& text);

}  // namespace cleat::internal::job
