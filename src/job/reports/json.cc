#include "job/reports/json.h"

#include <nlohmann/json.hpp>

namespace cleat::internal::job {

std::string ToJson(const JsonObject& object) {
  nlohmann::ordered_json json;
  for (const auto& [key, value] : object) {
    std::visit([&json, &name = key](const auto& held) { json[name] = held; }, value);
  }
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

bool IsUtf8(const std::string& text) {
  try {
    return !nlohmann::ordered_json(text).dump().empty();
  } catch (const nlohmann::ordered_json::type_error&) {
    return false;
  }
}

}  // namespace cleat::internal::job
