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

std::vector<int64_t> Turned(const std::vector<int64_t>& matrix, int64_t columns) {
  const int64_t rows = std::ssize(matrix) / columns;
  std::vector<int64_t> turned(matrix.size());
  for (int64_t i = 0; i < rows * columns; ++i) turned[i % columns * rows + i / columns] = matrix[i];
  return turned;
}

// Outside the pool and the streams, since the caller may be in the middle of using them.
BlockHandle Uploaded(const Backend& backend, const std::vector<std::byte>& bytes) {
  const cl::Buffer buffer = backend.runtime->NewBuffer(bytes.size(), bytes.data());
  return std::make_shared<BlockImpl>(bytes.size(), Place::kDevice,
                                     WrapMemory(backend.runtime, buffer()), nullptr,
                                     backend.runtime.get());
}

}  // namespace

void CheckKernel(const Backend& backend, const CheckedKernel& checked) {
  const auto& [kernel, operands, a_k_major, b_k_major] = checked;
  const DType sums = ArithmeticFor(operands);
  // Whole vectors, since that program is the likeliest to be wanted anyway. k goes round the ring.
  const int64_t m = kernel.m / 8 * 8 + 8;
  const int64_t n = kernel.n / 8 * 8 + 8;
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

  const std::array blocks = {Uploaded(backend, StoredAs(operands, a_k_major ? a : Turned(a, k))),
                             Uploaded(backend, StoredAs(operands, b_k_major ? b : Turned(b, k))),
                             Uploaded(backend, std::vector(m * n * SizeOf(sums), std::byte{0xff})),
                             Uploaded(backend, std::vector<std::byte>(kTensorMapsBytes))};
  const auto operand = [&](size_t which, int64_t size, bool k_major) {
    const View view = View::Packed(blocks[which].get(), checked.operands,
                                   k_major ? Shape{1, size, k} : Shape{1, k, size});
    return k_major ? view : view.Transposed();
  };
  const Gemm op{"MatMul", operand(0, m, a_k_major), operand(1, n, b_k_major).Transposed(),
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
  Require<DeviceFailure>(product == StoredAs(sums, expected), "it gave a wrong product");
}

}  // namespace cleat::internal::opencl
