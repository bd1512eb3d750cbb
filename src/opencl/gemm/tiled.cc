#include "opencl/gemm/tiled.h"

#include "base/arithmetic.h"
#include "opencl/gemm/im2col.h"
#include "opencl/programs/formula_kernel.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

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

const TiledFamily& FamilyOf(const GemmKernel& tile) {
  return static_cast<const TiledFamily&>(*tile.family);
}

// An operand as [batches, m or n, k].
struct Side {
  Side(const Gemm& op, bool is_b, const GemmKernel& tile) {
    if (op.im2col && op.im2col->is_b == is_b) {
      FromImages(*op.im2col, tile);
    } else {
      FromMatrix(is_b ? op.b.Transposed() : op.a, tile);
    }
  }

  void FromImages(const Im2col& im2col, const GemmKernel& tile) {
    const View& images = im2col.images;
    layout = {images.offset, images.strides[0]};
    access.is_k_major = !im2col.is_b;
    access.is_im2col = true;
    int64_t starts = images.offset | images.shape[4];
    for (int axis = 0; axis < 4; ++axis) starts |= images.strides[axis];
    const int widest = FamilyOf(tile).WidestIm2colRun(tile, images.dtype);
    access.run = starts % widest == 0 ? widest : kVectorWidth;
  }

  void FromMatrix(const View& view, const GemmKernel& tile) {
    const MatrixLayout matrix = LayoutOf(view);
    layout = {view.offset, view.shape[0] > 1 ? view.strides[0] : 0, matrix.pitch};
    access.is_k_major = !matrix.transposed;
    access.run = FamilyOf(tile).RunFor(view.dtype, layout.offset | layout.batch_step | layout.pitch,
                                       view.shape[access.is_k_major ? 2 : 1]);
  }

  Operand layout;
  OperandAccess access;
};

ProgramSource SourceFor(const Backend& backend, const Gemm& op, const GemmKernel& tile, bool splits,
                        const FormulaKernel& formula, const Map& epilogue) {
  ProgramSource source = formula.Source(backend, ToString(tile), op.sums);
  source.Define("STORE_OUTPUTS", formula.StoreStatements(epilogue.outputs));
  source.Define("IN", op.a.dtype);
  for (const auto& [name, side] :
       {std::pair{'A', Side(op, false, tile)}, {'B', Side(op, true, tile)}}) {
    source.Define(fmt::format("{}_K_MAJOR", name), side.access.is_k_major);
    source.Define(fmt::format("{}_RUN", name), side.access.run);
    source.Define(fmt::format("{}_IS_IM2COL", name), side.access.is_im2col);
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
  if (op.im2col) source.Include({"programs/divisor.cl", "gemm/im2col.cl"});
  FamilyOf(tile).AppendSource(source, tile, op, backend.device);
  return source;
}

GemmPath PathOf(const Gemm& lowered, const GemmMethod& method) {
  const View& result = lowered.epilogue ? lowered.epilogue->outputs[0].view : lowered.c;
  const DType operands = lowered.a.dtype;
  return {
      .kernel = method.kernel,
      .operands = operands,
      .stored = result.dtype == operands ? operands : ArithmeticFor(operands),
      .a = Side(lowered, /*is_b=*/false, method.kernel).access,
      .b = Side(lowered, /*is_b=*/true, method.kernel).access,
      .is_batched = lowered.batches() > 1,
      .stores_vectors = lowered.epilogue
                            ? FormulaKernel(*lowered.epilogue, /*allow_vectors=*/true).width() > 1
                            : SuitsVectors(result),
      .splits = method.parts > 1,
      .sums_rows = lowered.row_sums.has_value()};
}

// How many vectors of four the partial sums of an op in `parts` take.
int64_t PartialVectors(const Gemm& lowered, int parts) {
  const int64_t rows = lowered.batches() * lowered.m();
  return parts * (rows * CeilDiv(lowered.n(), kVectorWidth) + CeilDiv(rows, kVectorWidth));
}

// The launches of an op from LowerGemm: `gemm`, and for several parts `add_parts`, which need
// `partials`. Throws DeviceFailure if the kernel does not build, or GroupTooLarge.
std::vector<KernelCall> Bind(const Backend& backend, const Gemm& lowered, const GemmMethod& method,
                             const View& partials) {
  const GemmKernel& tile = method.kernel;
  const int parts = method.parts;
  const Map epilogue = lowered.Epilogue();
  FormulaKernel formula(epilogue, /*allow_vectors=*/true);
  formula.ShareBuffers();
  const Side a(lowered, false, tile);
  const Side b(lowered, true, tile);

  std::string key = formula.Key('g', epilogue.outputs);
  tile.AppendTo(key);
  for (const auto& [is_k_major, is_im2col, run] : {a.access, b.access}) {
    key += {static_cast<char>(is_k_major), static_cast<char>(is_im2col), static_cast<char>(run)};
  }
  key += {static_cast<char>(parts > 1), static_cast<char>(lowered.a.dtype),
          static_cast<char>(lowered.sums)};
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
  const int64_t tiles =
      CeilDiv(lowered.m(), tile.m) * CeilDiv(lowered.n(), tile.n) * lowered.batches() * sizes.parts;
  Require<Unsupported>(tiles <= INT32_MAX,
                       "{}: a batch may have at most 2^31 - 1 tiles, got {} by {}", lowered.name,
                       lowered.a, lowered.b);
  multiply.With(lowered.a, a.layout, lowered.b, b.layout);
  if (lowered.im2col) multiply.With(Im2colArgument(*lowered.im2col));
  const auto [groups, items] =
      FamilyOf(tile).RangeOf(tile, lowered, tiles, multiply, backend.device);
  multiply.Over(groups, items);
  if (parts == 1) return calls;
  KernelCall& add = calls.emplace_back(call_of("add_parts"));
  const int64_t vectors = lowered.c.count() / formula.width();
  add.Over(CeilDiv(vectors, add.group_size()), add.group_size());
  return calls;
}

}  // namespace

