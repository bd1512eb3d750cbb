#include "opencl/gemm/tiled.h"

#include "base/arithmetic.h"
#include "opencl/gemm/cost.h"
#include "opencl/gemm/im2col.h"
#include "opencl/gemm/tensor_maps.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

using enum GemmKernel::Kind;

constexpr int64_t kMoreUnfoldingItems = 96;  // wgmma's producer is then four warps.

// As in cl/gemm/tiled.cl.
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
  Side(const Gemm& op, bool is_b, const GemmKernel& tile) {
    op.im2col&& op.im2col->is_b == is_b ? Unfold(*op.im2col, tile)
                                        : Read(is_b ? op.b.Transposed() : op.a, tile);
  }

  void Unfold(const Im2col& im2col, const GemmKernel& tile) {
    const View& images = im2col.images;
    layout = {images.offset, images.strides[0]};
    is_k_major = !im2col.is_b;
    unfolds = true;
    int64_t starts = images.offset | images.shape[4];
    for (int axis = 0; axis < 4; ++axis) starts |= images.strides[axis];
    const auto widest =
        static_cast<int>(tile.is_direct()         ? tile.vector_width
                         : tile.kind == kPortable ? kVectorWidth
                                                  : kChunkBytes / SizeOf(images.dtype));
    run = starts % widest == 0 ? widest : kVectorWidth;
  }

  void Read(const View& view, const GemmKernel& tile) {
    const MatrixLayout matrix = LayoutOf(view);
    layout = {view.offset, view.shape[0] > 1 ? view.strides[0] : 0, matrix.pitch};
    is_k_major = !matrix.transposed;
    const int64_t width = view.shape[is_k_major ? 2 : 1];
    const int64_t starts = layout.offset | layout.batch_step | layout.pitch;
    const auto chunk = static_cast<int>(kChunkBytes / SizeOf(view.dtype));
    if (tile.kind == kMma)
      run = starts % chunk == 0 ? chunk : chunk == 8 && starts % 2 == 0 ? 2 : 1;
    if (tile.kind == kPortable && !tile.is_direct() && (starts | width) % kVectorWidth == 0)
      run = kVectorWidth;
  }

  Operand layout;
  bool is_k_major = true;
  bool unfolds = false;
  int run = 1;  // For the kernels that care.
};

ProgramSource SourceFor(const Backend& backend, const Gemm& op, const GemmKernel& tile, bool splits,
                        const FormulaKernel& formula, const Map& epilogue) {
  ProgramSource source = formula.Source(backend, ToString(tile), op.sums);
  source.Define("STORE_OUTPUTS", formula.StoreStatements(epilogue.outputs));
  source.Define("IN", op.a.dtype);
  for (const auto& [name, side] :
       {std::pair{'A', Side(op, false, tile)}, {'B', Side(op, true, tile)}}) {
    source.Define(fmt::format("{}_K_MAJOR", name), side.is_k_major);
    source.Define(fmt::format("{}_RUN", name), side.run);
    source.Define(fmt::format("{}_UNFOLDS", name), side.unfolds);
  }
  source.Define("TILE_M", tile.m);
  source.Define("TILE_N", tile.n);
  source.Define("TILE_K", tile.k);
  source.Define("EACH_M", tile.each_m);
  source.Define("EACH_N", tile.each_n);
  source.Define("SPLITS", splits);
  if (op.row_sums) source.Define("ROW_SUMS", op.row_sums->dtype);
  source.Define("VECTOR_WIDTH", tile.vector_width);
  source.Define("STAGES", tile.stages);
  source.Define("IN_NAME",
                fmt::format("\"{}{}\"", op.a.dtype == DType::kF32 ? "t" : "", op.a.dtype));
  if (op.im2col) source.Include({"programs/divisor.cl", "gemm/im2col.cl"});
  if (tile.kind == kWgmma) {
    source.Define("BAND_TILES", 16);
    source.Define("PATCH_COLUMNS", 64);
    IncludeHopper(source, op.a.dtype);
    source.Include({"nvidia/wgmma.cl", "gemm/tiled.cl", "nvidia/patches.cl"});
    if (op.im2col) source.Include({"nvidia/im2col_async.cl"});
    source.Include({"nvidia/gemm_wgmma.cl"});
  } else if (tile.kind == kMma) {
    source.Define("IN_BYTES", SizeOf(op.a.dtype));
    source.Define("PATCH_COLUMNS", tile.each_n);
    source.Define("IS_HOPPER", backend.device.nvidia_capability >= kHopper);
    source.Include({"gemm/tiled.cl", "nvidia/mma.cl", "nvidia/patches.cl"});
    if (op.im2col) source.Include({"nvidia/im2col_async.cl"});
    source.Include({"nvidia/gemm_mma.cl"});
  } else {
    source.Include({"gemm/tiled.cl", tile.is_direct() ? "gemm/direct.cl" : "gemm/portable.cl"});
  }
  return source;
}

}  // namespace

