// Gives a Gemm provider the one form that it takes, whatever form the op has.
#pragma once

#include <functional>

#include "device/plan.h"

namespace cleat::internal {

struct GemmRequirements {
  DType operands;
  bool stores_operand_type = true;  // As well as the type of the sums.
  bool scales = true;               // Applies alpha and beta itself.
  bool needs_k_adjacent = false;    // Takes only A * transpose(B).
  int64_t alignment = 1;            // Of the rows of a and b, in bytes.
};

// Calls `multiply` with an op that meets `requirements`, where no size is 0 and c is not
// transposed. Adds the copies and conversions that this needs to `plan`, before and after.
void StageGemm(const Gemm& op, const GemmRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply);

}  // namespace cleat::internal
