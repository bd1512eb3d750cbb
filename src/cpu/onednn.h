// What oneDNN has, and its matmuls.
#pragma once

#include <string>

#include "device/plan.h"

namespace cleat::internal::cpu {

std::string OneDnnVersion();

// Whether the processor has instructions for matmuls of bf16, and this oneDNN uses them.
bool HasNativeBf16();

// For an op from LowerGemm with one batch, in f32 or bf16. Primitives have one thread, and are
// kept by shape. Returns false, with `plan` unchanged, if oneDNN has no fast one for it.
bool TryMatmulPrimitive(const Gemm& lowered, Plan& plan);

}  // namespace cleat::internal::cpu
