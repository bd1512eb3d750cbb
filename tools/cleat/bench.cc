#include "bench.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "commands.h"
#include "output.h"
#include "profile.h"
#include "progress.h"
#include "ranks.h"

namespace cleat::command {
namespace {

struct Benchmark {
  std::string_view name;
  void (*run)(const BenchRun&);
  bool compares_precisions = false;  // Runs once, and times itself through the profiler.
};

constexpr std::array kBenchmarks = {
    Benchmark{"gemm", BenchGemm},         Benchmark{"gemm_nn", BenchGemmNn},
    Benchmark{"gemm_tn", BenchGemmTn},    Benchmark{"gemm_clblast", BenchGemmClblast},
    Benchmark{"mlp", BenchMlp},           Benchmark{"cnn", BenchCnn},
    Benchmark{"wide", BenchWide},         Benchmark{"resnet18", BenchResnet18},
    Benchmark{"gpt2", BenchGpt2},         Benchmark{"attention", BenchAttention},
    Benchmark{"transfer", BenchTransfer}, Benchmark{"pipe", BenchPipe},
    Benchmark{"overlap", BenchOverlap},   Benchmark{"launch", BenchLaunch},
    Benchmark{"alloc", BenchAlloc},       Benchmark{"allreduce", BenchAllReduce},
    Benchmark{"map", BenchMap},           Benchmark{"reduce", BenchReduce},
    Benchmark{"softmax", BenchSoftmax},   Benchmark{"precision", BenchPrecision, true},
};

}  // namespace

double Median(std::span<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

std::vector<double> MediansInTurn(const std::vector<std::function<void()>>& steps,
                                  const std::function<void()>& wait, int64_t (*agree)(int64_t)) {
  const auto round_of = [&](size_t which, int64_t count) {
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < count; ++i) steps[which]();
    wait();
    return SecondsSince(start) / static_cast<double>(count);
  };
  std::vector<int64_t> counts(steps.size());
  for (size_t which = 0; which < steps.size(); ++which) {
    round_of(which, 3);
    counts[which] = std::max<int64_t>(1, static_cast<int64_t>(0.1 / round_of(which, 2)));
    if (agree != nullptr) counts[which] = agree(counts[which]);
  }
  constexpr size_t kRounds = 7;
  std::vector<std::array<double, kRounds>> seconds(steps.size());
  for (size_t i = 0; i < kRounds * steps.size(); ++i) {
    const size_t which = i % steps.size();
    seconds[which][i / steps.size()] = round_of(which, counts[which]);
  }
  std::vector<double> medians(steps.size());
  for (size_t which = 0; which < steps.size(); ++which)
    medians[which] = Median(seconds[which]) * 1e6;
  return medians;
}

double MedianMicroseconds(const std::function<void()>& step, const std::function<void()>& wait) {
  return MediansInTurn({step}, wait)[0];
}

double BenchRun::MedianMicroseconds(const std::function<void()>& step) const {
  return command::MedianMicroseconds(step, [&] { device->Sync(); });
}

void BenchRun::Report(const Timing& timing) const {
  const std::string& label = timing.precision.empty() ? precision.name : timing.precision;
  JsonObject row = {{"name", timing.name},
                    {"precision", label},
                    {"median_us", std::round(timing.median_us * 1000) / 1000}};
  std::string line = fmt::format("{:<44} {:<10}{:>12.2f} us", timing.name, label, timing.median_us);
  if (timing.operations) {
    const double giga = *timing.operations / timing.median_us / 1e3;
    line += giga < 1000 ? fmt::format("{:>9.1f} GFLOP/s", giga)
                        : fmt::format("{:>9.1f} TFLOP/s", giga / 1e3);
  }
  if (timing.bytes) line += fmt::format("{:>9.1f} GB/s", *timing.bytes / timing.median_us / 1e3);
  if (timing.baseline_us) {
    row.emplace_back("baseline_us", std::round(*timing.baseline_us * 1000) / 1000);
    line += fmt::format("  baseline {:.2f} us", *timing.baseline_us);
  }
  if (timing.peak_bytes) {
    row.emplace_back("peak_bytes", *timing.peak_bytes);
    line +=
        fmt::format("  peak {}", internal::ByteCount{static_cast<uint64_t>(*timing.peak_bytes)});
  }
  if (timing.parameters) row.emplace_back("parameters", *timing.parameters);
  if (timing.error) {
    row.emplace_back("error", *timing.error);
    line += fmt::format("  error {:.1e}", *timing.error);
  }
  json ? PrintJson(row) : PrintLine(line);
}

std::vector<std::string> BenchmarkNames() {
  std::vector<std::string> names(kBenchmarks.size());
  std::transform(kBenchmarks.begin(), kBenchmarks.end(), names.begin(),
                 [](const Benchmark& benchmark) { return benchmark.name; });
  return names;
}

void Bench(const CommonOptions& common, const BenchOptions& options) {
  internal::Require(
      dist::WorldSize() == 1 ||
          (options.names == std::vector<std::string>{"allreduce"} && common.profile.empty()),
      "several ranks run only `bench allreduce`, without --profile");
  std::vector<GemmShape> shapes;
  for (const std::string& text : options.shapes) shapes.push_back(ParseGemmShape(text));
  Profile profile(common.profile);
  internal::LocatedSpec spec = internal::ReadSpec(common.device);
  if (profile.is_on()) spec.spec.set_profiling(true);
  ShareMachine(spec.spec);
  const DeviceInfo info = Precision("f32").Open(spec)->info();
  if (!common.json && IsLeader()) PrintLine(fmt::format("{} ({})", info.name, info.spec));
  for (const std::string& name : options.names) {
    const auto* benchmark =
        std::find_if(kBenchmarks.begin(), kBenchmarks.end(),
                     [&](const Benchmark& known) { return known.name == name; });
    for (const std::string& precision_name : options.precisions) {
      const Precision precision(precision_name);
      internal::LocatedSpec own = spec;
      if (benchmark->compares_precisions) own.spec.set_profiling(true);
      const BenchRun run{precision.Open(own), precision, info.type == "GPU", common.json, shapes};
      benchmark->run(run);
      profile.Collect(*run.device, name + " in " + precision.name);
      if (benchmark->compares_precisions) break;
    }
  }
  profile.Finish(common.json);
}

}  // namespace cleat::command
