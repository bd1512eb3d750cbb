#include "tune/candidates.h"

#include <array>
#include <cmath>

namespace cleat::command {
namespace {

using enum GemmKernel::Kind;

constexpr std::array kParameters = {&GemmKernel::m,      &GemmKernel::n,
                                    &GemmKernel::k,      &GemmKernel::each_m,
                                    &GemmKernel::each_n, &GemmKernel::vector_width,
                                    &GemmKernel::stages};

struct Ladders {
  GemmKernel::Kind kind;
  std::array<std::vector<int>, kParameters.size()> values;
};

Ladders LaddersOf(Family family) {
  const std::vector sides = {16, 32, 64, 128, 256};
  const std::vector warp_sides = {16, 32, 64};
  switch (family) {
    case Family::kPlainClblast:
      return {kClblast, {{{0}, {0}, {0}, {0}, {0}, {0}, {0}}}};
    case Family::kClblast:
      return {kClblast, {sides, sides, {16, 32}, {2, 4, 8, 16}, {2, 4, 8, 16}, {2, 4, 8}, {0, 1}}};
    case Family::kDirect:
      return {
          kPortable,
          {{{16, 24, 32, 48, 64, 96}, sides, {16}, {2, 4, 6, 8}, {4, 8, 16, 32}, {4, 8, 16}, {0}}}};
    case Family::kPortable:
      return {kPortable, {sides, sides, {8, 16, 32}, {4, 8, 16}, {4, 8, 16}, {4, 8, 16}, {2}}};
    case Family::kMma:
      return {kMma, {sides, sides, {16, 32, 64, 128}, warp_sides, warp_sides, {0}, {3, 4}}};
    case Family::kWgmma:
      return {kWgmma, {{{64, 128}, {64, 128, 192, 256}, {32, 64}, {0}, {0}, {0}, {4, 6}}}};
  }
  return {};
}

}  // namespace

std::vector<GemmKernel> KernelsOf(Family family, DType operands,
                                  const internal::opencl::PhysicalDevice& device) {
  const Ladders ladders = LaddersOf(family);
  std::vector<GemmKernel> kernels = {{ladders.kind}};
  for (size_t i = 0; i < kParameters.size(); ++i) {
    std::vector<GemmKernel> more;
    for (GemmKernel kernel : kernels) {
      for (const int value : ladders.values[i]) {
        kernel.*kParameters[i] = value;
        more.push_back(kernel);
      }
    }
    kernels = std::move(more);
  }
  std::erase_if(kernels, [&](const GemmKernel& kernel) {
    return !IsWellFormed(kernel, operands) || !Fits(kernel, operands, device);
  });
  return kernels;
}

GemmKernel SeedOf(Family family, DType operands, const internal::opencl::PhysicalDevice& device) {
  if (family == Family::kWgmma) return {kWgmma, 128, 256, 64, 0, 0, 0, 4};
  if (family == Family::kMma) return {kMma, 64, 64, 32, 32, 32, 0, 4};
  if (device.type != "CPU") return {kPortable, 64, 64, 16, 8, 4, 4, 1};
  // Twelve of AVX2's sixteen registers.
  const int width = operands == DType::kF64 ? 4 : 8;
  return {kPortable, 48, 64, 16, 6, 2 * width, width, 0};
}

double Distance(const GemmKernel& a, const GemmKernel& b) {
  double sum = 0;
  for (const auto parameter : kParameters) {
    sum += std::fabs(std::log2((a.*parameter + 0.5) / (b.*parameter + 0.5)));
  }
  return sum;
}

}  // namespace cleat::command
