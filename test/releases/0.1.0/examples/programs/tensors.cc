// Math on the device that CLEAT_DEVICE names, recorded once and run twice.
#include <cleat/cleat.h>

#include <cstdio>

int main() {
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice();
  const auto x = cleat::Tensor::FromVector<float>(device, {1, 2}, {1, 2});
  const auto w = cleat::Tensor::FromVector<float>(device, {1, -1, 2, -2}, {2, 2});

  cleat::Tensor y;
  cleat::Sequence step(device);
  step.Record([&] { y = Relu(MatMul(x, w) + 1); }).Run();
  std::printf("%g", Sum(y).Item<double>());

  Fill(x, 10);
  step.Run();
  std::printf(" %g\n", Sum(y).Item<double>());
}
// Prints: 6 31
