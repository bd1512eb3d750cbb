// Formatted errors and log messages.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "cleat/dtype.h"
#include "cleat/error.h"
#include "cleat/log.h"
#include "cleat/shape.h"

// Lets fmt print a type through its ToString. A macro, because fmt needs a specialisation per type.
#define CLEAT_FORMAT_WITH_TO_STRING(Type)                              \
  template <>                                                          \
  struct fmt::formatter<Type> : fmt::formatter<fmt::string_view> {     \
    auto format(const Type& value, format_context& context) const {    \
      return formatter<string_view>::format(ToString(value), context); \
    }                                                                  \
  }

CLEAT_FORMAT_WITH_TO_STRING(cleat::DType);
CLEAT_FORMAT_WITH_TO_STRING(cleat::Shape);

namespace cleat::internal {

template <typename Exception = InvalidArgument, typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw Exception(fmt::format(format, std::forward<Args>(args)...));
}

// Formats only when it fails.
template <typename Exception = InvalidArgument, typename... Args>
void Require(bool ok, fmt::format_string<Args...> format, Args&&... args) {
  if (!ok) Fail<Exception>(format, std::forward<Args>(args)...);
}

void LogText(LogLevel level, std::string_view text);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  LogText(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cleat::internal
