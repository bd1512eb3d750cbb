#include "opencl/gemm/tiled.h"

#include <deque>

#include "base/arithmetic.h"
#include "opencl/gemm/early_rounding.h"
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

GemmPath PathOf(const Gemm& lowered, const GemmMethod& method, const PhysicalDevice& device) {
  const View& result = lowered.epilogue ? lowered.epilogue->outputs[0].view : lowered.c;
  const DType operands = lowered.a.dtype;
  const bool rounds_early = method.parts == 1 &&
                            FamilyOf(method.kernel).RoundsEarly(method.kernel, lowered, device) &&
                            FindEarlyRounding(lowered.Epilogue(), operands);
  return {
      .kernel = method.kernel,
      .operands = operands,
      .stored = rounds_early || result.dtype == operands ? operands : ArithmeticFor(operands),
      .a = Side(lowered, /*is_b=*/false, method.kernel).access,
      .b = Side(lowered, /*is_b=*/true, method.kernel).access,
      .is_batched = lowered.batches() > 1,
      .stores_vectors = lowered.epilogue
                            ? FormulaKernel(*lowered.epilogue, /*allow_vectors=*/true).width() > 1
                            : SuitsVectors(result),
      .splits = method.parts > 1,
      .sums_rows = lowered.row_sums.has_value(),
      .rounds_early = rounds_early};
}

// How many vectors of four the partial sums of an op in `parts` take.
int64_t PartialVectors(const Gemm& lowered, int parts) {
  const int64_t rows = lowered.batches() * lowered.m();
  return parts * (rows * CeilDiv(lowered.n(), kVectorWidth) + CeilDiv(rows, kVectorWidth));
}

// The program and the arguments of an op from LowerGemm.
class Binding {
 public:
  Binding(const Gemm& lowered, const GemmMethod& method, bool rounds_early)
      : op_(lowered),
        tile_(method.kernel),
        splits_(method.parts > 1),
        part_length_(RoundUp(CeilDiv(lowered.k(), method.parts), tile_.k)),
        epilogue_(lowered.Epilogue()),
        rounding_(rounds_early ? FindEarlyRounding(epilogue_, lowered.a.dtype) : std::nullopt),
        formula_(epilogue_, /*allow_vectors=*/true) {
    if (rounding_) SkipToRounded(epilogue_, *rounding_);
    formula_.ShareBuffers();
  }
  Binding(const Binding&) = delete;  // The formula points into the epilogue.
  Binding& operator=(const Binding&) = delete;

  std::string Key() const {
    std::string key = formula_.Key('g', epilogue_.outputs);
    tile_.AppendTo(key);
    for (const auto& [is_k_major, is_im2col, run] : {a_.access, b_.access}) {
      key += {static_cast<char>(is_k_major), static_cast<char>(is_im2col), static_cast<char>(run)};
    }
    key +=
        {static_cast<char>(splits_), static_cast<char>(op_.a.dtype), static_cast<char>(op_.sums)};
    if (rounding_) {
      key += fmt::format(" early {} ", rounding_->bias.value_or(rounding_->rounded));
      for (const View& input : epilogue_.formula.inputs)
        key += static_cast<char>(VariesByRow(input));
    }
    if (op_.row_sums) key += static_cast<char>(op_.row_sums->dtype);
    return key;
  }

  // With no arguments yet. Throws DeviceFailure if the kernel does not build.
  KernelCall CallOf(const char* name, const Backend& backend, size_t members = 1) const {
    return KernelCall(backend.Kernel(static_cast<char>(members) + Key(), name,
                                     [&] { return Source(backend, members); }));
  }

  void AppendEpilogueArguments(KernelCall& call, const View& partials) const {
    const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
    formula_.AppendTo(call);
    call.With(Sizes{size(op_.m()), size(op_.n()), size(op_.k()), size(part_length_), size(parts()),
                    size(op_.batches())})
        .WithScalar(op_.sums, op_.alpha);
    if (splits_) call.With(partials);
    if (const auto& sums = op_.row_sums)
      call.With(*sums, Operand{sums->offset, 0, sums->strides[0]});
  }

  void AppendGemmArguments(KernelCall& call, const View& partials) const {
    AppendEpilogueArguments(call, partials);
    call.With(op_.a, a_.layout, op_.b, b_.layout);
    if (op_.im2col) call.With(Im2colArgument(*op_.im2col));
  }

  int64_t tiles() const {
    return CeilDiv(op_.m(), tile_.m) * CeilDiv(op_.n(), tile_.n) * op_.batches() * parts();
  }

  // `gemm`, and for several parts `add_parts`, which need `partials`. Throws DeviceFailure, or
  // GroupTooLarge.
  std::vector<KernelCall> Calls(const Backend& backend, const View& partials) const {
    Require<Unsupported>(tiles() <= INT32_MAX,
                         "{}: a batch may have at most 2^31 - 1 tiles, got {} by {}", op_.name,
                         op_.a, op_.b);
    std::vector<KernelCall> calls;
    KernelCall& multiply = calls.emplace_back(CallOf("gemm", backend));
    AppendGemmArguments(multiply, partials);
    const auto [groups, items] = FamilyOf(tile_).RangeOf(
        {tile_, op_, multiply, tiles(), rounding_.has_value()}, backend.device);
    const double speed = tile_.family->least_speed();
    multiply.Over(groups, items)
        .InSlices(static_cast<double>(part_length_ * tile_.m * tile_.n) / speed, backend.device);
    if (!splits_) return calls;
    KernelCall& add = calls.emplace_back(CallOf("add_parts", backend));
    AppendEpilogueArguments(add, partials);
    add.Over(CeilDiv(op_.c.count() / formula_.width(), add.group_size()), add.group_size());
    return calls;
  }