OperandAccess AccessTo(const Gemm& lowered, bool is_b, const GemmKernel& tile) {
  const Side side(lowered, is_b, tile);
  return {side.is_k_major, side.unfolds, side.run};
}

int64_t PartialVectors(const Gemm& lowered, int parts) {
  const int64_t rows = lowered.batches() * lowered.m();
  return parts * (rows * CeilDiv(lowered.n(), kVectorWidth) + CeilDiv(rows, kVectorWidth));
}

std::vector<KernelCall> BindTiled(const Backend& backend, const Gemm& lowered,
                                  const GemmMethod& method, _cl_mem* partials,
                                  _cl_mem* tensor_maps) {
  const GemmKernel& tile = method.kernel;
  const int parts = method.parts;
  const Map epilogue = lowered.Epilogue();
  FormulaKernel formula(epilogue, /*allow_vectors=*/true);
  formula.ShareBuffers();
  const Side a(lowered, false, tile);
  const Side b(lowered, true, tile);

  std::string key = formula.Key('g', epilogue.outputs);
  key.append(reinterpret_cast<const char*>(&tile), sizeof tile);
  for (const int flag : std::initializer_list<int>{a.is_k_major, a.run, a.unfolds, b.is_k_major,
                                                   b.run, b.unfolds, parts > 1}) {
    key += static_cast<char>(flag);
  }
  key += {static_cast<char>(lowered.a.dtype), static_cast<char>(lowered.sums)};
  if (lowered.row_sums) key += static_cast<char>(lowered.row_sums->dtype);

  const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
  const int64_t part_length = RoundUp(CeilDiv(lowered.k(), parts), tile.k);
  const Sizes sizes{size(lowered.m()),
                    size(lowered.n()),
                    size(lowered.k()),
                    size(part_length),
                    size(CeilDiv(lowered.k(), part_length)),
                    size(lowered.batches())};
  const auto call_of = [&](const char* name) {
    KernelCall call = formula.Call(backend.Kernel(key, name, [&] {
      return SourceFor(backend, lowered, tile, parts > 1, formula, epilogue);
    }));
    const std::optional<View>& row_sums = lowered.row_sums;
    call.With(sizes).WithScalar(lowered.sums, lowered.alpha);
    if (parts > 1) call.With(partials);
    if (row_sums) call.With(*row_sums, Operand{row_sums->offset, 0, row_sums->strides[0]});
    return call;
  };

  std::vector<KernelCall> calls;
  KernelCall& multiply = calls.emplace_back(call_of("gemm"));
  int64_t items =
      tile.is_direct() ? std::min<int64_t>(tile.items(), multiply.group_size()) : tile.items();
  // group_size() stops at 256, which wgmma passes. NVIDIA's compiler fits its registers to the
  // size.
  Require<GroupTooLarge>(multiply.group_size() >= items || tile.kind == kWgmma,
                         "the device runs it in work-groups of at most {}", multiply.group_size());
  int64_t groups =
      CeilDiv(lowered.m(), tile.m) * CeilDiv(lowered.n(), tile.n) * lowered.batches() * sizes.parts;
  Require<Unsupported>(groups <= INT32_MAX,
                       "{}: a batch may have at most 2^31 - 1 tiles, got {} by {}", lowered.name,
                       lowered.a, lowered.b);
  multiply.With(lowered.a, a.layout, lowered.b, b.layout);
  if (lowered.im2col) multiply.With(Im2colArgument(*lowered.im2col));
  if (tile.kind == kWgmma) {
    multiply.With(tensor_maps);
    groups = std::min(groups, backend.device.compute_units);  // Each loops over tiles.
    if (lowered.im2col) items += kMoreUnfoldingItems;
  }
  multiply.Over(groups, items);
  if (parts == 1) return calls;
  KernelCall& add = calls.emplace_back(call_of("add_parts"));
  const int64_t vectors = lowered.c.count() / formula.width();
  add.Over(CeilDiv(vectors, add.group_size()), add.group_size());
  return calls;
}

}  // namespace cleat::internal::opencl
