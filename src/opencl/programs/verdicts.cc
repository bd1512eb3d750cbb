#include "opencl/programs/verdicts.h"

#include <bit>

#include "base/require.h"
#include "device/deferral/compiler_use.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {

std::string Verdicts::Failure(const std::string& key, const std::function<std::string()>& subject,
                              const std::function<void()>& check, bool is_quiet) {
  if (skips_checks) return {};
  Verdict verdict;
  std::unique_lock lock(mutex_);
  if (const auto found = verdicts_.find(key); found != verdicts_.end()) {
    Verdict& known = found->second;
    if (known.is_final || !std::has_single_bit(++known.uses)) return known.failure;
    verdict.uses = known.uses;
  }
  lock.unlock();
  try {
    check();
  } catch (const CompilePostponed&) {
    lock.lock();
    if (verdict.uses > 0) verdicts_[key].uses = verdict.uses - 1;  // The retry is still due.
    throw;
  } catch (const DeviceFailure& error) {
    const bool is_limit = dynamic_cast<const GroupTooLarge*>(&error) != nullptr;
    verdict.is_final = dynamic_cast<const LastingFailure*>(&error) != nullptr;
    verdict.failure = fmt::format("{} {}: {}", subject(),
                                  is_limit ? "does not fit" : "failed its check", error.what());
    Log(is_limit || is_quiet || verdict.uses > 0 ? LogLevel::kInfo : LogLevel::kWarning,
        "passing over a kernel: {}", verdict.failure);
  }
  lock.lock();
  return (verdicts_[key] = verdict).failure;
}

}  // namespace cleat::internal::opencl
