// A fixture that reaches every kind of Gemm kernel that a device has.
#pragma once

#include <algorithm>

#include "conformance/harness.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"

namespace cleat::test {

using enum DType;

struct Provider {
  std::shared_ptr<Device> device;
  std::string name;
  DType in;
  DType out;
  double operand_error = 0;  // For tf32.
};

class GemmProvidersTest : public ChosenKernelTest {
 protected:
  // Not all tensor cores do.
  static bool TakesF64(const std::shared_ptr<Device>& forced) {
    const Tensor x = Zeros(forced, {1, 1}, kF64);
    return MessageOf<Unsupported>([&] { MatMul(x, x); }).find("compute capability") ==
           std::string::npos;
  }

  // Each provider of the device, with each pair of types that it takes.
  std::vector<Provider> Providers() const {
    const bool is_gpu = device->info().type == "GPU";
    std::vector<Provider> providers;
    const bool has_units = HasMatrixUnits();
    if (has_units) {
      providers.push_back({Reopen("opencl { gemm: TENSOR_CORES }"), "TENSOR_CORES",
                           F16IfMatrixUnitsTakeIt(), kF32});
      providers.push_back({With("TENSOR_CORES", LargeTileOfMatrixUnits()),
                           "a large tile of matrix units", kBF16, kBF16});
      if (HasOnlyMatrixUnits()) return providers;
    }
    for (const std::string& name : device->info().gemm_providers) {
      const bool is_tensor_cores = name == "TENSOR_CORES";
      if (is_tensor_cores && has_units) continue;
      const auto forced =
          Reopen((IsCpu() ? "cpu { gemm: " : "opencl { allow_tf32: true gemm: ") + name + " }");
      providers.push_back({forced, name, kF32, kF32, is_tensor_cores ? 0x1p-11 : 0});
      providers.push_back({forced, name, kBF16, kBF16});
      // Each pair of types is a dozen more kernels, which a driver for CPUs is slow to compile.
      if (name == "PORTABLE" && !is_gpu) continue;
      providers.push_back({forced, name, kBF16, kF32});
      providers.push_back({forced, name, kF16, kF16});
      if (Has(kF64) && (!is_tensor_cores || TakesF64(forced)))
        providers.push_back({forced, name, kF64, kF64});
    }
    if (IsCpu()) return providers;

    // The kinds of kernel that small matmuls on such a device may not reach by themselves.
    const std::string portable =
        is_gpu ? "m: 24 n: 32 k: 16 each_m: 6 each_n: 16 vector_width: 16"
               : "m: 32 n: 32 k: 8 each_m: 8 each_n: 8 vector_width: 8 stages: 2";
    providers.push_back({With("PORTABLE", OnlyKernel("", "kind: PORTABLE " + portable)),
                         "PORTABLE " + portable, kF32, kF32});
    // Given a tile, CLBlast takes its path for large matmuls, which uses scratch.
    if (std::ranges::count(providers, "CLBLAST", &Provider::name) > 0) {
      const std::string tile =
          "kind: CLBLAST m: 64 n: 64 k: 16 each_m: 8 each_n: 8 vector_width: 4";
      providers.push_back({With("CLBLAST", OnlyKernel("", tile)), tile, kF32, kF32});
    }
    if (has_units || providers[0].name != "TENSOR_CORES") return providers;
    for (const std::string kernel : {"kind: WGMMA m: 64 n: 128 stages: 4",
                                     "kind: MMA m: 64 n: 64 each_m: 32 each_n: 32 stages: 3"}) {
      const auto forced = With(
          "TENSOR_CORES", OnlyKernel("tensor_cores: true", kernel + " k: 32") +
                              OnlyKernel("tensor_cores: true operands: HALF", kernel + " k: 64"));
      providers.push_back({forced, kernel, kF32, kF32, 0x1p-11});
      providers.push_back({forced, kernel, kBF16, kBF16});
      providers.push_back({forced, kernel, kF16, kF32});
    }
    return providers;
  }

  std::shared_ptr<Device> With(const std::string& provider, const std::string& entries,
                               const std::string& fields = "") const {
    const TempFolder folder;
    return Reopen(fields + " opencl { allow_tf32: true gemm: " + provider + " tuning_table: \"" +
                  folder.Write("table", TableFor(device->info(), entries)) + "\" }");
  }
};

}  // namespace cleat::test
