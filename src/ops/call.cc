#include "ops/call.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <set>

namespace cleat::ops {
namespace {

ir::Engine& EngineOf(const Target& target, std::string_view own_name) {
  Require(target.device != nullptr, "{}: the device is null",
          target.name.empty() ? own_name : target.name);
  return ir::Engine::Of(*target.device);
}

// An op that is recorded, or that waits for a stream of the CPU, outlives its caller's text.
std::string_view Lasting(std::string_view name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string, std::less<>>;  // Usable during exit.
  const std::lock_guard lock(mutex);
  const auto known = names->find(name);
  return known != names->end() ? *known : *names->emplace(name).first;
}

}  // namespace

Shape WithAxisLast(int rank, int axis) {
  Shape order;
  for (int other = 0; other < rank; ++other) {
    if (other != axis) order.push_back(other);
  }
  order.push_back(axis);
  return order;
}

Call::Call(const Target& target, std::string_view own_name)
    : engine_(EngineOf(target, own_name)), name_(own_name) {
  if (target.name.empty()) return;
  const ir::EnteredScopes& scopes = ThreadContext::Current().scopes;
  const bool runs_later =
      scopes.recorder != nullptr || (scopes.stream != nullptr && engine_.is_host());
  name_ = runs_later ? Lasting(target.name) : target.name;
}

void Call::RequireOwn(const ir::View& view) const {
  if (engine_.ComputesOn(*view.block)) return;
  engine_.RequireReachable(name_, *view.block);
  ir::Fail("{}: {} is in {} memory, and an OpenCL device computes in its own; copy it", name_, view,
           view.block->place());
}

void Call::RequireRunnable(const ir::Formula& formula) const {
  Require(!formula.is_pending_epilogue,
          "{}: an epilogue's formula runs only with its op; store the result, and read that",
          name_);
  for (const ir::View& input : formula.inputs) RequireOwn(input);
}

ir::View Call::In(std::string_view role, const View& view) {
  const ir::View input = Given(name_, role, view);
  RequireOwn(input);
  if (operands_.empty()) operands_.reserve(4);
  operands_.push_back(view);
  return input;
}

ir::View Call::FloatsIn(std::string_view role, const View& view, const Shape& shape) {
  const ir::View input = In(role, view);
  Require(IsFloating(input.dtype) && input.shape == shape,
          "{}: `{}` must be floating-point and of shape {}, got {}", name_, role, shape, input);
  return input;
}

std::optional<ir::View> Call::OptionalIn(const View& view) {
  return view.defined() ? std::optional(In({}, view)) : std::nullopt;
}

void Call::RequireOutput(std::string_view role, const ir::View& view, const Shape& shape) const {
  RequireOwn(view);
  Require(view.shape == shape, "{}: the output `{}` must have shape {}, got {}", name_, role, shape,
          view.shape);
  Require(IsWritable(view), "{}: elements of an output must not overlap, got {} with strides {}",
          name_, view, view.strides);
}

ir::View Call::Out(std::string_view role, const View& view, const Shape& shape,
                   const Sharing& sharing) {
  const ir::View output = Given(name_, role, view);
  RequireOutput(role, output, shape);
  for (const View& other : operands_) {
    if (other.block() != view.block() || (sharing.interleaves && !Overlap(view, other))) continue;
    if (sharing.may_be && AreIdentical(view, *sharing.may_be) && AreIdentical(view, other))
      continue;
    RequireApart(name_, output, ToIr(other));
  }
  operands_.push_back(view);
  return output;
}

ir::View Call::FloatsOut(std::string_view role, const View& view, const Shape& shape,
                         bool interleaves) {
  const ir::View output = Out(role, view, shape, {.interleaves = interleaves});
  Require(IsFloating(output.dtype), "{}: `{}` cannot be stored as {}", name_, role, output.dtype);
  return output;
}

std::optional<ir::View> Call::GradientOut(std::string_view role, const Gradient& gradient,
                                          const Shape& shape, const Sharing& sharing,
                                          std::optional<DType> computed) {
  if (!gradient.view.defined()) return std::nullopt;
  const ir::View output = ToIr(gradient.view);
  Require(IsFloating(output.dtype), "{}: `{}` cannot be stored as {}", name_, role, output.dtype);
  if (!gradient.accumulates) return Out(role, gradient.view, shape, sharing);
  RequireOutput(role, output, shape);
  const ir::View written =
      NewLike(output, CommonType(output.dtype, computed.value_or(DType::kF32)));
  stand_ins_.push_back({output, written, /*accumulates=*/true});
  return written;
}

ir::View Call::New(DType dtype, const Shape& shape) {
  scratch_.push_back(engine_.NewDeferredBlock(shape.count() * SizeOf(dtype), Place::kDevice));
  return ir::View::Packed(scratch_.back().get(), dtype, shape);
}

ir::View Call::NewLike(const ir::View& view, DType dtype) {
  ir::View fresh = New(dtype, view.shape);
  if (view.IsPacked()) return fresh;
  std::array<int, Shape::kMaxRank> axes{};
  const std::span order(axes.data(), view.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) { return view.strides[axis]; });
  int64_t stride = 1;
  for (const int axis : order)
    fresh.strides[axis] = std::exchange(stride, stride * view.shape[axis]);
  return fresh;
}

