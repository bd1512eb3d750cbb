#include "opencl/gemm/kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace cleat::internal::opencl {
namespace {

using enum GemmKernel::Kind;

constexpr int kWarpSize = 32;
constexpr int kLargestTile = 512;
constexpr int kMostSumsPerItem = 256;
constexpr int kMostItems = 256;
constexpr int kMostStages = 12;
constexpr int kClblastItems = 64;  // What its own tunings ask for at least, also for its copies.

bool Divides(int divisor, int value) { return divisor > 0 && value > 0 && value % divisor == 0; }
bool IsPowerOfTwo(int value) { return std::has_single_bit(static_cast<unsigned>(value)); }

bool IsWellFormedClblast(const GemmKernel& kernel) {
  const auto [kind, m, n, k, each_m, each_n, width, stages] = kernel;
  return IsPowerOfTwo(m) && IsPowerOfTwo(n) && Divides(width, 8) && Divides(width, each_m) &&
         Divides(width, each_n) && Divides(2, k) && Divides(m / each_m, k) &&
         Divides(n / each_n, k) && stages <= 1;
}

bool IsWellFormedPortable(const GemmKernel& kernel) {
  const auto [kind, m, n, k, each_m, each_n, width, stages] = kernel;
  if (!Divides(4, width) || !Divides(width, 16) || !Divides(width, each_n)) return false;
  // Its k only rounds the parts of a split.
  if (kernel.is_direct()) return each_m % 2 == 0 && k == 16;
  const int items_n = n / each_n;
  return stages == 2 && Divides(4, each_m) && Divides(8, k) && m / each_m <= 2 * k &&
         (items_n < 8 || items_n % 8 == 0) && Divides(4 * kernel.items(), m * k) &&
         Divides(4 * kernel.items(), n * k);
}

bool IsWellFormedMma(const GemmKernel& kernel, int element_bytes) {
  const auto [kind, m, n, k, each_m, each_n, width, stages] = kernel;
  if (!Divides(16, each_m) || !Divides(16, each_n) || !Divides(each_n, 64)) return false;
  const int patch_bytes = m / each_m * 16 * n * std::max(element_bytes, 4);
  if (patch_bytes > stages * (m + n) * k * element_bytes) return false;
  const int copied_together = kernel.items() * 16 / element_bytes;
  return Divides(element_bytes == 2 ? 16 : 8, k) && Divides(copied_together, m * k) &&
         Divides(copied_together, n * k) && width == 0 && stages >= 2;
}

int64_t LocalBytes(const GemmKernel& kernel, int64_t element_bytes) {
  const int64_t lines = kernel.m + kernel.n;
  const int64_t sum_bytes = std::max<int64_t>(element_bytes, 4);
  switch (kernel.kind) {
    case kClblast:
    case kPortable:
      return kernel.stages * (lines + 4 + kernel.vector_width) * kernel.k * sum_bytes;
    case kMma:  // A line's padding is at most 32 bytes.
      return kernel.stages *
             (lines * kernel.k * element_bytes + 32 * std::max<int64_t>(kernel.m, kernel.k) +
              32 * std::max<int64_t>(kernel.n, kernel.k));
    case kWgmma:  // With the patches, the ones and the barriers.
      return kernel.stages * lines * kernel.k * element_bytes + kernel.m * 64 * sum_bytes + 2048;
  }
  return 0;
}

}  // namespace

std::string_view ToString(GemmProvider provider) {
  constexpr std::array kNames = {"CLBLAST", "PORTABLE", "TENSOR_CORES"};
  return kNames[static_cast<size_t>(provider)];
}

GemmProvider GemmKernel::provider() const {
  return kind == kClblast    ? GemmProvider::kClblast
         : kind == kPortable ? GemmProvider::kPortable
                             : GemmProvider::kTensorCores;
}

int GemmKernel::items() const {
  if (is_plain_clblast()) return kClblastItems;
  if (kind == kWgmma) return (m / 16 + 1) * kWarpSize;
  return m / each_m * (n / each_n) * (kind == kMma ? kWarpSize : 1);
}

std::string ToString(const GemmKernel& kernel) {
  constexpr std::array kNames = {"CLBlast", "portable", "mma.sync", "wgmma"};
  std::string text = kNames[static_cast<size_t>(kernel.kind)];
  if (kernel.m > 0) text += fmt::format(" {}x{}x{}", kernel.m, kernel.n, kernel.k);
  if (kernel.each_m > 0) text += fmt::format(" by {}x{}", kernel.each_m, kernel.each_n);
  if (kernel.vector_width > 0) text += fmt::format(" v{}", kernel.vector_width);
  if (kernel.stages > 0) text += fmt::format(" s{}", kernel.stages);
  return text;
}

std::string ToString(const GemmMethod& method) {
  return ToString(method.kernel) +
         (method.parts > 1 ? fmt::format(" in {} parts", method.parts) : "");
}

bool IsWellFormed(const GemmKernel& kernel, DType operands) {
  if (kernel.is_plain_clblast()) return true;
  const auto [kind, m, n, k, each_m, each_n, width, stages] = kernel;
  if (std::min({m, n, k}) < 1 || std::max({m, n, k}) > kLargestTile || stages < 0 ||
      stages > kMostStages) {
    return false;
  }
  const auto element_bytes = static_cast<int>(SizeOf(operands));
  if (kind == kWgmma) {
    return element_bytes <= 4 && Divides(64, m) && m <= 128 && Divides(64, n) && n <= 256 &&
           k * element_bytes == 128 && each_m == 0 && each_n == 0 && width == 0 && stages >= 2;
  }
  if (!Divides(each_m, m) || !Divides(each_n, n)) return false;
  if (kernel.items() > kMostItems) return false;
  if (each_m * each_n > kMostSumsPerItem * (kind == kMma ? kWarpSize : 1)) return false;
  return kind == kClblast    ? IsWellFormedClblast(kernel)
         : kind == kPortable ? IsWellFormedPortable(kernel)
                             : IsWellFormedMma(kernel, element_bytes);
}

bool Fits(const GemmKernel& kernel, DType operands, const PhysicalDevice& device) {
  if (kernel.is_direct()) return true;
  const int capability = device.nvidia_capability;
  if (kernel.kind == kWgmma && capability != kHopper) return false;
  if (kernel.kind == kClblast && device.largest_group < kClblastItems) return false;
  // NVIDIA's driver allows a kernel far more local memory than it reports.
  const int64_t limit = kernel.provider() != GemmProvider::kTensorCores  ? device.local_memory_bytes
                        : kernel.kind == kWgmma                          ? 227 << 10
                        : capability == kAmpere || capability == kHopper ? 163 << 10
                                                                         : 99 << 10;
  return kernel.items() <= device.largest_group &&
         LocalBytes(kernel, static_cast<int64_t>(SizeOf(operands))) <= limit;
}

}  // namespace cleat::internal::opencl
