#pragma once

#include <chrono>
#include <vector>

#include "cleat/error.h"
#include "cleat/opencl_device.h"
#include "opencl/gemm/cost.h"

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

// A Gemm on the device whose result is known, to check and time methods on.
class Trial {
 public:
  Trial(OpenclDevice& device, const GemmProblem& wanted);

  // As the device sees it: whether tensor cores may be used is for its spec to say.
  const GemmProblem& problem() const { return problem_; }

  // Throws DeviceFailure if the method does not build or run, or else WrongResult. One that is
  // far slower than `mark_us` is timed only roughly.
  double Microseconds(const GemmMethod& method, double mark_us);

 private:
  View Allocate(DType dtype, const Shape& shape, GemmProblem::Operand how);
  void Upload(const View& view, const std::vector<std::byte>& bytes);
  std::vector<std::byte> Download(const View& view);
  bool IsRight();

  OpenclDevice& device_;
  std::vector<BlockHandle> blocks_;
  Gemm op_;
  GemmProblem problem_;
  std::vector<std::vector<std::byte>> expected_rows_;  // One for each distinct row of A.
  std::vector<std::byte> expected_row_sums_;
};

}  // namespace cleat::internal::opencl
