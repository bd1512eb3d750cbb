// The descriptions of its operands that wgmma's loads go through.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

inline constexpr int64_t kTensorMapsBytes = 256;

// The launch that writes the maps of an op from LowerGemm into `maps`.
KernelCall BindTensorMaps(const Backend& backend, const Gemm& lowered, _cl_mem* maps);

// Maps hold addresses and sizes, and take a launch to write, so they are kept.
class TensorMapCache {
 public:
  struct Maps {
    BlockHandle block;
    bool is_encoded = false;  // Ordered by the writes to `block`.
  };

  // Declares their block as one that `plan` writes.
  std::shared_ptr<Maps> For(const Gemm& lowered, Plan& plan);

 private:
  std::mutex mutex_;
  std::map<std::array<int64_t, 15>, std::shared_ptr<Maps>> maps_;
};

// No build option selects sm_90a, which wgmma and these maps need. But NVIDIA's program binary is
// PTX text, so this changes its target and uncomments the instructions. Throws DeviceFailure if the
// PTX is not as expected.
std::string RetargetToSm90a(std::string ptx);

// Appends cl/nvidia/hopper.cl, and has the program retargeted.
void IncludeHopper(ProgramSource& source, DType operands);

}  // namespace cleat::internal::opencl
