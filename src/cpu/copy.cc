#include <cstring>

#include "cpu/ops.h"
#include "cpu/parallel.h"

namespace cleat::internal::cpu {

void Prepare(const Copy& op, int threads, Plan& plan) {
  constexpr int64_t kBytesPerThread = 1 << 20;
  const auto size = static_cast<int64_t>(op.source.count() * SizeOf(op.source.dtype));
  if (size == 0) return;
  if (!op.IsPlain()) {
    if (MayOverlap(op.destination, op.source))
      return plan.AddCopyVia(op, op.source.dtype, Place::kHost);
    return plan.Add({ConversionMap(op.name, op.destination, op.source)});
  }
  plan.Add("memmove", [=](Lane&) {
    std::byte* to = op.destination.host();
    const std::byte* from = op.source.host();
    // By address, since borrowed blocks can overlap each other.
    const bool overlaps = std::less()(to, from + size) && std::less()(from, to + size);
    ParallelFor(overlaps ? 1 : threads, size, kBytesPerThread, [&](int64_t begin, int64_t end) {
      std::memmove(to + begin, from + begin, end - begin);
    });
  });
}

}  // namespace cleat::internal::cpu
