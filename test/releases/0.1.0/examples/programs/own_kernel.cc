// An OpenCL kernel of your own, called by name among cleat's ops in a Sequence.
#include <cleat/cleat.h>

#include <cstdio>

constexpr const char* kSource = R"(
__kernel void axpy(float a, const __global float* x, __global float* y) {
  const size_t i = get_global_id(0);
  y[i] += a * x[i];
})";

int main() {
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice("opencl");
  const cleat::Kernel axpy(device, kSource, "axpy");
  const auto x = cleat::Tensor::FromVector<float>(device, {1, 2, 3}, {3});
  const cleat::Tensor y = Zeros(device, {3});

  cleat::Tensor total;
  cleat::Sequence step(device);
  step.Record([&] {
    axpy.Run({3}, {0.5F, Read(x), Write(y)});
    total = Sum(y);
  });
  step.Run().Run();
  std::printf("%g\n", total.Item<double>());
}
// Prints: 6
