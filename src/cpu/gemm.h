#pragma once

#include "device/plan.h"

namespace cleat::internal::cpu {

// Fewer multiplications than this are over before another thread has woken.
inline constexpr int64_t kProductsPerThread = 1 << 17;

// Through oneDNN for f32 and CBLAS for f64. An epilogue takes a launch of its own.
void PrepareWithLibrary(const Gemm& op, int threads, Plan& plan);

}  // namespace cleat::internal::cpu
