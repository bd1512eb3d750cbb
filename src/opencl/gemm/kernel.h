// The kernels that can multiply matrices, as the parameters that a tuning table holds.
#pragma once

#include <compare>
#include <string>

#include "cleat/dtype.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

enum class GemmProvider { kClblast, kPortable, kTensorCores };

std::string_view ToString(GemmProvider provider);  // As in a spec.

// proto/cleat/tuning.proto describes the fields.
struct GemmKernel {
  enum class Kind { kClblast, kPortable, kMma, kWgmma };

  GemmProvider provider() const;
  bool is_plain_clblast() const { return *this == GemmKernel{}; }
  bool is_direct() const { return kind == Kind::kPortable && stages == 0; }
  int items() const;  // Of a work-group. A direct kernel makes do with fewer.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const GemmKernel&) const = default;

  Kind kind = Kind::kClblast;
  int m = 0;
  int n = 0;
  int k = 0;
  int each_m = 0;
  int each_n = 0;
  int vector_width = 0;
  int stages = 0;
};

std::string ToString(const GemmKernel& kernel);

// Whether the parameters keep the rules of their kind.
bool IsWellFormed(const GemmKernel& kernel, DType operands);

// Whether the device has the instructions, work-groups and local memory for it.
bool Fits(const GemmKernel& kernel, DType operands, const PhysicalDevice& device);

inline constexpr int kMostParts = 32;

struct GemmMethod {
  bool operator==(const GemmMethod&) const = default;

  GemmKernel kernel;
  int parts = 1;  // Into which k is split. CLBlast takes only 1.
};

std::string ToString(const GemmMethod& method);

}  // namespace cleat::internal::opencl
