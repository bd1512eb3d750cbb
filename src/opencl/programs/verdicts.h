#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

namespace cleat::internal::opencl {

// Set only by the test that lists the kernels of a device which is not there, and so runs none.
inline bool skips_checks = false;

// What came of checking kernels against known cases, on one driver.
class Verdicts {
 public:
  // Why the check for `key` failed; empty if it passed. `check` fails by throwing DeviceFailure,
  // which is logged with what `subject` gives, as a warning unless it `is_quiet`. It runs once,
  // unless the failure may pass, as a lack of resources does: then it runs again after 1, 2, 4, ...
  // further calls.
  std::string Failure(const std::string& key, const std::function<std::string()>& subject,
                      const std::function<void()>& check, bool is_quiet);

 private:
  struct Verdict {
    std::string failure;
    bool is_final = true;
    uint64_t uses = 0;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Verdict> verdicts_;
};

}  // namespace cleat::internal::opencl
