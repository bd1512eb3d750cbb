#include "opencl/gemm_check.h"

#include <numeric>

#include "op/elements.h"
#include "opencl/buffers.h"
#include "opencl/gemm_clblast.h"
#include "opencl/gemm_tiled.h"
#include "opencl/runtime.h"
#include "opencl/tensor_maps.h"

namespace cleat::internal::opencl {
namespace {

std::vector<std::byte> Stored(const std::vector<int64_t>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  StorerFor(dtype, DType::kI64)(bytes.data(), 1, values.data(), 1, std::ssize(values));
  return bytes;
}

// Outside the pool and the streams, since the caller may be in the middle of using them.
BlockHandle Uploaded(const Backend& backend, const std::vector<std::byte>& bytes) {
  const cl::Buffer buffer = backend.runtime->NewBuffer(bytes.size(), bytes.data());
  return std::make_shared<BlockImpl>(bytes.size(), Place::kDevice,
                                     WrapMemory(backend.runtime, buffer()), nullptr,
                                     backend.runtime.get());
}

}  // namespace

void CheckKernel(const Backend& backend, const GemmKernel& kernel, DType operands) {
  const DType sums = ArithmeticFor(operands);
  // Whole vectors, since that program is the likeliest to be wanted anyway. k goes round the ring.
  const int64_t m = kernel.m + 5;
  const int64_t n = kernel.n + 4;
  const int64_t k = (kernel.stages + 2) * kernel.k + 8;
  std::vector<int64_t> a(m * k);
  std::vector<int64_t> b(n * k);
  for (int64_t i = 0; i < m * k; ++i) a[i] = i * i % 7 - i / k % 5;
  for (int64_t i = 0; i < n * k; ++i) b[i] = i * i % 11 - i / k % 13;
  std::vector<int64_t> expected(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    const auto row = a.begin() + i / n * k;
    expected[i] = std::inner_product(row, row + k, b.begin() + i % n * k, int64_t{0});
  }

  const std::array blocks = {Uploaded(backend, Stored(a, operands)),
                             Uploaded(backend, Stored(b, operands)),
                             Uploaded(backend, std::vector(m * n * SizeOf(sums), std::byte{0xff})),
                             Uploaded(backend, std::vector<std::byte>(kTensorMapsBytes))};
  const Gemm op{"MatMul", View::Packed(blocks[0].get(), operands, {1, m, k}),
                View::Packed(blocks[1].get(), operands, {1, n, k}).Transposed(),
                View::Packed(blocks[2].get(), sums, {1, m, n})};
  auto* maps = static_cast<cl_mem>(blocks[3]->memory().buffer);
  cl_command_queue queue = backend.runtime->service_queue()();
  if (kernel.kind == GemmKernel::Kind::kClblast) {
    EnqueueClblast(op, kernel, backend.device, queue, nullptr);
  } else {
    KernelCall multiply = BindTiled(backend, op, {kernel}, nullptr, maps)[0];
    if (kernel.kind == GemmKernel::Kind::kWgmma) BindTensorMaps(backend, op, maps).Enqueue(queue);
    multiply.Enqueue(queue);
  }
  std::vector<std::byte> product(op.c.block->size());
  TransferBlocking(op.c.block->memory(), 0, product.data(), product.size(), /*is_upload=*/false);
  Require<DeviceFailure>(product == Stored(expected, sums), "it gave a wrong product");
}

}  // namespace cleat::internal::opencl