 private:
  int64_t parts() const { return CeilDiv(op_.k(), part_length_); }

  ProgramSource Source(const Backend& backend, size_t members) const {
    ProgramSource source = formula_.Source(backend, ToString(tile_), op_.sums);
    source.Define("STORE_OUTPUTS", formula_.StoreStatements(epilogue_.outputs));
    source.Define("MEMBERS", members);
    if (members > 1) {
      source.Define("BUFFERS_OF(i)", formula_.ForEachBuffer("__global void* buffer{}_##i, "));
      source.Define("BUFFER_NAMES_OF(i)", formula_.ForEachBuffer("buffer{}_##i, "));
    }
    source.Define("ROUNDS_EARLY", rounding_.has_value());
    if (rounding_) {
      source.Define("NODES", epilogue_.formula.nodes.size());
      formula_.DefinePreloading(source, VariesByRow);
      if (rounding_->bias) source.Define("BIAS", fmt::format("v{}", *rounding_->bias));
    }
    source.Define("IN", op_.a.dtype);
    for (const auto& [name, access] : {std::pair{'A', a_.access}, {'B', b_.access}}) {
      source.Define(fmt::format("{}_K_MAJOR", name), access.is_k_major);
      source.Define(fmt::format("{}_RUN", name), access.run);
      source.Define(fmt::format("{}_IS_IM2COL", name), access.is_im2col);
    }
    source.Define("TILE_M", tile_.m);
    source.Define("TILE_N", tile_.n);
    source.Define("TILE_K", tile_.k);
    source.Define("EACH_M", tile_.each_m);
    source.Define("EACH_N", tile_.each_n);
    source.Define("SPLITS", splits_);
    if (op_.row_sums) source.Define("ROW_SUMS", op_.row_sums->dtype);
    source.Define("VECTOR_WIDTH", tile_.vector_width);
    source.Define("STAGES", tile_.stages);
    if (op_.im2col) source.Include({"programs/divisor.cl", "gemm/im2col.cl"});
    FamilyOf(tile_).AppendSource(source, tile_, op_, backend.device);
    return source;
  }

  const Gemm& op_;
  const GemmKernel tile_;
  const bool splits_;
  const int64_t part_length_;
  const Side a_{op_, /*is_b=*/false, tile_};
  const Side b_{op_, /*is_b=*/true, tile_};
  Map epilogue_;
  const std::optional<EarlyRounding> rounding_;
  FormulaKernel formula_;
};

}  // namespace

std::string TiledFamily::TryAdd(const Gemm& lowered, const GemmMethod& method,
                                const Backend& backend, Plan& plan) const {
  const GemmPath path = PathOf(lowered, method, backend.device);
  std::string failure = FailureOn(path, backend);
  if (!failure.empty()) return failure;
  const View partials = method.parts > 1
                            ? plan.Scratch(lowered.sums, {PartialVectors(lowered, method.parts), 4})
                            : View{};
  std::vector<KernelCall> calls =
      Binding(lowered, method, path.rounds_early).Calls(backend, partials);
  AddLaunch(std::move(calls[0]), lowered, backend, plan);
  if (calls.size() > 1) calls[1].AddTo(plan, "gemm/tiled.cl, adding parts");
  return {};
}

bool TiledFamily::TryAddAbreast(std::span<const Gemm> lowered, const GemmMethod& method,
                                const Backend& backend, Plan& plan) const {
  std::deque<Binding> members;
  for (const Gemm& gemm : lowered) {
    if (!FailureOn(PathOf(gemm, method, backend.device), backend).empty()) return false;
    members.emplace_back(gemm, method, /*rounds_early=*/false);
    if (members.back().Key() != members.front().Key()) return false;
  }
  KernelCall call = members[0].CallOf("gemm", backend, members.size());
  int64_t tiles = 0;
  for (const Binding& member : members) {
    member.AppendGemmArguments(call, /*partials=*/{});
    tiles += member.tiles();
  }
  const auto [groups, items] =
      RangeOf({method.kernel, lowered[0], call, tiles, false}, backend.device);
  call.Over(groups, items).AddTo(plan, traits.launch_name);
  return true;
}

void TiledFamily::Check(const GemmPath& path, const Backend& backend) const {
  const GemmMethod method{path.kernel, path.splits ? 2 : 1};
  CheckTiled(path, backend, [&](const Gemm& known) {
    const KnownTensor partials(backend, known.sums, {PartialVectors(known, method.parts), 4});
    std::vector<KernelCall> calls =
        Binding(known, method, path.rounds_early).Calls(backend, partials.view());
    LaunchForCheck(std::move(calls[0]), known, backend);
    if (calls.size() > 1) RunOnServiceQueue(backend, std::move(calls[1]));
  });
}

TiledFamily::Range TiledFamily::RangeOf(const Launch& launch, const PhysicalDevice& device) const {
  const int items = ItemsOf(launch.kernel, SubgroupSize(device));
  launch.call.RequireGroupOf(items);
  return {launch.tiles, items};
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
