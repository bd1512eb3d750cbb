#include "opencl/tiled_kernel.h"

#include "base/arithmetic.h"
#include "op/elements.h"
#include "opencl/buffers.h"
#include "opencl/formula_kernel.h"
#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/gemm_tiled.cl.
struct Operand {
  int64_t offset = 0;
  int64_t batch_step = 0;
  int64_t pitch = 0;
};

struct Sizes {
  int32_t m;
  int32_t n;
  int32_t k;
  int32_t part_length;
  int32_t parts;
  int32_t batches;
};

// An operand as [batches, m or n, k].
struct Side {
  Side(const View& view, const Tile& tile) {
    const MatrixLayout matrix = LayoutOf(view);
    layout = {view.offset, view.shape[0] > 1 ? view.strides[0] : 0, matrix.pitch};
    is_k_major = !matrix.transposed;
    const int64_t width = view.shape[is_k_major ? 2 : 1];
    const int64_t starts = layout.offset | layout.batch_step | layout.pitch;
    is_aligned = tile.uses_mma() ? starts * SizeOf(view.dtype) % kMmaAlignment == 0
                                 : (starts | width) % kVectorWidth == 0;
  }

  Operand layout;
  bool is_k_major;
  bool is_aligned;
};

ProgramSource SourceFor(const Backend& backend, const Gemm& op, const Tile& tile, bool splits,
                        const FormulaKernel& formula, const Map& ending) {
  ProgramSource source = formula.Source(backend, ToString(tile), op.sums);
  source.Define("STORE_OUTPUTS", formula.StoreStatements(ending.outputs));
  source.Define("IN", op.a.dtype);
  for (const auto& [name, side] :
       {std::pair{'A', Side(op.a, tile)}, {'B', Side(op.b.Transposed(), tile)}}) {
    source.Define(fmt::format("{}_K_MAJOR", name), side.is_k_major);
    source.Define(fmt::format("{}_ALIGNED", name), side.is_aligned);
  }
  source.Define("TILE_M", tile.m);
  source.Define("TILE_N", tile.n);
  source.Define("TILE_K", tile.k);
  source.Define("EACH_M", tile.each_m);
  source.Define("EACH_N", tile.each_n);
  source.Define("SPLITS", splits);
  if (op.row_sums) source.Define("ROW_SUMS", op.row_sums->dtype);
  if (tile.uses_mma()) {
    source.Define("STAGES", tile.stages);
    source.Define("IN_BYTES", SizeOf(op.a.dtype));
    source.Define("IN_NAME",
                  fmt::format("\"{}{}\"", op.a.dtype == DType::kF32 ? "t" : "", op.a.dtype));
    source.Define("IS_HOPPER", backend.device.nvidia_capability >= kHopper);
  }
  source.Include({"gemm_tiled.cl", tile.uses_mma() ? "nvidia/gemm_mma.cl" : "gemm_portable.cl"});
  return source;
}

}  // namespace

std::string ToString(const Tile& tile) {
  return fmt::format("{} {}x{}x{} by {}x{}", tile.uses_mma() ? "mma.sync" : "the portable kernel",
                     tile.m, tile.n, tile.k, tile.each_m, tile.each_n);
}

bool IsAligned(const Gemm& staged, const Tile& tile) {
  return Side(staged.a, tile).is_aligned && Side(staged.b.Transposed(), tile).is_aligned;
}

int64_t PartialVectors(const Gemm& staged, int parts) {
  const int64_t rows = staged.batches() * staged.m();
  return parts * (rows * CeilDiv(staged.n(), kVectorWidth) + CeilDiv(rows, kVectorWidth));
}

