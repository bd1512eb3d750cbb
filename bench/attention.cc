// Attention, forward and backward.
#include "cleat/cleat.h"
#include "harness.h"

namespace cleat::bench {

// With GPT-2's heads, at two lengths.
void BenchAttention(const BenchRun& run) {
  constexpr int64_t kHeads = 12;
  constexpr int64_t kWidth = kHeads * 64;
  // The shorter goes first, since the peak only rises.
  for (const int64_t length : {1024, 10240}) {
    const auto random = [&](int64_t width) {
      return FillNormal(Tensor(run.device, {1, length, width}, run.precision.working));
    };
    const Tensor qkv = random(3 * kWidth).RequireGrad();
    const Tensor dy = random(kWidth);
    const double median_us = run.MedianMicroseconds([&] {
      qkv.ClearGrad();
      PackedAttention(qkv, kHeads, kHeads, {.causal = true}).Backward(dy);
    });
    // Two matmuls forward and five backward, over half of the scores.
    run.Report({.name = fmt::format("attention/{}", length),
                .median_us = median_us,
                .operations = 7 * length * length * kWidth,
                .peak_bytes = run.device->memory_stats().peak});
  }
}

void BenchHeads(const BenchRun& run) {
  constexpr int64_t kWidth = 2048;
  const int64_t batch = run.is_gpu ? 8 : 1;
  const int64_t length = run.is_gpu ? 2048 : 512;
  for (const int64_t size : {64, 128}) {
    for (const bool causal : {true, false}) {
      const auto random = [&] {
        const Shape shape{batch, length, kWidth / size, size};
        return Transpose(FillNormal(Tensor(run.device, shape, run.precision.working)), 1, 2);
      };
      const std::array qkv{random().RequireGrad(), random().RequireGrad(), random().RequireGrad()};
      const Tensor dy = random();
      const double median_us = run.MedianMicroseconds([&] {
        for (const Tensor& each : qkv) each.ClearGrad();
        Attention(qkv[0], qkv[1], qkv[2], {.causal = causal}).Backward(dy);
      });
      run.Report({.name = fmt::format("heads/{}_{}", size, causal ? "causal" : "full"),
                  .median_us = median_us,
                  .operations = (causal ? 7 : 14) * batch * length * length * kWidth});
    }
  }
}

}  // namespace cleat::bench
