#include <charconv>
#include <vector>

#include "cleat/device_spec.pb.h"
#include "cleat/functions.h"
#include "cleat/platform.h"
#include "harness.h"

namespace cleat::bench {
namespace {

std::vector<GemmShape> GemmShapes(const BenchRun& run) {
  if (!run.shapes.empty()) return run.shapes;
  if (!run.is_gpu) return {{32, 32, 32}, {128, 512, 784}, {1024, 1024, 1024}, {1000, 1000, 1000}};
  return {{128, 512, 784},   {1024, 1024, 1024}, {4096, 4096, 4096}, {8192, 8192, 8192},
          {8192, 3072, 768}, {768, 768, 8192},   {1000, 1000, 1000}, {4099, 4099, 4099}};
}

// Into a given C, called eagerly, on normal random data. The operands are stored transposed or not.
void BenchMatMuls(const BenchRun& run, std::string_view suite, bool transposes_a,
                  bool transposes_b) {
  const auto random = [&](int64_t rows, int64_t columns, bool transposed) {
    const Shape stored = transposed ? Shape{columns, rows} : Shape{rows, columns};
    return FillNormal(Tensor(run.device, stored, run.precision.working));
  };
  for (const auto& [m, n, k] : GemmShapes(run)) {
    const Tensor a = random(m, k, transposes_a);
    const Tensor b = random(k, n, transposes_b);
    const Tensor c = random(m, n, false);
    const auto step = [&] {
      MatMul(transposes_a ? Transpose(a) : a, transposes_b ? Transpose(b) : b, c);
    };
    run.Report({.name = fmt::format("{}/{}x{}x{}", suite, m, n, k),
                .median_us = run.MedianMicroseconds(step),
                .operations = 2.0 * static_cast<double>(m * n) * static_cast<double>(k)});
  }
}

}  // namespace

GemmShape ParseGemmShape(const std::string& text) {
  GemmShape shape{};
  const char* next = text.c_str();
  for (int64_t* size : {&shape.m, &shape.n, &shape.k}) {
    next = std::from_chars(next, text.c_str() + text.size(), *size).ptr;
    internal::Require(
        *size >= 1 && *size <= INT32_MAX && *next++ == (size == &shape.k ? '\0' : 'x'),
        "--shape: expected three sizes from 1 to 2^31 - 1, as in 128x512x784, got {}", text);
  }
  return shape;
}

void BenchGemm(const BenchRun& run) { BenchMatMuls(run, "gemm", false, true); }
void BenchGemmNn(const BenchRun& run) { BenchMatMuls(run, "gemm_nn", false, false); }
void BenchGemmTn(const BenchRun& run) { BenchMatMuls(run, "gemm_tn", true, false); }

void BenchGemmClblast(const BenchRun& run) {
  DeviceSpec spec = run.device->spec();
  internal::Require(spec.has_opencl(), "gemm_clblast needs an OpenCL device");
  spec.mutable_opencl()->set_gemm(DeviceSpec::Opencl::CLBLAST);
  BenchRun forced = run;
  forced.device = OpenDevice(spec);
  BenchMatMuls(forced, "gemm_clblast", false, true);
}

}  // namespace cleat::bench
