#pragma once

#include <functional>
#include <string_view>

namespace cleat {

enum class LogLevel {
  kInfo,     // A choice that was made for you, or a long compile.
  kWarning,  // Something failed, and cleat went on by a slower way.
};

using LogHandler = std::function<void(LogLevel, std::string_view)>;

// Replaces the process's log handler and returns the previous one. A handler may be called from any
// thread and with cleat's locks held, so it must neither throw nor call cleat. An empty one
// restores the default, which prints warnings to standard error.
LogHandler SetLogHandler(LogHandler handler);

}  // namespace cleat
