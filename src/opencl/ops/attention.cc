#include "device/lowering/attention.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/ops/attention_check.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kHeadGranule = 32;     // Columns, so that few programs are built.
constexpr int64_t kBandBytes = 8 << 20;  // Of tiles that should stay in the cache.

// As in cl/ops/attention_portable.cl, where a team of work-items shares some rows.
constexpr int64_t kMostItems = 128;
constexpr int64_t kTeamItems = 8;
constexpr int64_t kTeamRows = 4;
constexpr int64_t kMostTileRows = 64;

AttentionBlocks PortableBlocks(int64_t items) {
  return {.name = "ops/attention_portable.cl",
          .items = items,
          .own_rows = items / kTeamItems * kTeamRows,
          .tile_rows = kMostTileRows,
          .granule = 4,
          .include = [](ProgramSource& source, const Attention& op) {
            // As many as 32 KB of local memory hold.
            source.Define("TILE_ROWS", kMostTileRows * sizeof(float) / SizeOf(op.arithmetic()));
            source.Include({"ops/attention_portable.cl"});
          }};
}

// As in cl/ops/attention.cl.
struct Layout {
  int64_t offset = 0;
  std::array<int64_t, 4> strides{};
};

struct Sizes {
  int32_t batch;
  int32_t heads;
  int32_t key_heads;
  int32_t queries;
  int32_t keys;
  int32_t width;
  int32_t causal_offset;
  int32_t padded_queries;
  int32_t band;
};

void AddMatrix(KernelCall& call, const View& view) {
  Layout layout{view.offset};
  std::ranges::copy(view.strides, layout.strides.begin());
  call.With(view, layout);
}

// One program, for an op from LowerAttention. No length is part of it.
class Kernels {
 public:
  Kernels(const Attention& op, const AttentionBlocks& blocks, const Backend& backend)
      : op_(op), blocks_(blocks), backend_(backend) {}

  // Why these kernels cannot be used; empty if they pass their check.
  std::string Failure() const {
    std::string name = NameOf(op_.gradient ? "backward" : "forward");
    return backend_.FailureOf(
        fmt::format("{}, {} wide", name, op_.size()), [&] { return name; },
        [&] {
          CheckAttention(op_, backend_, [&](const Attention& known) {
            const Kernels kernels(known, blocks_, backend_);
            const KnownTensor statistics(
                backend_, View::Packed(nullptr, known.arithmetic(), kernels.StatisticsShape()));
            for (KernelCall& call : kernels.Calls(statistics.view())) {
              RunOnServiceQueue(backend_, std::move(call));
            }
          });
        });
  }

  void AddTo(Plan& plan) const {
    const View statistics =
        op_.gradient ? plan.Scratch(op_.arithmetic(), StatisticsShape()) : View{};
    for (KernelCall& call : Calls(statistics)) call.AddTo(plan, blocks_.name);
  }

 private:
  std::vector<KernelCall> Calls(const View& statistics) const {
    std::vector<KernelCall> calls;
    KernelCall& first = calls.emplace_back(Call(op_.gradient ? "pass_to_queries" : "attend"));
    AddMatrix(first, op_.y);
    first.Over(Groups(op_.heads(), padded_queries()), blocks_.items);
    if (!op_.gradient) return calls;
    const auto& [dy, dq, dk, dv] = *op_.gradient;
    calls.push_back(Call("pass_to_keys"));
    for (KernelCall& call : calls) {
      AddMatrix(call, dy);
      call.With(statistics);
    }
    AddMatrix(calls[0], dq);
    if (op_.dscores) calls[0].With(*op_.dscores, op_.dscores->offset);
    AddMatrix(calls[1], dk);
    AddMatrix(calls[1], dv);
    calls[1].Over(Groups(op_.key_heads(), op_.keys()), blocks_.items);
    return calls;
  }

  Shape StatisticsShape() const {
    return {op_.batch(), op_.heads(), padded_queries(),
            op_.mask && IsFloating(op_.mask->dtype) ? 4 : 2};
  }
  int64_t padded_queries() const {
    return RoundUp(op_.queries(), std::max(blocks_.own_rows, blocks_.tile_rows));
  }
  int64_t head() const { return RoundUp(op_.size(), kHeadGranule); }
  int64_t band() const {
    const int64_t head_bytes = 2 * std::max(op_.queries(), op_.keys()) * op_.size() *
                               static_cast<int64_t>(SizeOf(op_.q.dtype));
    return std::clamp<int64_t>(kBandBytes / head_bytes, 1, op_.batch() * op_.heads());
  }
  bool has_one_tile() const {
    return op_.gradient && op_.arithmetic() == DType::kF32 && op_.keys() <= kFewKeys;
  }
  bool mask_has_rows() const { return op_.mask->strides[2] != 0; }

  int64_t Groups(int64_t heads, int64_t rows) const {
    return op_.batch() * heads * CeilDiv(rows, blocks_.own_rows);
  }

  std::string NameOf(std::string_view kernel) const {
    std::string name = fmt::format("{}: {}, {} in {}, heads of {}, by {}", blocks_.name, kernel,
                                   op_.q.dtype, op_.arithmetic(), head(), blocks_.items);
    if (op_.mask) name += fmt::format(", {} mask{}", op_.mask->dtype, mask_has_rows() ? "s" : "");
    if (op_.dropout) name += ", dropout";
    if (has_one_tile() && kernel != "pass_to_keys") name += ", one tile";
    if (op_.dscores && kernel != "pass_to_keys")
      name += fmt::format(", {} slopes", op_.dscores->dtype);
    return name;
  }

