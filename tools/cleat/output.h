// Results go to standard output; messages and the status line go to standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace cleat::command {

using JsonValue = std::variant<std::string, double, int64_t, std::vector<std::string>,
                               std::vector<double>, std::vector<int>>;
using JsonObject = std::vector<std::pair<std::string, JsonValue>>;

// A number that is not finite becomes null.
std::string ToJson(const JsonObject& object);

// As "600 KiB" or "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// Both throw if standard output cannot be written.
void PrintLine(std::string_view text);
void PrintJson(const JsonObject& object);

void PrintMessage(std::string_view text);
void ShowLogMessages();

// A line on the terminal that the next one, or any other output, replaces.
void ShowStatus(std::string_view text);

}  // namespace cleat::command
