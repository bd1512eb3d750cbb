// All-reduces of 64 MiB, beside MPI's own on plain memory.
#include "cleat/cleat.h"
#include "dist/network.h"
#include "harness.h"
#include "job/ranks.h"

namespace cleat::bench {

void BenchAllReduce(const BenchRun& run) {
  constexpr int64_t kBytes = 64 << 20;
  internal::Require(dist::WorldSize() > 1,
                    "allreduce needs several ranks: start it with mpirun -n 2");
  const DType dtype = run.precision.weights;
  const int64_t count = kBytes / static_cast<int64_t>(SizeOf(dtype));
  const Tensor plain = FillNormal(Tensor(OpenDevice("cpu { threads: 1 }"), {count}, dtype));
  const auto bare = [&, data = static_cast<std::byte*>(plain.block()->mutable_data())] {
    internal::dist::Network::Get().RunInTurn([&](internal::dist::Transport& transport) {
      transport.Sum(data, static_cast<int>(count), dtype);
    });
  };
  for (const Place place : {Place::kHost, Place::kDevice}) {
    if (place == Place::kDevice && run.device->id() < 0) break;
    const Tensor x = Copy(Tensor(run.device, {count}, dtype, place), FillNormal(plain));
    const std::vector medians = MediansInTurn(
        {[&] { dist::AllReduce(x); }, bare}, [&] { run.device->Sync(); },
        [](int64_t repeats) { return internal::job::GatherFromRanks({repeats})[0]; });
    if (dist::Rank() != 0) continue;
    run.Report({.name = place == Place::kHost ? "allreduce/host" : "allreduce/device",
                .median_us = medians[0],
                .baseline_us = medians[1],
                .bytes = kBytes,
                .precision = std::string(ToString(dtype))});
  }
}

}  // namespace cleat::bench