std::vector<KernelCall> BindTiled(const Backend& backend, const Gemm& staged, const Tile& tile,
                                  int parts, cl_mem partials) {
  const Map ending = staged.Ending();
  InlineVector<const View*, 4> outputs;
  for (const Map::Output& output : ending.outputs) outputs.push_back(&output.view);
  const FormulaKernel formula(ending.formula, outputs, /*allow_vectors=*/true);
  const Side a(staged.a, tile);
  const Side b(staged.b.Transposed(), tile);

  std::string key = formula.Key('g', ending.outputs);
  key.append(reinterpret_cast<const char*>(&tile), sizeof tile);
  for (const bool flag : {a.is_k_major, a.is_aligned, b.is_k_major, b.is_aligned, parts > 1}) {
    key += flag ? '1' : '0';
  }
  key += {static_cast<char>(staged.a.dtype), static_cast<char>(staged.sums)};
  if (staged.row_sums) key += static_cast<char>(staged.row_sums->dtype);

  const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
  const int64_t part_length = RoundUp(CeilDiv(staged.k(), parts), tile.k);
  const Sizes sizes{size(staged.m()),
                    size(staged.n()),
                    size(staged.k()),
                    size(part_length),
                    size(CeilDiv(staged.k(), part_length)),
                    size(staged.batches())};
  const auto call_of = [&](const char* name) {
    KernelCall call = formula.Call(backend.Kernel(
        key, name, [&] { return SourceFor(backend, staged, tile, parts > 1, formula, ending); }));
    const std::optional<View>& row_sums = staged.row_sums;
    call.With(sizes).WithScalar(staged.sums, staged.alpha).With(partials);
    call.With(row_sums ? BufferOf(*row_sums) : nullptr,
              row_sums ? Operand{row_sums->offset, 0, row_sums->strides[0]} : Operand{});
    return call;
  };

  std::vector<KernelCall> calls;
  KernelCall& multiply = calls.emplace_back(call_of("gemm"));
  Require<DeviceFailure>(multiply.group_size() >= tile.items(),
                         "the device runs it in work-groups of at most {}", multiply.group_size());
  const int64_t tiles = CeilDiv(staged.m(), tile.m) * CeilDiv(staged.n(), tile.n);
  Require<Unsupported>(tiles * staged.batches() * parts <= INT32_MAX,
                       "{}: a batch may have at most 2^31 - 1 tiles, got {} by {}", staged.name,
                       staged.a, staged.b);
  multiply.With(staged.a, a.layout, staged.b, b.layout)
      .Over(tiles * sizes.batches * sizes.parts, tile.items());
  if (parts == 1) return calls;
  KernelCall& add = calls.emplace_back(call_of("add_parts"));
  const int64_t vectors = staged.batches() * staged.m() * CeilDiv(staged.n(), kVectorWidth);
  add.Over(CeilDiv(vectors, add.group_size()), add.group_size());
  return calls;
}

void CheckTiled(const Backend& backend, DType operands, const Tile& tile) {
  const DType sums = ArithmeticFor(operands);
  // Whole vectors, since that kernel is the likeliest to be wanted anyway.
  const int64_t m = tile.m + 5;
  const int64_t n = tile.n + 4;
  const int64_t k = 5 * tile.k + 8;
  std::vector<double> a(m * k);
  std::vector<double> b(n * k);
  for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<double>(i * i % 7) - 3;
  for (size_t i = 0; i < b.size(); ++i) b[i] = static_cast<double>(i * i % 11) - 5;
  std::vector<double> expected(m * n);
  for (int64_t i = 0; i < m * n * k; ++i) {
    expected[i / k] += a[i / k / n * k + i % k] * b[i / k % n * k + i % k];
  }

  const auto stored = [&](const std::vector<double>& values, DType dtype) {
    std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
    StorerFor(dtype, DType::kF64)(bytes.data(), 1, values.data(), 1, std::ssize(values));
    return bytes;
  };
  std::vector<BlockHandle> blocks;
  const auto upload = [&](const std::vector<double>& values, DType dtype, int64_t rows,
                          int64_t columns) {
    const std::vector<std::byte> bytes = stored(values, dtype);
    const cl::Buffer buffer = backend.runtime->NewBuffer(bytes.size(), bytes.data());
    blocks.push_back(std::make_shared<BlockImpl>(bytes.size(), Place::kDevice,
                                                 WrapMemory(backend.runtime, buffer()), nullptr,
                                                 backend.runtime.get()));
    return View::Packed(blocks.back().get(), dtype, {1, rows, columns});
  };
  const Gemm op{"MatMul", upload(a, operands, m, k), upload(b, operands, n, k).Transposed(),
                upload(std::vector<double>(m * n, 0.5), sums, m, n)};
  BindTiled(backend, op, tile, 1, nullptr)[0].Enqueue(backend.runtime->service_queue()());
  std::vector<std::byte> product(op.c.block->size());
  TransferBlocking(op.c.block->memory(), 0, product.data(), product.size(), /*is_upload=*/false);
  Require<DeviceFailure>(product == stored(expected, sums), "it gave a wrong product");
}

}  // namespace cleat::internal::opencl
