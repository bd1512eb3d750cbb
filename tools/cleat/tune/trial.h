#pragma once

#include <vector>

#include "cleat/error.h"
#include "cleat/opencl_device.h"
#include "opencl/gemm/cost.h"

namespace cleat::command {

using internal::opencl::GemmMethod;
using internal::opencl::GemmProblem;

struct WrongProduct : DeviceFailure {
  using DeviceFailure::DeviceFailure;
};

// A product on the device whose every element is known, to check and time methods on.
class Trial {
 public:
  Trial(OpenclDevice& device, const GemmProblem& wanted);

  // As the device sees it: whether tensor cores may be used is for its spec to say.
  const GemmProblem& problem() const { return problem_; }

  // Throws DeviceFailure if the method does not build or run, or else WrongProduct. One that is
  // far slower than `mark_us` is timed only roughly.
  double Microseconds(const GemmMethod& method, double mark_us);

 private:
  internal::View Allocate(DType dtype, const Shape& shape, GemmProblem::Operand how);
  void Upload(const internal::View& view, const std::vector<std::byte>& bytes);
  std::vector<std::byte> Download(const internal::View& view);
  bool IsRight();

  OpenclDevice& device_;
  std::vector<internal::BlockHandle> blocks_;
  internal::Gemm op_;
  GemmProblem problem_;
  std::vector<std::vector<std::byte>> expected_rows_;  // One for each distinct row of A.
  std::vector<std::byte> expected_row_sums_;
};

}  // namespace cleat::command
