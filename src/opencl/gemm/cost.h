// Predicts how long a kernel takes over a Gemm.
#pragma once

#include "ir/gemm.h"
#include "opencl/gemm/kernel.h"

namespace cleat::internal::opencl {

// Alignments of rows. A chunk is the widest load of a work-item, and a line is the cache's.
inline constexpr int64_t kChunkBytes = 16;
inline constexpr int64_t kLineBytes = 64;

// The Gemms that the same kernels compete for.
struct GemmClass {
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const GemmClass&) const = default;

  DType operands = DType::kF32;  // kBF16 stands for both kinds of half.
  bool tensor_cores = false;     // Whether they may be used.
  bool has_im2col = false;       // Whether an operand is a convolution's images.
};

std::string ToString(GemmClass type);  // "f32 convolutions"

// All that the choice of a method may depend on. The epilogue is not part of it, or a fused Gemm
// could add in another order than a plain one.
struct GemmProblem {
  struct Operand {
    // NOLINTNEXTLINE(modernize-use-nullptr)
    auto operator<=>(const Operand&) const = default;

    bool transposed = false;
    int64_t alignment = kLineBytes;  // Or kChunkBytes, or 1.
  };

  double multiply_adds() const {
    return static_cast<double>(batches * m * n) * static_cast<double>(k);
  }

  // NOLINTNEXTLINE(modernize-use-nullptr)
  auto operator<=>(const GemmProblem&) const = default;

  GemmClass type;
  int64_t batches = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Operand a = {};
  Operand b = {};
  bool sums_rows = false;
};

// The op as LowerGemm will turn it. An empty size counts as 1.
GemmProblem ProblemOf(const Gemm& op, bool tensor_cores);

std::string ToString(const GemmProblem& problem);  // "128x512x784 NT", perhaps after "conv"

// proto/cleat/tuning.proto describes the fields of these two.
struct Rating {
  GemmKernel kernel;
  double rate = 1;
  double unaligned_rate = 1;
  double k_major_cost = 1;
  double start_ns = 0;
  double extra_k = 0;
  int filling = 1;
};

struct Overheads {
  double launch_ns = 0;
  double bytes_per_ns = 1;
  double split_allowance = 1;
};

struct CostModel {
  double Nanoseconds(const GemmProblem& problem, const Rating& rating, int parts) const;

  // The split that it expects to be fastest.
  int BestParts(const GemmProblem& problem, const Rating& rating) const;

  Overheads overheads;
  int64_t compute_units;
};

// Of C, in all batches.
int64_t TileCount(const GemmProblem& problem, const GemmKernel& kernel);

// The most parts that can pay.
int MostParts(const GemmProblem& problem, const GemmKernel& kernel, int64_t compute_units);

}  // namespace cleat::internal::opencl
