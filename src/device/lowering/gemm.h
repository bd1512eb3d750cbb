// Gives a Gemm provider the one form that it takes, whatever form the op has. This is also how a
// provider declines a fusion: what it cannot do in its own launch is done in others.
#pragma once

#include <array>
#include <functional>

#include "device/plan.h"

namespace cleat::internal {

struct GemmRequirements {
  DType operands;                              // The sums are kept in ArithmeticFor this.
  bool needs_k_adjacent = false;               // Takes only A * transpose(B).
  std::array<int64_t, 2> alignments = {1, 1};  // Of the rows of the lowered a and b, in bytes.
  bool takes_batches = false;
  // Can run any Gemm::Epilogue. If not, it stores only the operands' type or that of the sums.
  bool takes_epilogue = false;
  bool takes_row_sums = false;
};

enum class GemmAxis { kBatch, kM, kN, kK };

// An op that has no epilogue or row sums, as two. For kK, c must have the type of the sums.
std::array<Gemm, 2> HalvesOf(const Gemm& op, GemmAxis along);
void AddInHalves(const Gemm& op, GemmAxis along, Plan& plan);

// If a matrix spans more elements than providers can count, adds the Gemm as two and gives true.
bool TryInHalves(const Gemm& op, Plan& plan);

// Calls `multiply` with ops that meet `requirements`. Their views have three axes, no size is 0,
// and c is not transposed; without an epilogue, LayoutOf(c) has a pitch. Adds the copies and
// conversions that this needs to `plan`, before and after.
void LowerGemm(const Gemm& op, const GemmRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply);

}  // namespace cleat::internal
