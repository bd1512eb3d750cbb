// Checks a kernel against a known product, on the path that a call takes through it.
#pragma once

#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {

// What one check vouches for: all that chooses a program or a library's kernels, but the epilogue.
struct GemmPath {
  GemmKernel kernel;
  DType operands;
  DType stored = ArithmeticFor(operands);
  OperandAccess a = {};
  OperandAccess b = {};
  bool is_batched = false;
  bool is_direct = false;  // Of CLBlast, which has another kernel for small products.
  bool stores_vectors = true;
  bool splits = false;
  bool sums_rows = false;
};

// Of an op from LowerGemm, or for CLBlast, of one of its calls.
GemmPath PathOf(const Gemm& lowered, const GemmMethod& method, const PhysicalDevice& device);

// Empty if the kernel builds and runs, and every element of its product of small integers is exact.
std::string FailureOn(const GemmPath& path, const Backend& backend);

}  // namespace cleat::internal::opencl
