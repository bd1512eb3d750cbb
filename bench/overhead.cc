// What cleat adds to a launch and saves on an allocation, each beside bare OpenCL calls.
#include <algorithm>

#include "cleat/cleat.h"
#include "harness.h"
#include "opencl/runtime/api.h"

namespace cleat::bench {
namespace {

using internal::opencl::Check;

// A queue of its own in the device's context.
struct BareOpencl {
  explicit BareOpencl(const BenchRun& run) {
    const auto* device = dynamic_cast<const OpenclDevice*>(run.device.get());
    internal::Require(
        device != nullptr,
        "launch and alloc compare with bare OpenCL calls, so they need an OpenCL device");
    context = cl::Context(device->context(), /*retainObject=*/true);
    cl_int status = CL_SUCCESS;
    queue = cl::CommandQueue(context, 0, &status);
    Check(status, "clCreateCommandQueue");
  }

  double MedianMicroseconds(const std::function<void()>& step) const {
    return bench::MedianMicroseconds(step, [&] { Check(queue.finish(), "clFinish"); });
  }

  cl::Context context;
  cl::CommandQueue queue;
};

}  // namespace

void BenchLaunch(const BenchRun& run) {
  constexpr int64_t kLaunches = 100;
  constexpr int64_t kItems = 256;
  constexpr const char* kSource =
      "__kernel void increment(__global float4* x) { x[get_global_id(0)] += 1; }";
  const BareOpencl bare(run);
  const Tensor x = Zeros(run.device, {4 * kItems});

  const cl::Program program(bare.context, kSource, /*build=*/true);
  cl::Kernel kernel(program, "increment");
  const cl::Buffer buffer(bare.context, CL_MEM_READ_WRITE, x.block()->size());
  Check(bare.queue.enqueueFillBuffer(buffer, 0.0F, 0, x.block()->size()), "clEnqueueFillBuffer");
  Check(kernel.setArg(0, buffer), "clSetKernelArg");
  // Every step is 100 launches, so that each way is timed in rounds of the same length.
  const auto repeated = [&](const auto& launch) {
    return [=] {
      for (int i = 0; i < kLaunches; ++i) launch();
    };
  };
  const double baseline_us = bare.MedianMicroseconds(repeated([&] {
    const size_t items = kItems;
    Check(clEnqueueNDRangeKernel(bare.queue(), kernel(), 1, nullptr, &items, nullptr, 0, nullptr,
                                 nullptr),
          "clEnqueueNDRangeKernel");
  }));
  const auto report = [&](const char* name, const std::function<void()>& step) {
    run.Report({.name = name,
                .median_us = run.MedianMicroseconds(step) / kLaunches,
                .baseline_us = baseline_us / kLaunches});
  };

  const Kernel increment(run.device, kSource, "increment");
  Sequence sequence(run.device);
  sequence.Record(repeated([&] { increment.Run({kItems}, {Write(x)}); }));
  const std::string launches = sequence.Describe();
  internal::Require<Error>(std::count(launches.begin(), launches.end(), '\n') == kLaunches,
                           "the sequence is not {} launches:\n{}", kLaunches, launches);
  report("launch/sequence", [&] { sequence.RunAsync(); });
  report("launch/eager", repeated([&] { Add(x, 1, x); }));
  // With a number that it has not seen, so that the op has to be prepared.
  int64_t number = 0;
  report("launch/eager_new", repeated([&] { Add(x, ++number, x); }));
}

void BenchAlloc(const BenchRun& run) {
  constexpr size_t kSize = 4 << 20;
  const BareOpencl bare(run);
  // Drivers allocate at first use, so the baseline has to touch the buffer.
  const double baseline_us = bare.MedianMicroseconds([&] {
    const cl::Buffer buffer(bare.context, CL_MEM_READ_WRITE, kSize);
    Check(bare.queue.enqueueFillBuffer(buffer, 0, 0, sizeof(int)), "clEnqueueFillBuffer");
    Check(bare.queue.finish(), "clFinish");
  });
  run.Report({.name = "alloc/warm",
              .median_us = run.MedianMicroseconds(
                  [&] { run.device->FreeBlock(run.device->NewBlock(kSize)); }),
              .baseline_us = baseline_us});
}

}  // namespace cleat::bench
