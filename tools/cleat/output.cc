#include "output.h"

#include <fmt/format.h>

#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "cleat/error.h"
#include "cleat/log.h"

namespace cleat::command {
namespace {

bool status_is_shown = false;

void ClearStatus() {
  if (std::exchange(status_is_shown, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

void PrintLine(std::string_view text) {
  ClearStatus();
  const bool written = std::puts(std::string(text).c_str()) >= 0 && std::fflush(stdout) == 0;
  if (!written) throw Error("cannot write to standard output");
}

std::string ToJson(const JsonObject& object) {
  nlohmann::ordered_json json;
  for (const auto& [key, value] : object) {
    std::visit([&json, &name = key](const auto& held) { json[name] = held; }, value);
  }
  // Names come from drivers and paths from users, and need not be valid UTF-8.
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

void PrintJson(const JsonObject& object) { PrintLine(ToJson(object)); }

void PrintMessage(std::string_view text) {
  ClearStatus();
  std::fputs(fmt::format("cleat: {}\n", text).c_str(), stderr);
}

void ShowLogMessages() {
  SetLogHandler([](LogLevel level, std::string_view text) {
    PrintMessage(fmt::format("{}{}", level == LogLevel::kWarning ? "warning: " : "", text));
  });
}

void ShowStatus(std::string_view text) {
  std::fputs(fmt::format("\r{}\x1b[K", text).c_str(), stderr);
  status_is_shown = true;
}

}  // namespace cleat::command
