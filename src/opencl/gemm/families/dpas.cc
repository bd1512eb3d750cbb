// cl/intel/matrix_unit.cl: DPAS, on Arc and the integrated GPUs that have it.
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/matrix_units.h"

namespace cleat::internal::opencl {
namespace {

class Dpas final : public MatrixUnitFamily {
 public:
  constexpr Dpas() : MatrixUnitFamily("DPAS", "matrix units, DPAS") {}

  bool IsForVendorOf(const PhysicalDevice& device) const override {
    return device.vendor == Vendor::kIntel;
  }

 private:
  std::string_view WhyNoUnit(const PhysicalDevice& device, DType /*operands*/) const override {
    return device.has_dpas && !device.subgroup_sizes.empty()
               ? ""
               : "DPAS needs the extension cl_intel_subgroup_matrix_multiply_accumulate";
  }

  // It works only in the smallest subgroups, where a lane has 128 registers.
  Unit UnitOn(const PhysicalDevice& device) const override {
    return {device.subgroup_sizes[0], device.subgroup_sizes[0], 8, 64};
  }

  void AppendUnit(ProgramSource& source, const PhysicalDevice& /*device*/) const override {
    source.Include({"intel/matrix_unit.cl"});
  }
};

constexpr Dpas kDpas;

}  // namespace

const GemmFamily& DpasFamily() { return kDpas; }

}  // namespace cleat::internal::opencl
