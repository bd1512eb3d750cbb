// Run as two ranks, of which the second fails in the middle of a collective and tries to go on.
#include <cstdio>

#include "cleat/cleat.h"
#include "cleat/dist.h"
#include "dist/exchange.h"

int main() {
  namespace dist = cleat::internal::dist;
  const cleat::Tensor x = Zeros(cleat::OpenDevice("cpu { threads: 1 }"), {1});
  const auto sum = [](dist::Transport& transport, const std::byte* /*from*/, std::byte* to) {
    if (cleat::dist::Rank() == 1) throw cleat::DeviceFailure("the device is lost");
    transport.Sum(to, 1, cleat::DType::kF32);
  };
  for (int attempt = 1; attempt <= 2; ++attempt) {
    try {
      dist::Submit({"Sum", "one number", x, x, x.dtype(), {{{{0, 1}}, {{0, 1}}, sum}}});
      x.Item<float>();
    } catch (const cleat::Error& error) {
      std::fprintf(stderr, "attempt %d: %s\n", attempt, error.what());
    }
  }
}
