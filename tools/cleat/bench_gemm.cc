#include <vector>

#include "bench.h"
#include "cleat/functions.h"

namespace cleat::command {
namespace {

struct GemmShape {
  int64_t m;
  int64_t n;
  int64_t k;
};

std::vector<GemmShape> GemmShapes(bool is_gpu) {
  if (!is_gpu) return {{32, 32, 32}, {128, 512, 784}, {1024, 1024, 1024}, {1000, 1000, 1000}};
  return {{128, 512, 784},   {1024, 1024, 1024}, {4096, 4096, 4096}, {8192, 8192, 8192},
          {8192, 3072, 768}, {768, 768, 8192},   {1000, 1000, 1000}, {4099, 4099, 4099}};
}

}  // namespace

// A * transpose(B) into a given C, called eagerly, on normal random data.
void BenchGemm(const BenchRun& run) {
  const auto random = [&](int64_t rows, int64_t columns) {
    return FillNormal(Tensor(run.device, {rows, columns}, run.precision.working));
  };
  for (const auto& [m, n, k] : GemmShapes(run.is_gpu)) {
    const Tensor a = random(m, k);
    const Tensor b = random(n, k);
    const Tensor c = random(m, n);
    run.Report({.name = fmt::format("gemm/{}x{}x{}", m, n, k),
                .median_us = run.MedianMicroseconds([&] { MatMul(a, Transpose(b), c); }),
                .operations = 2.0 * static_cast<double>(m * n * k)});
  }
}

}  // namespace cleat::command