ir::View Call::As(DType dtype, const ir::View& input) {
  return input.dtype == dtype ? input : PackedAs(dtype, input);
}

ir::View Call::PackedAs(DType dtype, const ir::View& input) {
  if (input.dtype == dtype && input.IsPacked()) return input;
  const ir::View copy = New(dtype, input.shape);
  Copy(copy, input);
  return copy;
}

ir::View Call::Reshaped(const ir::View& input, const Shape& shape) {
  if (const std::optional<ir::View> view = input.Reshaped(shape)) return *view;
  return *PackedAs(input.dtype, input).Reshaped(shape);
}

ir::View Call::StandInFor(const ir::View& output, const ir::View& written) {
  stand_ins_.push_back({output, written, /*accumulates=*/false});
  return written;
}

ir::View Call::WrittenAs(DType dtype, const ir::View& output) {
  return output.dtype == dtype ? output : StandInFor(output, NewLike(output, dtype));
}

ir::View Call::WrittenPackedAs(DType dtype, const ir::View& output) {
  const bool suits = output.dtype == dtype && output.IsPacked();
  return suits ? output : StandInFor(output, New(dtype, output.shape));
}

ir::View Call::WrittenReshaped(const ir::View& output, const Shape& shape) {
  if (const std::optional<ir::View> view = output.Reshaped(shape)) return *view;
  return *WrittenPackedAs(output.dtype, output).Reshaped(shape);
}

void Call::RunWithBias(DType operands, const std::function<ir::Op(const ir::View&)>& make_op,
                       const std::optional<ir::View>& bias, const ir::View& y) {
  // The product is stored before the bias is added, so in nothing narrower than its operands.
  const bool suits = IsFloating(y.dtype) && (!bias || CommonType(y.dtype, operands) == y.dtype);
  const ir::View sums = suits ? y : WrittenAs(ArithmeticOf(operands), y);
  Run(make_op(sums));
  if (!bias) return;
  ir::Map map = NewMap(ArithmeticOf(CommonType(sums.dtype, bias->dtype)), y.shape);
  const Expr sum = map.formula.Input(sums);
  map.Store(sums, sum + map.formula.Input(*bias));
  Run({std::move(map)});
}

void Call::Finish() {
  // From the last, since a stand-in may have one of its own.
  for (; !stand_ins_.empty(); stand_ins_.pop_back()) {
    const auto& [output, written, accumulates] = stand_ins_.back();
    if (!accumulates) {
      Copy(output, written);
      continue;
    }
    ir::Map map = NewMap(ArithmeticOf(CommonType(output.dtype, written.dtype)), output.shape);
    const Expr so_far = map.formula.Input(output);
    map.Store(output, so_far + map.formula.Input(written));
    Run({std::move(map)});
  }
}

}  // namespace cleat::ops
