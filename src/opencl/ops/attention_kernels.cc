#include "opencl/ops/attention_kernels.h"

#include <algorithm>
#include <list>

#include "base/arithmetic.h"
#include "opencl/ops/attention_check.h"
#include "opencl/programs/hopper.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kBandBytes = 8 << 20;  // Of tiles that should stay in the cache.

// Few shares over many keys, as in decoding, are split so that they keep the whole device busy.
constexpr int64_t kPartsPerComputeUnit = 2;
constexpr int64_t kUsualItems = 128;  // Of smaller work-groups, a unit takes more.
constexpr int64_t kFewestTilesToSplit = 8;
constexpr int64_t kMostPartsOfKeys = 64;

// As in cl/ops/attention_shares.cl.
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
  int32_t parts;
  int32_t part_length;
};

// A kernel, and the gradients that it finds if its own rows are keys.
struct Pass {
  bool keeps_keys() const { return for_keys || for_values; }

  const char* kernel;
  bool for_keys = false;
  bool for_values = false;
};

constexpr Pass kAttend{"attend"};
constexpr Pass kMerge{"merge_parts"};
constexpr Pass kToQueries{"pass_to_queries"};
constexpr Pass kToKeys{"pass_to_keys", true, false};
constexpr Pass kToValues{"pass_to_keys", false, true};
constexpr Pass kToBoth{"pass_to_keys", true, true};

void AddMatrix(KernelCall& call, const View& view) {
  Layout layout{view.offset};
  std::ranges::copy(view.strides, layout.strides.begin());
  call.With(view, layout);
}

int64_t PartsFor(const Attention& op, const AttentionBlocks& blocks, const PhysicalDevice& device) {
  const int64_t tiles =
      CeilDiv(std::min(op.keys(), op.queries() + op.causal_offset), blocks.kernel.tile_rows);
  if (op.gradient || blocks.is_fed_by_tma || tiles < kFewestTilesToSplit) return 1;
  const int64_t shares = op.batch() * op.heads() * CeilDiv(op.queries(), blocks.kernel.own_rows);
  const int64_t groups = kPartsPerComputeUnit * device.compute_units *
                         std::max<int64_t>(1, kUsualItems / blocks.kernel.items);
  return std::clamp<int64_t>(groups / shares, 1, std::min(tiles / 2, kMostPartsOfKeys));
}

// The programs of an op from LowerAttention. Lengths only choose between a few of them.
class Kernels {
 public:
  Kernels(const Attention& op, const AttentionBlocks& blocks, int64_t parts, const Backend& backend)
      : op_(op), blocks_(blocks), backend_(backend), parts_(parts) {}

  // Why these kernels cannot be used; empty if they pass their check.
  std::string Failure() const {
    std::string name = NameOf({op_.gradient ? "backward" : "forward"});
    return backend_.FailureOf(
        fmt::format("{}, {} wide", name, op_.size()), [&] { return name; },
        [&] {
          CheckAttention(
              op_, std::max(kernel_.own_rows, kernel_.tile_rows), backend_,
              [&](const Attention& known) {
                std::list<KnownTensor> scratch;
                Kernels kernels(known, blocks_, std::min<int64_t>(parts_, 2), backend_);
                kernels.most_groups_ = 1;  // So that it takes one share after another.
                for (auto& [call, matrices] : kernels.Launches([&](const Shape& shape) {
                       return scratch
                           .emplace_back(backend_, View::Packed(nullptr, known.arithmetic(), shape))
                           .view();
                     })) {
                  blocks_.is_fed_by_tma
                      ? RunWithTensorMapsOnServiceQueue(std::move(call), matrices, backend_)
                      : RunOnServiceQueue(backend_, std::move(call));
                }
              });
        });
  }

  void AddTo(Plan& plan) const {
    const auto scratch = [&](const Shape& shape) { return plan.Scratch(op_.arithmetic(), shape); };
    for (auto& [call, matrices] : Launches(scratch)) {
      blocks_.is_fed_by_tma
          ? AddWithTensorMaps(std::move(call), matrices, blocks_.name, backend_, plan)
          : call.AddTo(plan, blocks_.name);
    }
  }

 private:
  using Scratch = std::function<View(const Shape&)>;

