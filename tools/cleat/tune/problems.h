// The products that `cleat tune` works on.
#pragma once

#include <vector>

#include "job.h"
#include "opencl/gemm/cost.h"

namespace cleat::command {

// From tiny to large, in the three layouts of training, and some ragged, flat or deep.
std::vector<internal::opencl::GemmProblem> StandardProblems(DType operands);

// Those of one training step on a full batch.
std::vector<internal::opencl::GemmProblem> ProblemsOf(const JobFile& file);

}  // namespace cleat::command