std::string TiledFamily::TryAdd(const Gemm& lowered, const GemmMethod& method,
                                const Backend& backend, Plan& plan) const {
  std::string failure = FailureOn(PathOf(lowered, method), backend);
  if (!failure.empty()) return failure;
  const View partials = method.parts > 1
                            ? plan.Scratch(lowered.sums, {PartialVectors(lowered, method.parts), 4})
                            : View{};
  std::vector<KernelCall> calls = Bind(backend, lowered, method, partials);
  AddLaunch(std::move(calls[0]), lowered, backend, plan);
  if (calls.size() > 1) calls[1].AddTo(plan, "gemm/tiled.cl, adding parts");
  return {};
}

void TiledFamily::Check(const GemmPath& path, const Backend& backend) const {
  const GemmMethod method{path.kernel, path.splits ? 2 : 1};
  CheckTiled(path, backend, [&](const Gemm& known) {
    const KnownTensor partials(backend, known.sums, {PartialVectors(known, method.parts), 4});
    std::vector<KernelCall> calls = Bind(backend, known, method, partials.view());
    LaunchForCheck(std::move(calls[0]), known, backend);
    if (calls.size() > 1) RunOnServiceQueue(backend, std::move(calls[1]));
  });
}

TiledFamily::Range TiledFamily::RangeOf(const GemmKernel& kernel, const Gemm& /*lowered*/,
                                        int64_t tiles, const KernelCall& call,
                                        const PhysicalDevice& device) const {
  const int items = ItemsOf(kernel, SubgroupSize(device));
  Require<GroupTooLarge>(call.group_size() >= items,
                         "the device runs it in work-groups of at most {}", call.group_size());
  return {tiles, items};
}

void TiledFamily::AddLaunch(KernelCall&& call, const Gemm& /*lowered*/, const Backend& /*backend*/,
                            Plan& plan) const {
  call.AddTo(plan, traits.launch_name);
}

void TiledFamily::LaunchForCheck(KernelCall call, const Gemm& /*known*/,
                                 const Backend& backend) const {
  RunOnServiceQueue(backend, std::move(call));
}

}  // namespace cleat::internal::opencl