  struct Launch {
    KernelCall call;
    std::vector<View> matrices;  // Those of the tiles, and then those of the own rows.
  };

  std::vector<Launch> Launches(const Scratch& scratch) const {
    if (op_.gradient) return Backward(scratch(StatisticsShape()));
    if (parts_ == 1) return {Forward(op_.y, op_.log_sums)};
    const int64_t rows = op_.batch() * op_.heads() * op_.queries();
    const View results = scratch({rows, parts_, blocks_.head});
    const View log_sums = scratch({rows, parts_, 2});
    KernelCall merge(KernelOf(kMerge));
    merge.RequireGroupOf(kHeadGranule / 4);
    merge.With(sizes(), results, log_sums);
    AddMatrix(merge, op_.y);
    const int64_t items =
        std::min(merge.group_size(), kHeadGranule / 4 * PowerOfTwoAtLeast(parts_));
    merge.With(op_.log_sums, op_.log_sums.offset).Over(rows * blocks_.head / kHeadGranule, items);
    return {Forward(results, log_sums), {std::move(merge), {}}};
  }

  Launch Forward(const View& y, const View& log_sums) const {
    KernelCall call = Call(kAttend, log_sums);
    AddMatrix(call, y);
    Spread(call, Groups(op_.heads(), padded_queries()) * parts_, 2, CeilDiv(op_.keys(), parts_));
    return {std::move(call), {op_.k, op_.v, op_.q}};
  }

  std::vector<Launch> Backward(const View& statistics) const {
    const auto& [dy, dq, dk, dv] = *op_.gradient;
    KernelCall first = Call(kToQueries, op_.log_sums);
    for (const View* matrix : {&op_.y, &dy}) AddMatrix(first, *matrix);
    AddMatrix(first.With(statistics), dq);
    if (op_.dscores) first.With(*op_.dscores, op_.dscores->offset);
    Spread(first, Groups(op_.heads(), padded_queries()), 3, op_.keys());
    std::vector<Launch> launches = {{std::move(first), {op_.k, op_.v, op_.q, dy, op_.y}}};
    for (const Pass& pass :
         blocks_.sums_both ? std::vector{kToBoth} : std::vector{kToValues, kToKeys}) {
      KernelCall call = Call(pass, op_.log_sums);
      AddMatrix(call, dy);
      AddMatrix(call.With(statistics), dk);
      AddMatrix(call, dv);
      Spread(call, Groups(op_.key_heads(), op_.keys()), 4,
             op_.queries() * op_.heads() / op_.key_heads());
      launches.push_back({std::move(call), {op_.q, dy, op_.k, op_.v}});
    }
    return launches;
  }

  // Each work-group makes so many products of its own rows with the streamed ones.
  void Spread(KernelCall& call, int64_t groups, int products, int64_t streamed_rows) const {
    constexpr double kShareOfProducts = 0.5;  // In its time.
    const double speed = kShareOfProducts * kernel_.family->least_speed();
    const int64_t multiply_adds = products * kernel_.own_rows * streamed_rows * blocks_.head;
    call.Over(groups, kernel_.items)
        .InSlices(static_cast<double>(multiply_adds) / speed, backend_.device);
  }

