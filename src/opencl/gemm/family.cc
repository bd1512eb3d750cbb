#include "opencl/gemm/family.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "opencl/gemm/families/list.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kLargestTile = 512;
constexpr int kMostSumsPerItem = 256;
constexpr int kMostItems = 256;
constexpr int kMostStages = 12;

}  // namespace

std::span<const GemmFamily* const> GemmFamilies() {
  static const auto kFamilies = ListFamilies();
  return kFamilies;
}

std::string_view ToString(GemmProvider provider) {
  constexpr std::array kNames = {"CLBLAST", "PORTABLE", "TENSOR_CORES"};
  return kNames[static_cast<size_t>(provider)];
}

GemmProvider GemmKernel::provider() const { return family->traits.provider; }

void GemmKernel::AppendTo(std::string& key) const {
  // Without the padding at its end.
  key.append(reinterpret_cast<const char*>(this), offsetof(GemmKernel, stages) + sizeof stages);
}

std::string ToString(const GemmKernel& kernel) {
  std::string text(kernel.family->traits.name);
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
  const auto [shortest, longest] = std::minmax({kernel.m, kernel.n, kernel.k});
  return shortest >= 1 && longest <= kLargestTile && kernel.stages >= 0 &&
         kernel.stages <= kMostStages && kernel.family->KeepsRules(kernel, operands);
}

bool Fits(const GemmKernel& kernel, DType operands, const PhysicalDevice& device) {
  return kernel.family->WhyNotOn(device, operands).empty() &&
         kernel.family->HasRoom(kernel, operands, device);
}

bool HasWholeBlocks(const GemmKernel& kernel, int subgroup_size) {
  return Divides(kernel.each_m, kernel.m) && Divides(kernel.each_n, kernel.n) &&
         ItemsOf(kernel, subgroup_size) <= kMostItems &&
         kernel.each_m * kernel.each_n <= kMostSumsPerItem * subgroup_size;
}

GemmKernel SeedWithoutMatrixUnits(const GemmFamily& family, DType operands,
                                  const PhysicalDevice& device) {
  if (device.type != "CPU") return {&family, 64, 64, 16, 8, 4, 4, 1};
  // Twelve of AVX2's sixteen registers.
  const int width = operands == DType::kF64 ? 4 : 8;
  return {&family, 48, 64, 16, 6, 2 * width, width, 0};
}

int64_t WidenedSliceBytes(const GemmKernel& kernel, DType operands) {
  const int64_t lines = kernel.m + kernel.n + 4 + kernel.vector_width;
  return kernel.stages * lines * kernel.k * static_cast<int64_t>(SizeOf(ArithmeticFor(operands)));
}

}  // namespace cleat::internal::opencl
