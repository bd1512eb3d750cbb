// The kernels that can multiply matrices, as the parameters that a tuning table holds.
#pragma once

#include <compare>
#include <string>

namespace cleat::internal::opencl {

class GemmFamily;
const GemmFamily& ClblastFamily();

// What a spec can ask for. Each has one family or more.
enum class GemmProvider { kClblast, kPortable, kTensorCores };

std::string_view ToString(GemmProvider provider);  // As in a spec.

// proto/cleat/tuning.proto describes the numbers. The default is CLBlast as it tunes itself.
struct GemmKernel {
  GemmProvider provider() const;
  bool is_plain_clblast() const { return *this == GemmKernel{}; }

  // Appends bytes that tell it from every other kernel, within this process.
  void AppendTo(std::string& key) const;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const GemmKernel&) const = default;

  const GemmFamily* family = &ClblastFamily();
  int m = 0;
  int n = 0;
  int k = 0;
  int each_m = 0;
  int each_n = 0;
  int vector_width = 0;
  int stages = 0;
};

std::string ToString(const GemmKernel& kernel);

inline constexpr int kMostParts = 512;

struct GemmMethod {
  bool operator==(const GemmMethod&) const = default;

  GemmKernel kernel;
  int parts = 1;  // Into which k is split. A library takes only 1.
};

std::string ToString(const GemmMethod& method);

}  // namespace cleat::internal::opencl
