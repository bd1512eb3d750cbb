#pragma once

#include <map>
#include <optional>

#include "opencl/gemm/cost.h"
#include "opencl/tuning/testbed.h"

namespace cleat::internal::opencl {

struct TrialShape {
  GemmProblem problem;
  std::optional<Im2col> im2col = std::nullopt;  // A convolution's, whose images need no block.
};

// Of square images, which are padded to keep their size before the stride.
struct ConvSizes {
  int64_t images = 1;
  int64_t side;
  int64_t inputs;  // A multiple of 4.
  int64_t outputs;
  int64_t taps = 3;  // Along each axis.
  int64_t stride = 1;
  bool finds_weights = false;  // Their gradient, and not the convolution.
};

TrialShape ShapeOfConv(DType operands, const ConvSizes& sizes);

using Integers = std::vector<std::vector<int8_t>>;  // An operand's rows or columns.

// A Gemm on the device whose result is known, to check and time methods on.
class Trial {
 public:
  Trial(OpenclDevice& device, const TrialShape& wanted);

  // As the device sees it: whether tensor cores may be used is for its spec to say.
  const GemmProblem& problem() const { return problem_; }

  // Throws DeviceFailure if the method does not build or run, or else WrongResult. One that is
  // far slower than `mark_us` is timed only roughly.
  double Microseconds(const GemmMethod& method, double mark_us);

 private:
  View Allocate(DType dtype, const Shape& shape, GemmProblem::Operand how);
  void ExpectProduct(const Integers& rows, const Integers& columns);
  void ExpectSamples(const std::vector<int8_t>& pixels, const Integers& lines);
  bool IsRight();

  OpenclDevice& device_;
  Testbed testbed_{device_};
  Gemm op_;
  GemmProblem problem_;
  std::vector<std::vector<std::byte>> expected_rows_;  // One for each distinct row of A.
  // A convolution's rows all differ, so only some elements are known: by their offset in c's block.
  std::map<int64_t, std::vector<std::byte>> expected_elements_;
  std::vector<std::byte> expected_row_sums_;
};

}  // namespace cleat::internal::opencl
