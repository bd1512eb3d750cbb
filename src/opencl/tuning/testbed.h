#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "cleat/error.h"
#include "cleat/opencl_device.h"
#include "device/plan.h"

namespace cleat::internal::opencl {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct WrongResult : DeviceFailure {
  using DeviceFailure::DeviceFailure;
};

// Counts both reading and writing.
double CopiedBytesPerNanosecond(OpenclDevice& device);

// The blocks that a trial works on, and the clock that it is timed by.
class Testbed {
 public:
  // How many values to Repeat: a prime, so that no tile sees the same ones as another.
  static constexpr int64_t kPeriod = 4099;

  explicit Testbed(OpenclDevice& device) : device_(device) {}

  // Such a view, as well aligned, in a block of its own.
  View Allocate(View layout);

  // These take the view's whole block.
  void Upload(const View& view, const std::vector<std::byte>& bytes);
  void Poison(const View& view);
  std::vector<std::byte> Download(const View& view);

  // Fills that block with the values, over and over.
  void Repeat(const View& view, const std::vector<std::byte>& values);

  // What `prepare` adds for an op on these blocks.
  Work Prepared(const Op& op, const std::function<void(Plan&)>& prepare);
  void Run(const Work& work) { SecondsEach(work, 1); }

  // Work that is far slower than `mark_us` is timed only roughly.
  double Microseconds(const Work& work, double mark_us);

 private:
  double SecondsEach(const Work& work, int64_t repeats);

  OpenclDevice& device_;
  std::vector<BlockHandle> blocks_;
};

inline constexpr std::byte kPoison{0xff};  // A NaN in every type.

}  // namespace cleat::internal::opencl
