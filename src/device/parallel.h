// The one pool of threads: OpenMP's, which oneDNN uses too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace cleat::internal {

// Below this many elements, waking another thread costs more than it saves.
inline constexpr int64_t kElementsPerThread = 16384;

void RunInParts(int threads, int64_t count, int64_t parts,
                const std::function<void(int64_t begin, int64_t end)>& body);

// Splits [0, count) into one range for each thread, using fewer threads where a range would hold
// less than `grain`. Rethrows the exception of the earliest range.
template <typename Body>
void ParallelFor(int threads, int64_t count, int64_t grain, const Body& body) {
  const int64_t parts = std::min<int64_t>(threads, count / std::max<int64_t>(grain, 1));
  if (parts > 1) return RunInParts(threads, count, parts, std::cref(body));
  if (count > 0) body(0, count);
}

// Sets how many threads a library starts from the calling thread. OpenMP keeps that count for each
// thread, and the caller's own loops get theirs back afterwards.
class ThreadCountScope {
 public:
  explicit ThreadCountScope(int threads);
  ThreadCountScope(const ThreadCountScope&) = delete;
  ThreadCountScope& operator=(const ThreadCountScope&) = delete;
  ~ThreadCountScope();

 private:
  int previous_;
};

}  // namespace cleat::internal
