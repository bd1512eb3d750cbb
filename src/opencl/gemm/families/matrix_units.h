// What the families for AMD's and Intel's matrix units share: cl/gemm/matrix_units.cl, and the
// building blocks of cl/ops/attention_matrix_units.cl.
#pragma once

#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {

class MatrixUnitFamily : public TiledFamily {
 public:
  // One instruction on a device, as its matrix_unit.cl has it.
  struct Unit {
    int subgroup_size;
    int rows;
    int columns;
    int most_sums;  // That a lane has the registers for, beside the rest of a kernel.
  };

  std::string_view WhyNotOn(const PhysicalDevice& device, DType operands) const final;
  bool KeepsRules(const GemmKernel& kernel, DType operands) const final;
  bool HasRoom(const GemmKernel& kernel, DType operands, const PhysicalDevice& device) const final;
  Ladders Candidates() const final;
  GemmKernel Seed(DType operands, const PhysicalDevice& device) const final;
  int SubgroupSize(const PhysicalDevice& device) const final {
    return UnitOn(device).subgroup_size;
  }
  int RunFor(DType operands, int64_t starts, int64_t width) const final;
  int WidestIm2colRun(const GemmKernel& kernel, DType operands) const final;
  void AppendSource(ProgramSource& source, const GemmKernel& kernel, const Gemm& lowered,
                    const PhysicalDevice& device) const final;
  std::vector<AttentionBlocks> BlocksForAttention(const Attention& op,
                                                  const PhysicalDevice& device) const final;

 protected:
  constexpr MatrixUnitFamily(std::string_view name, std::string_view launch_name)
      : TiledFamily({.name = name,
                     .launch_name = launch_name,
                     .table_name = name,
                     .provider = GemmProvider::kTensorCores,
                     .fails_quietly = true}) {}
  ~MatrixUnitFamily() = default;

  // Empty if the device has the instruction for these halves, and its driver a name for it. The
  // other two are only for such a device.
  virtual std::string_view WhyNoUnit(const PhysicalDevice& device, DType operands) const = 0;
  virtual Unit UnitOn(const PhysicalDevice& device) const = 0;
  // Appends its matrix_unit.cl, whose SUBGROUP and IS_F16 are defined.
  virtual void AppendUnit(ProgramSource& source, const PhysicalDevice& device) const = 0;

 private:
  void IncludeUnit(ProgramSource& source, DType operands, const PhysicalDevice& device) const;
};

}  // namespace cleat::internal::opencl
