// cl/amd/matrix_unit.cl: WMMA on RDNA 3 and 4, and MFMA on CDNA from its second generation on.
#include <algorithm>

#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/matrix_units.h"

namespace cleat::internal::opencl {
namespace {

// AMD's own drivers name a device for its architecture, as in "gfx1100" or "gfx90a:xnack-". Only
// they can have the compiler's built-in functions.
bool IsNamedFor(const PhysicalDevice& device, std::initializer_list<std::string_view> starts) {
  return device.vendor == Vendor::kAmd && !device.subgroup_sizes.empty() &&
         std::ranges::any_of(
             starts, [&](std::string_view start) { return device.name.starts_with(start); });
}

class Wmma final : public MatrixUnitFamily {
 public:
  constexpr Wmma() : MatrixUnitFamily("WMMA", "matrix units, WMMA") {}

  bool IsForVendorOf(const PhysicalDevice& device) const override {
    return device.vendor == Vendor::kAmd && !IsNamedFor(device, {"gfx9"});
  }

 private:
  std::string_view WhyNoUnit(const PhysicalDevice& device, DType /*operands*/) const override {
    return IsNamedFor(device, {"gfx11", "gfx120"})
               ? ""
               : "WMMA needs RDNA 3 or 4, and AMD's ROCm driver";
  }

  Unit UnitOn(const PhysicalDevice& device) const override {
    return {device.subgroup_sizes[0], 16, 16, 128};
  }

  void AppendUnit(ProgramSource& source, const PhysicalDevice& device) const override {
    source.Define("RDNA", IsNamedFor(device, {"gfx11"}) ? 3 : 4);
    source.Include({"amd/matrix_unit.cl"});
  }
};

class Mfma final : public MatrixUnitFamily {
 public:
  constexpr Mfma() : MatrixUnitFamily("MFMA", "matrix units, MFMA") {}

  bool IsForVendorOf(const PhysicalDevice& device) const override {
    return IsNamedFor(device, {"gfx9"});
  }

 private:
  std::string_view WhyNoUnit(const PhysicalDevice& device, DType operands) const override {
    // Small gradients would vanish. Those of bf16 are far smaller before they are subnormal.
    if (operands == DType::kF16 && IsNamedFor(device, {"gfx90a"}))
      return "the MFMA of CDNA 2 reads f16's subnormal numbers as 0";
    return IsNamedFor(device, {"gfx90a", "gfx94", "gfx95"}) ? "" : "MFMA needs CDNA 2 or later";
  }

  Unit UnitOn(const PhysicalDevice& /*device*/) const override { return {64, 16, 16, 128}; }

  void AppendUnit(ProgramSource& source, const PhysicalDevice& /*device*/) const override {
    source.Define("RDNA", 0);
    source.Include({"amd/matrix_unit.cl"});
  }
};

constexpr Wmma kWmma;
constexpr Mfma kMfma;

}  // namespace

const GemmFamily& WmmaFamily() { return kWmma; }
const GemmFamily& MfmaFamily() { return kMfma; }

}  // namespace cleat::internal::opencl
