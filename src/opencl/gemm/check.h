// Checks a kernel against a known product, on the path that a call takes through it.
#pragma once

#include "opencl/gemm/kernel.h"
#include "opencl/programs/known_case.h"

namespace cleat::internal::opencl {

// How a kernel reads an operand.
struct OperandAccess {
  bool is_k_major = true;  // Whether the elements along k are adjacent.
  bool is_im2col = false;
  int run = 8;  // That one load takes. 1 for the kernels that do not care.
};

// What one check vouches for: all that chooses a program or a library's kernels, but the epilogue.
struct GemmPath {
  GemmKernel kernel;
  DType operands;
  DType stored = ArithmeticFor(operands);
  OperandAccess a = {};
  OperandAccess b = {};
  bool is_batched = false;
  bool is_direct = false;  // Of a library that has another kernel for small Gemms.
  bool stores_vectors = true;
  bool splits = false;
  bool sums_rows = false;
  bool rounds_early = false;  // See early_rounding.h.
};

// Empty if the kernel builds and runs, and every element of its product of small integers is exact.
std::string FailureOn(const GemmPath& path, const Backend& backend);

// Has `run` multiply a known case on the path, through a kernel of ours on the service queue.
// Throws LastingFailure if the result is wrong.
void CheckTiled(const GemmPath& path, const Backend& backend,
                const std::function<void(const Gemm&)>& run);

// Primes, so that no mix-up of tiles lands on an equal line.
inline constexpr int64_t kRowPeriod = 37;
inline constexpr int64_t kColumnPeriod = 41;

// An operand [batches, lines, k]. Its lines repeat, so that a large product costs the host little.
struct Lines {
  Lines(int64_t batches, int64_t count, int64_t k, int64_t longest_period);

  const double* Line(int64_t batch, int64_t i) const {
    return &distinct[(batch * period + i % period) * shape[2]];
  }

  KnownTensor Upload(const Backend& backend, DType dtype, bool is_k_major, int64_t offset) const;

  Shape shape;
  int64_t period;
  Values distinct;
};

// a * transpose(b), in row-major order.
Values ProductOf(const Lines& a, const Lines& b);

}  // namespace cleat::internal::opencl
