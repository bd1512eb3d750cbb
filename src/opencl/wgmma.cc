#include "opencl/wgmma.h"

#include "base/arithmetic.h"
#include "op/elements.h"
#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kWarpSize = 32;
constexpr int64_t kWarpgroupSize = 128;
constexpr int64_t kRowsPerWarpgroup = 64;

ProgramSource SourceFor(const WgmmaVariant& variant) {
  ProgramSource source{ToString(variant)};
  source.rewrite_binary = RetargetToSm90a;
  source.Define("IN", SizeOf(variant.in));
  source.Define("OUT", SizeOf(variant.out));
  source.Define("IS_F16", variant.in == DType::kF16);
  source.Define("A_K_MAJOR", variant.a_k_major);
  source.Define("B_K_MAJOR", variant.b_k_major);
  source.Define("TILE_M", variant.tile_m);
  source.Define("TILE_N", variant.tile_n);
  source.Include({"nvidia/tiles.cl", "nvidia/hopper.cl", "nvidia/gemm_wgmma.cl"});
  return source;
}

// A host matrix of any floating-point type, with padding that holds a value no product has.
class TestMatrix {
 public:
  TestMatrix(DType dtype, int64_t rows, int64_t columns)
      : store_(StorerFor(dtype, DType::kI64)),
        size_(SizeOf(dtype)),
        pitch_(RoundUp(columns, kWgmmaAlignment)),
        bytes_((rows + 1) * pitch_ * size_, std::byte{0x7b}) {}

  void Set(int64_t row, int64_t column, int64_t value) {
    store_(&bytes_[(row * pitch_ + column) * size_], 1, &value, 1, 1);
  }

  int64_t pitch() const { return pitch_; }
  std::vector<std::byte>& bytes() { return bytes_; }

 private:
  Converter store_;
  size_t size_;
  int64_t pitch_;
  std::vector<std::byte> bytes_;
};

}  // namespace

std::string ToString(const WgmmaVariant& variant) {
  return fmt::format("wgmma {} -> {} {}{} {}x{}", variant.in, variant.out,
                     variant.a_k_major ? 'N' : 'T', variant.b_k_major ? 'T' : 'N', variant.tile_m,
                     variant.tile_n);
}

std::string RetargetToSm90a(std::string ptx) {
  constexpr std::string_view kTarget = ".target sm_90";
  constexpr std::string_view kPrefix = "//sm90a ";
  const size_t target = ptx.find(kTarget);
  Require<DeviceFailure>(target != std::string::npos && ptx.find(kPrefix) != std::string::npos,
                         "this driver's program binary is not the sm_90 PTX that we can edit");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), 1, 'a');
  for (size_t at = 0; (at = ptx.find(kPrefix, at)) != std::string::npos;) {
    ptx.erase(at, kPrefix.size());
  }
  return ptx;
}

WgmmaCalls BindWgmma(const Backend& backend, const WgmmaVariant& variant,
                     const WgmmaProblem& problem, cl_mem maps) {
  const std::string key = ToString(variant);
  const auto bind = [&](const char* name) {
    KernelCall call(backend.Kernel(key, name, [&] { return SourceFor(variant); }));
    for (const WgmmaMatrix& matrix : {problem.a, problem.b, problem.c}) {
      call.With(matrix.buffer, matrix.offset, static_cast<int>(matrix.pitch));
    }
    for (const int64_t size : {problem.m, problem.n, problem.k}) call.With(static_cast<int>(size));
    call.With(maps);
    return call;
  };
  WgmmaCalls calls{bind("encode_maps"), bind("gemm")};
  // At most one work-group for each multiprocessor; each loops over tiles.
  const int64_t tiles = CeilDiv(problem.m, variant.tile_m) * CeilDiv(problem.n, variant.tile_n);
  calls.multiply.Over(std::min(tiles, backend.device.compute_units),
                      variant.tile_m / kRowsPerWarpgroup * kWarpgroupSize + kWarpSize);
  return calls;
}

void CheckWgmma(const Backend& backend, const WgmmaVariant& variant) {
  // Several tiles and stages, and few enough terms for bf16 to hold every sum.
  const int64_t m = variant.tile_m + 5;
  const int64_t n = variant.tile_n + 3;
  const int64_t k = 139;
  const auto a_at = [](int64_t i, int64_t p) { return (i * 7 + p * p + i * p / 3) % 3 - 1; };
  const auto b_at = [](int64_t j, int64_t p) { return (j * j / 5 + p * 5 + j * p / 7) % 3 - 1; };
  const auto operand = [&](int64_t size, bool k_major, const auto& at) {
    TestMatrix matrix(variant.in, k_major ? size : k, k_major ? k : size);
    for (int64_t i = 0; i < size * k; ++i) {
      matrix.Set(k_major ? i / k : i % k, k_major ? i % k : i / k, at(i / k, i % k));
    }
    return matrix;
  };
  TestMatrix a = operand(m, variant.a_k_major, a_at);
  TestMatrix b = operand(n, variant.b_k_major, b_at);
  TestMatrix c(variant.out, m, n);
  TestMatrix expected = c;
  for (int64_t i = 0; i < m * n; ++i) {
    int64_t sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += a_at(i / n, p) * b_at(i % n, p);
    expected.Set(i / n, i % n, sum);
  }

  const Runtime& runtime = *backend.runtime;
  const auto upload = [&](std::vector<std::byte>& bytes) {
    return runtime.NewBuffer(bytes.size(), bytes.data());
  };
  std::vector<std::byte> zeros(kTensorMapsBytes);
  const std::array buffers = {upload(a.bytes()), upload(b.bytes()), upload(c.bytes()),
                              upload(zeros)};
  WgmmaCalls calls = BindWgmma(backend, variant,
                               {{buffers[0](), 0, a.pitch()},
                                {buffers[1](), 0, b.pitch()},
                                {buffers[2](), 0, c.pitch()},
                                m,
                                n,
                                k},
                               buffers[3]());
  const cl::CommandQueue& queue = runtime.service_queue();
  calls.encode_maps.Enqueue(queue());
  calls.multiply.Enqueue(queue());
  Check(queue.enqueueReadBuffer(buffers[2], CL_TRUE, 0, c.bytes().size(), c.bytes().data()),
        "clEnqueueReadBuffer");
  Require<DeviceFailure>(c.bytes() == expected.bytes(), "it gave a wrong product");
}

}  // namespace cleat::internal::opencl
