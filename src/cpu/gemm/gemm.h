// The CPU's providers of Gemm.
#pragma once

#include "device/plan.h"

namespace cleat::internal::cpu {

// Fewer multiplications than this are over before another thread has woken.
inline constexpr int64_t kMultiplyAddsPerThread = 1 << 17;

// Our own kernel. `packed_limit` is as in PackedWeights.
void PrepareWithHighway(const Gemm& op, int threads, size_t packed_limit, Plan& plan);

// Through oneDNN for f32 and CBLAS for f64. In these two, an epilogue takes a launch of its own.
void PrepareWithLibrary(const Gemm& op, int threads, Plan& plan);

// Returns false, with `plan` unchanged, unless the op is in bf16 and the processor can do it so.
bool TryNativeBf16(const Gemm& op, int threads, Plan& plan);

}  // namespace cleat::internal::cpu
