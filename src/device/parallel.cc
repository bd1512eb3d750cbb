#include "device/parallel.h"

#include <omp.h>

#include <exception>
#include <vector>

#include "base/os.h"

namespace cleat::internal {
namespace {

// A child would wait for ever on the team that it was forked without. The parent starts a new one.
[[maybe_unused]] const bool kEndsTeamBeforeFork = [] {
  os::BeforeFork([] { omp_pause_resource_all(omp_pause_soft); });
  return true;
}();

}  // namespace

void RunInParts(int threads, int64_t count, int64_t parts,
                const std::function<void(int64_t, int64_t)>& body) {
  std::vector<std::exception_ptr> errors(parts);
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) {
    try {
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      errors[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

ThreadCountScope::ThreadCountScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadCountScope::~ThreadCountScope() { omp_set_num_threads(previous_); }

}  // namespace cleat::internal
