// Causal attention with GPT-2's heads, forward and backward, at two lengths.
#include "cleat/cleat.h"
#include "harness.h"

namespace cleat::bench {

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

}  // namespace cleat::bench
