#include "cleat/log.h"

#include <cstdio>
#include <mutex>
#include <utility>

#include "base/fork.h"
#include "base/require.h"

namespace cleat {
namespace {

std::mutex handler_mutex;

// The threads that build kernels log, and do not live on in a child to release the lock.
[[maybe_unused]] const bool kIsHeldAcrossForks = internal::HoldAcrossForks<handler_mutex>();

// Never destroyed, because a global device may log while the process exits.
LogHandler& Handler() {
  static auto* handler = new LogHandler;
  return *handler;
}

}  // namespace

LogHandler SetLogHandler(LogHandler handler) {
  const std::lock_guard lock(handler_mutex);
  return std::exchange(Handler(), std::move(handler));
}

void internal::LogText(LogLevel level, std::string_view text) {
  std::unique_lock lock(handler_mutex);
  const LogHandler handler = Handler();
  lock.unlock();
  if (handler) {
    handler(level, text);
  } else if (level == LogLevel::kWarning) {
    std::fputs(fmt::format("cleat: warning: {}\n", text).c_str(), stderr);
  }
}

}  // namespace cleat
