// The building blocks that cl/ops/attention.cl asks for. Each Gemm family may have some.
#pragma once

#include <functional>
#include <string>

#include "ir/attention.h"
#include "opencl/gemm/kernel.h"
#include "opencl/programs/program_source.h"

namespace cleat::internal::opencl {

inline constexpr int64_t kHeadGranule = 32;  // Columns, so that few programs are built.

inline constexpr int64_t kFewQueries = 16;

// As in decoding.
inline bool HasFewQueries(const Attention& op) {
  return !op.gradient && op.queries() <= kFewQueries;
}

// What tells blocks apart, in a tuning table too.
struct AttentionKernel {
  bool operator==(const AttentionKernel&) const = default;

  const GemmFamily* family;
  int64_t items;      // Of a work-group.
  int64_t own_rows;   // That a work-group keeps. A power of two.
  int64_t tile_rows;  // That it streams past those in a step. Likewise.
};

std::string ToString(const AttentionKernel& kernel);

struct AttentionBlocks {
  std::string_view name;  // Of the launches.
  AttentionKernel kernel;
  int64_t head;     // The width that they compute: a multiple of kHeadGranule.
  int64_t granule;  // Of the matrices' rows, in elements.
  // Whether the registers hold the gradients of the keys and of the values at once.
  bool sums_both = head <= 64;
  // Whether a work-group for each compute unit takes shares in turn, through tensor maps.
  bool is_fed_by_tma = false;
  bool needs_tuning = false;  // Whether they are used only where a table says so.
  std::function<void(ProgramSource& source, const Attention& op)> include;
};

}  // namespace cleat::internal::opencl
