#include <algorithm>

#include "base/arithmetic.h"
#include "device/lowering/images.h"
#include "opencl/ops/coalescing.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Rows for one work-item. The most bounds the rounding error of its running sums.
constexpr int64_t kFewestRowsEach = 8;
constexpr int64_t kMostRowsEach = 1024;
constexpr int64_t kSummingGroupsPerComputeUnit = 4;

// As in cl/ops/channel_sums.cl.
struct ChannelSizes {
  uint32_t rows;
  uint32_t channels;
  uint32_t segment_length;
  uint32_t lanes;
};

CompiledKernel& KernelOf(const char* kernel, const ChannelSums& op, int64_t width,
                         const Backend& backend, const FormulaKernel* sequel = nullptr) {
  const std::string name =
      fmt::format("channel sums of {} {} in {} by {}", op.x.dtype,
                  op.gradient ? ToString(op.gradient->dy.dtype) : "alone", op.first.dtype, width);
  const std::string key = sequel ? sequel->Key('s', op.sequel->outputs) + name : name;
  return backend.Kernel(key, kernel, [&] {
    ProgramSource source = sequel ? sequel->Source(backend, name, op.first.dtype)
                                  : backend.NewProgram(name, op.first.dtype);
    if (sequel) source.Define("STORE_OUTPUTS", sequel->StoreStatements(op.sequel->outputs));
    if (!sequel) DefineWidth(source, width);
    source.Define("X", op.x.dtype);
    if (op.gradient) source.Define("DY", op.gradient->dy.dtype);
    source.Include({"ops/channel_sums.cl"});
    return source;
  });
}

// The call of `merge_segments` that also runs the op's sequel, if there is one and it can.
std::optional<KernelCall> MergeWithSequel(const ChannelSums& op, int64_t width,
                                          const Backend& backend) {
  if (!op.sequel) return std::nullopt;
  FormulaKernel sequel(*op.sequel, /*allow_vectors=*/width > 1);
  if (sequel.width() != width) return std::nullopt;
  sequel.ShareBuffers();
  CompiledKernel& kernel = KernelOf("merge_segments", op, width, backend, &sequel);
  const auto plain = [&]() -> CompiledKernel& {
    return KernelOf("merge_segments", op, width, backend);
  };
  if (HasSmallerGroups(kernel, std::cref(plain), backend.device)) return std::nullopt;
  return sequel.Call(kernel);
}

}  // namespace

template <>
void Prepare(ChannelSums& op, const Backend& backend, Plan& plan) {
  op.x = AsPacked(op.name, op.x, op.x.dtype, plan);
  if (op.gradient)
    op.gradient->dy = AsPacked(op.name, op.gradient->dy, op.gradient->dy.dtype, plan);
  const auto [dy, mean] = op.gradient.value_or(ChannelSums::Gradient{op.x, op.x});
  const bool suits_vectors =
      std::ranges::all_of(std::array{op.x, dy, mean, op.first, op.second}, SuitsVectors);
  const int64_t width = suits_vectors ? kVectorWidth : 1;
  const int64_t channels = op.channels();

  KernelCall first(KernelOf("channel_sums", op, width, backend));
  const int64_t group = first.group_size();
  // As if for vectors, so that where the operands lie does not change the order of additions.
  const int64_t band = std::min(
      {group, CoalescedItems(backend.device), PowerOfTwoAtLeast(CeilDiv(channels, kVectorWidth))});
  const int64_t lanes = group / band;
  const int64_t wanted_segments =
      CeilDiv(kSummingGroupsPerComputeUnit * backend.device.compute_units,
              CeilDiv(channels, kVectorWidth * band));
  const int64_t length = lanes * std::clamp(CeilDiv(op.rows(), wanted_segments * lanes),
                                            kFewestRowsEach, kMostRowsEach);
  const int64_t segments = CeilDiv(op.rows(), length);
  const auto start = [&](KernelCall& call, int64_t own_lanes, const View& firsts,
                         const View& seconds) {
    const auto size = [](int64_t value) { return static_cast<uint32_t>(value); };
    call.With(ChannelSizes{size(op.rows()), size(channels), size(length), size(own_lanes)}, firsts,
              firsts.offset, seconds, seconds.offset);
    const int64_t bands = CeilDiv(channels / width, call.group_size() / own_lanes);
    call.Over(bands * firsts.count() / channels, call.group_size());
  };

  const View partials =
      segments > 1 ? plan.Scratch(op.first.dtype, {2, segments, channels}) : View{};
  segments > 1 ? start(first, lanes, partials.Sliced(0, 0, 1), partials.Sliced(0, 1, 2))
               : start(first, lanes, op.first, op.second);
  first.With(op.x, op.x.offset, dy, dy.offset, mean, mean.offset)
      .AddTo(plan, "ops/channel_sums.cl");

  if (segments > 1) {
    std::optional<KernelCall> second = MergeWithSequel(op, width, backend);
    if (second) op.sequel.reset();
    if (!second) second.emplace(KernelOf("merge_segments", op, width, backend));
    start(*second, std::min(second->group_size(), PowerOfTwoAtLeast(CeilDiv(segments, 4))),
          op.first, op.second);
    second->With(partials, static_cast<uint32_t>(segments)).AddTo(plan, "ops/channel_sums.cl");
  }
  if (op.sequel) plan.Add({*std::move(op.sequel)});
}

}  // namespace cleat::internal::opencl