  KernelCall Call(const char* kernel) const {
    const std::string name = NameOf(kernel);
    KernelCall call(backend_.Kernel(name, kernel, [&] { return Source(name, kernel); }));
    Require<GroupTooLarge>(call.group_size() >= blocks_.items,
                           "the device runs it in work-groups of at most {}", call.group_size());
    const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
    call.With(Sizes{size(op_.batch()), size(op_.heads()), size(op_.key_heads()),
                    size(op_.queries()), size(op_.keys()), size(op_.size()),
                    size(op_.causal_offset), size(padded_queries()), size(band())})
        .WithScalar(op_.arithmetic(), op_.scale);
    for (const View* matrix : {&op_.q, &op_.k, &op_.v}) AddMatrix(call, *matrix);
    AddMatrix(call, op_.mask.value_or(op_.q));
    call.With(op_.log_sums, op_.log_sums.offset);
    if (const auto& dropout = op_.dropout) {
      call.With(dropout->seeds, dropout->seeds.offset, dropout->threshold())
          .WithScalar(op_.arithmetic(), dropout->kept_factor());
    }
    return call;
  }

  ProgramSource Source(const std::string& name, std::string_view kernel) const {
    ProgramSource source = backend_.NewProgram(name, op_.arithmetic());
    source.Define("IN", op_.q.dtype);
    source.Define("HEAD", head());
    source.Define("ITEMS", blocks_.items);
    source.Define("IS_GPU", backend_.device.type == "GPU");
    source.Define(fmt::format("WANTS_{}", kernel), true);
    source.Define("ONE_TILE", has_one_tile() && kernel != "pass_to_keys");
    source.Define("DROPS", op_.dropout.has_value());
    if (op_.dscores && kernel != "pass_to_keys") source.Define("DSCORES", op_.dscores->dtype);
    if (op_.mask) {
      source.Define("MASK", op_.mask->dtype);
      source.Define("MASK_ADDS", op_.mask->dtype != DType::kBool);
      source.Define("MASK_HAS_ROWS", mask_has_rows());
    }
    source.Include({"ops/attention_layout.cl"});
    blocks_.include(source, op_);
    source.Include({"ops/attention.cl"});
    return source;
  }

  const Attention& op_;
  const AttentionBlocks& blocks_;
  const Backend& backend_;
};

// The kernels take a mask whose keys are adjacent, and whose rows are not too far apart.
View LowerMask(std::string_view name, const View& mask, Plan& plan) {
  if ((mask.strides[3] == 1 || mask.shape[3] == 1) && mask.strides[2] <= UINT32_MAX) return mask;
  const View distinct = mask.WithoutRepeats(/*kept_axis=*/3);
  const View copy = plan.Scratch(mask.dtype, distinct.shape);
  plan.Add({ConversionMap(name, copy, distinct)});
  return copy.BroadcastTo(name, mask.shape);
}

uint64_t KindBitOf(const Attention& op) {
  const int64_t precision = op.arithmetic() == DType::kF64 ? 2 : SizeOf(op.q.dtype) > 2 ? 1 : 0;
  const int64_t heads =
      precision * (Attention::kLargestHead / kHeadGranule) + (op.size() - 1) / kHeadGranule;
  return uint64_t{1} << (2 * heads + (op.gradient ? 1 : 0));
}

// Gives the reason if it adds nothing.
std::string TryPrepare(const Attention& op, const AttentionBlocks& blocks, const Backend& backend,
                       Plan& plan) {
  std::string failure;
  plan.Attempt([&] {
    LowerAttention(op, op.q.dtype, blocks.granule, plan, [&](const Attention& lowered) {
      const Kernels kernels(lowered, blocks, backend);
      failure = kernels.Failure();
      if (failure.empty()) kernels.AddTo(plan);
    });
    return failure.empty();
  });
  if (failure.empty()) backend.prepared_attentions |= KindBitOf(op);
  return failure;
}

}  // namespace

bool HasPreparedLike(const Attention& op, const Backend& backend) {
  return (backend.prepared_attentions & KindBitOf(op)) != 0;
}

template <>
void Prepare(Attention& op, const Backend& backend, Plan& plan) {
  if (op.mask) op.mask = LowerMask(op.name, *op.mask, plan);
  const bool is_half = SizeOf(op.q.dtype) == 2 && op.arithmetic() == DType::kF32;
  const std::span families = GemmFamilies();
  for (auto family = families.rbegin(); is_half && family != families.rend(); ++family) {
    const std::optional<AttentionBlocks> blocks =
        (*family)->BlocksForAttention(RoundUp(op.size(), kHeadGranule), backend.device);
    if (!blocks || !backend.dispatcher->Trusts(**family)) continue;
    if (TryPrepare(op, *blocks, backend, plan).empty()) return;
  }
  std::string failure = fmt::format("they need work-groups of {}", kTeamItems);
  for (int64_t items = std::bit_floor<uint64_t>(std::min(kMostItems, backend.device.largest_group));
       items >= kTeamItems; items /= 2) {
    failure = TryPrepare(op, PortableBlocks(items), backend, plan);
    if (failure.empty()) return;
  }
  Fail<Unsupported>("{}: none of its kernels works on {}: {}", op.name, backend.device.name,
                    failure);
}

}  // namespace cleat::internal::opencl
