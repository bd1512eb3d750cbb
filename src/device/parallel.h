// Work on several cores. Each calling thread has a team of helpers, which start when it first needs
// them.
//
// How work is cut never depends on which threads turn up, so neither do results. Any thread takes a
// part that nobody has begun, and waits soon sleep: a helper whose core another program holds
// delays only the part that it has in hand. OpenMP gives neither of these, so libraries get one
// thread each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace cleat::internal {

// Below this many elements, waking another thread costs more than it saves.
inline constexpr int64_t kElementsPerThread = 16384;

inline constexpr int kMostThreads = 1024;

// OMP_NUM_THREADS if it is set, and otherwise a share of the usable cores; at most
// OMP_THREAD_LIMIT.
int DefaultThreads(int sharers = 1);

// Calls body(0), body(1), ... on up to `parts` threads, which is at most kMostThreads. Inside such
// a call, it uses only that thread. Rethrows the exception of the earliest part.
void RunParts(int parts, const std::function<void(int part)>& body);

// Splits [0, count) into one range for each thread, using fewer threads where a range would hold
// less than `grain`.
template <typename Body>
void ParallelFor(int threads, int64_t count, int64_t grain, const Body& body) {
  const int64_t parts = std::min<int64_t>(threads, count / std::max<int64_t>(grain, 1));
  if (parts > 1) {
    const auto run = [&](int part) { body(count * part / parts, count * (part + 1) / parts); };
    return RunParts(static_cast<int>(parts), std::cref(run));
  }
  if (count > 0) body(0, count);
}

// Keeps a library that is built on OpenMP to the calling thread. OpenMP has a count for each
// thread, and the caller's own loops get theirs back afterwards.
class SingleThreadScope {
 public:
  SingleThreadScope();
  SingleThreadScope(const SingleThreadScope&) = delete;
  SingleThreadScope& operator=(const SingleThreadScope&) = delete;
  ~SingleThreadScope();

 private:
  int previous_;
};

}  // namespace cleat::internal
