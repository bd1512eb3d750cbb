#include "benchmarks.h"

#include <algorithm>
#include <array>

#include "cleat/device_spec.pb.h"
#include "cleat/dist.h"
#include "cleat/platform.h"
#include "harness.h"
#include "job/device_choice.h"
#include "job/reports/trace.h"

namespace cleat::bench {
namespace {

struct Benchmark {
  std::string_view name;
  void (*run)(const BenchRun&);
  bool compares_precisions = false;  // Runs once, and times itself through the profiler.

  bool takes_shapes() const { return name.starts_with("gemm"); }
};

constexpr std::array kBenchmarks = {
    Benchmark{"gemm", BenchGemm},
    Benchmark{"gemm_nn", BenchGemmNn},
    Benchmark{"gemm_tn", BenchGemmTn},
    Benchmark{"gemm_clblast", BenchGemmClblast},
    Benchmark{"mlp", BenchMlp},
    Benchmark{"cnn", BenchCnn},
    Benchmark{"wide", BenchWide},
    Benchmark{"resnet18", BenchResnet18},
    Benchmark{"resnet50", BenchResnet50},
    Benchmark{"mobilenet", BenchMobilenet},
    Benchmark{"gpt2", BenchGpt2},
    Benchmark{"llama", BenchLlama},
    Benchmark{"vit", BenchVit},
    Benchmark{"decode", BenchDecode},
    Benchmark{"attention", BenchAttention},
    Benchmark{"heads", BenchHeads},
    Benchmark{"transfer", BenchTransfer},
    Benchmark{"pipe", BenchPipe},
    Benchmark{"overlap", BenchOverlap},
    Benchmark{"launch", BenchLaunch},
    Benchmark{"alloc", BenchAlloc},
    Benchmark{"allreduce", BenchAllReduce},
    Benchmark{"map", BenchMap},
    Benchmark{"reduce", BenchReduce},
    Benchmark{"softmax", BenchSoftmax},
    Benchmark{"precision", BenchPrecision, true},
};

const Benchmark& Named(const std::string& name) {
  return *std::ranges::find(kBenchmarks, name, &Benchmark::name);
}

void RequireUseForOptions(const Options& options) {
  bool uses_shapes = false;
  bool uses_precisions = false;
  for (const std::string& name : options.names) {
    uses_shapes = uses_shapes || Named(name).takes_shapes();
    uses_precisions = uses_precisions || !Named(name).compares_precisions;
  }
  internal::Require(uses_shapes || options.shapes.empty(),
                    "--shape is only for the matmul benchmarks, whose names start with gemm");
  internal::Require(uses_precisions || options.precisions.empty(),
                    "--precision is not for `bench precision`, which compares its own");
}

}  // namespace

std::vector<std::string> Names() {
  std::vector<std::string> names(kBenchmarks.size());
  std::transform(kBenchmarks.begin(), kBenchmarks.end(), names.begin(),
                 [](const Benchmark& benchmark) { return benchmark.name; });
  return names;
}

std::vector<ProfileRecord> Run(const Options& options, const Callbacks& callbacks) {
  internal::Require(
      dist::WorldSize() == 1 ||
          (options.names == std::vector<std::string>{"allreduce"} && options.profile.empty()),
      "several ranks run only `bench allreduce`, without --profile");
  RequireUseForOptions(options);
  const std::vector<std::string> precisions =
      options.precisions.empty() ? std::vector<std::string>{"f32"} : options.precisions;
  std::vector<GemmShape> shapes;
  for (const std::string& text : options.shapes) shapes.push_back(ParseGemmShape(text));
  internal::job::Trace trace{internal::job::PinnedPath(options.profile)};
  DeviceSpec spec;
  const DeviceInfo info = OpenDevice(options.device, [&](DeviceSpec& chosen) {
                            if (trace.is_on()) chosen.set_profiling(true);
                            if (const auto choice = internal::job::ShareMachine(chosen))
                              callbacks.on_message(*choice);
                            spec = chosen;
                          })->info();
  if (dist::Rank() == 0) callbacks.on_start(info);
  for (const std::string& name : options.names) {
    const Benchmark& benchmark = Named(name);
    for (const std::string& precision_name : precisions) {
      const Precision precision(precision_name);
      DeviceSpec own = spec;
      precision.ApplyTo(own);
      // Or the repeats of an op would be fused with each other, and its time would mean nothing.
      if (own.deferral() == DeviceSpec::AUTO) own.set_deferral(DeviceSpec::OFF);
      if (benchmark.compares_precisions) own.set_profiling(true);
      const BenchRun run{OpenDevice(own), precision, info.type == "GPU", shapes,
                         callbacks.on_timing};
      benchmark.run(run);
      trace.Collect(*run.device, name + " in " + precision.name);
      if (benchmark.compares_precisions) break;
    }
  }
  return trace.Finish();
}

}  // namespace cleat::bench