  Shape StatisticsShape() const {
    return {op_.batch(), op_.heads(), padded_queries(),
            op_.mask && IsFloating(op_.mask->dtype) ? 4 : 2};
  }
  int64_t padded_queries() const {
    return RoundUp(op_.queries(), std::max(kernel_.own_rows, op_.gradient ? kernel_.tile_rows : 1));
  }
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
    const int64_t shares = op_.batch() * heads * CeilDiv(rows, kernel_.own_rows);
    return blocks_.is_fed_by_tma ? std::min(shares, most_groups_) : shares;
  }

  std::string NameOf(const Pass& pass) const {
    std::string name =
        fmt::format("{}: {}, {} in {}, heads of {}, {}", blocks_.name, pass.kernel, op_.q.dtype,
                    op_.arithmetic(), blocks_.head, ToString(blocks_.kernel));
    if (op_.mask) name += fmt::format(", {} mask{}", op_.mask->dtype, mask_has_rows() ? "s" : "");
    if (op_.dropout) name += ", dropout";
    if (pass.for_keys != pass.for_values) name += pass.for_keys ? ", keys alone" : ", values alone";
    if (parts_ > 1) name += ", in parts";
    if (has_one_tile() && !pass.keeps_keys()) name += ", one tile";
    if (op_.dscores && !pass.keeps_keys()) name += fmt::format(", {} slopes", op_.dscores->dtype);
    return name;
  }

  Sizes sizes() const {
    const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
    const int64_t seen = std::min(op_.keys(), op_.queries() + op_.causal_offset);
    return {size(op_.batch()),
            size(op_.heads()),
            size(op_.key_heads()),
            size(op_.queries()),
            size(op_.keys()),
            size(op_.size()),
            size(op_.causal_offset),
            size(padded_queries()),
            size(band()),
            size(parts_),
            size(RoundUp(CeilDiv(seen, parts_), kernel_.tile_rows))};
  }

  CompiledKernel& KernelOf(const Pass& pass) const {
    const std::string name = NameOf(pass);
    return backend_.Kernel(name, pass.kernel, [&] { return Source(name, pass); });
  }

  KernelCall Call(const Pass& pass, const View& log_sums) const {
    KernelCall call(KernelOf(pass));
    call.RequireGroupOf(std::min(kernel_.items, kMaxGroupSize));
    call.With(sizes()).WithScalar(op_.arithmetic(), op_.scale);
    for (const View* matrix : {&op_.q, &op_.k, &op_.v}) AddMatrix(call, *matrix);
    AddMatrix(call, op_.mask.value_or(op_.q));
    call.With(log_sums, log_sums.offset);
    if (const auto& dropout = op_.dropout) {
      call.With(dropout->seeds, dropout->seeds.offset, dropout->threshold())
          .WithScalar(op_.arithmetic(), dropout->kept_factor());
    }
    return call;
  }

  ProgramSource Source(const std::string& name, const Pass& pass) const {
    ProgramSource source = backend_.NewProgram(name, op_.arithmetic());
    source.Define("IN", op_.q.dtype);
    source.Define("HEAD", blocks_.head);
    source.Define("ITEMS", kernel_.items);
    source.Define("OWN_ROWS", kernel_.own_rows);
    source.Define("TILE_ROWS", kernel_.tile_rows);
    source.Define("IS_GPU", backend_.device.type == "GPU");
    source.Define(fmt::format("WANTS_{}", pass.kernel), true);
    source.Define("FOR_KEYS", pass.for_keys);
    source.Define("FOR_VALUES", pass.for_values);
    source.Define("ONE_TILE", has_one_tile() && !pass.keeps_keys());
    source.Define("SPLITS", parts_ > 1);
    source.Define("FEW_QUERIES", kernel_.own_rows <= kFewQueries);
    source.Define("DROPS", op_.dropout.has_value());
    if (op_.dscores && !pass.keeps_keys()) source.Define("DSCORES", op_.dscores->dtype);
    if (op_.mask) {
      source.Define("MASK", op_.mask->dtype);
      source.Define("MASK_ADDS", op_.mask->dtype != DType::kBool);
      source.Define("MASK_HAS_ROWS", mask_has_rows());
    }
    source.Include({"ops/attention_layout.cl", "ops/attention_shares.cl"});
    const bool merges = pass.kernel == kMerge.kernel;
    if (!merges) blocks_.include(source, op_);
    source.Include({merges ? "ops/attention_parts.cl" : "ops/attention.cl"});
    return source;
  }

  const Attention& op_;
  const AttentionBlocks& blocks_;
  const AttentionKernel& kernel_ = blocks_.kernel;
  const Backend& backend_;
  int64_t parts_;                                        // Into which the keys are split.
  int64_t most_groups_ = backend_.device.compute_units;  // If they are fed by TMA.
};

}  // namespace

std::string ToString(const AttentionKernel& kernel) {
  return fmt::format("{} {}x{} by {}", kernel.family->traits.name, kernel.own_rows,
                     kernel.tile_rows, kernel.items);
}

std::string TryAddKernels(const Attention& lowered, const AttentionBlocks& blocks,
                          const Backend& backend, Plan& plan) {
  const Kernels kernels(lowered, blocks, PartsFor(lowered, blocks, backend.device), backend);
  std::string failure = kernels.Failure();
  if (failure.empty()) kernels.AddTo(plan);
  return failure;
}

}  // namespace cleat::internal::opencl
