#include "cleat/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/call.h"

namespace cleat::ops {
namespace {

constexpr Call::Sharing kInterleaves = {.interleaves = true};

// With neither `y` nor `log_sums` yet.
ir::Attention TakeInputs(Call& call, const AttentionInputs& inputs,
                         const AttentionOptions& options) {
  const std::string_view name = call.name();
  const ir::View q = call.In("q", inputs.q);
  const ir::View k = call.In("k", inputs.k);
  const ir::View v = call.In("v", inputs.v);
  std::optional<ir::View> mask = call.OptionalIn(inputs.mask);
  Require(IsFloating(q.dtype) && k.dtype == q.dtype && v.dtype == q.dtype,
          "{}: q, k and v must have one floating-point type, got {}, {} and {}", name, q, k, v);
  Require(q.rank() == 4 && k.rank() == 4 && v.shape == k.shape && k.shape[0] == q.shape[0] &&
              k.shape[3] == q.shape[3],
          "{}: needs q[batch, heads, queries, size], and k and v[batch, key heads, keys, size]; "
          "got {}, {} and {}",
          name, q.shape, k.shape, v.shape);
  Require(k.shape[1] > 0 && q.shape[1] % k.shape[1] == 0,
          "{}: the number of key heads must divide that of heads, got {} and {}", name, k.shape[1],
          q.shape[1]);
  Require(std::isfinite(options.scale.value_or(1)), "{}: the scale must be finite, got {}", name,
          options.scale.value_or(1));
  Require(options.dropout >= 0 && options.dropout <= 1, "{}: the dropout must be in [0, 1], got {}",
          name, options.dropout);
  const int64_t keys = k.shape[2];
  if (mask) {
    Require(!IsInteger(mask->dtype), "{}: the mask must be bools or floats, got {}", name, *mask);
    mask = mask->BroadcastTo(name, {q.shape[0], q.shape[1], q.shape[2], keys});
  }
  return {name,
          q,
          k,
          v,
          {},
          {},
          options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape[3]))),
          options.causal ? std::clamp(options.first_position, -q.shape[2], keys) : keys,
          mask};
}

Shape LogSumsShape(const ir::Attention& op) { return {op.batch(), op.heads(), op.queries(), 2}; }
bool IsEmpty(const ir::Attention& op) { return op.q.count() == 0 || op.k.count() == 0; }

ir::View OfType(DType dtype, const ir::Attention& op, std::string_view role, const ir::View& view) {
  Require(view.dtype == dtype, "{}: for q of {}, `{}` must be {}, got {}", op.name, op.q.dtype,
          role, dtype, view);
  return view;
}

}  // namespace

void Attention(const Target& target, const AttentionInputs& inputs, const AttentionOutputs& outputs,
               const AttentionOptions& options) {
  Call call(target, "Attention");
  ir::Attention op = TakeInputs(call, inputs, options);
  const DType arithmetic = ArithmeticOf(op.q.dtype);
  op.y = OfType(op.q.dtype, op, "y", call.Out("y", outputs.y, op.q.shape, kInterleaves));
  if (outputs.log_sums.defined()) {
    const ir::View log_sums = call.Out("log_sums", outputs.log_sums, LogSumsShape(op));
    op.log_sums = call.WrittenPackedAs(arithmetic, OfType(arithmetic, op, "log_sums", log_sums));
  } else {
    op.log_sums = call.New(arithmetic, LogSumsShape(op));
  }
  if (options.dropout > 0) {
    const Shape heads{op.batch(), op.heads()};
    const ir::View seeds =
        outputs.seeds.defined()
            ? call.WrittenPackedAs(DType::kI64, OfType(DType::kI64, op, "seeds",
                                                       call.Out("seeds", outputs.seeds, heads)))
            : call.New(DType::kI64, heads);
    op.dropout = {options.dropout, seeds};
    op.Validate();
    ir::Map drawing = call.NewMap(DType::kI64, heads);
    drawing.Store(seeds, RandomBits(drawing.formula));
    call.RunFormula(std::move(drawing));
  }
  if (IsEmpty(op)) {
    call.Fill(op.y, 0);
    call.Fill(op.log_sums, INFINITY);
  } else {
    call.Run({op});
  }
  call.Finish();
}

void AttentionBackward(const Target& target, const AttentionBackwardInputs& inputs,
                       const AttentionGradients& gradients, const AttentionOptions& options) {
  Call call(target, "AttentionBackward");
  ir::Attention op = TakeInputs(call, {inputs.q, inputs.k, inputs.v, inputs.mask}, options);
  const DType dtype = op.q.dtype;
  const DType arithmetic = ArithmeticOf(dtype);
  const ir::View dy = OfType(dtype, op, "dy", call.FloatsIn("dy", inputs.dy, op.q.shape));
  op.y = OfType(dtype, op, "y", call.FloatsIn("y", inputs.y, op.q.shape));
  const ir::View log_sums = OfType(arithmetic, op, "log_sums",
                                   call.FloatsIn("log_sums", inputs.log_sums, LogSumsShape(op)));
  if (options.dropout > 0) {
    const ir::View seeds = OfType(DType::kI64, op, "seeds", call.In("seeds", inputs.seeds));
    op.dropout = {
        options.dropout,
        call.PackedAs(DType::kI64, seeds.BroadcastTo(call.name(), {op.batch(), op.heads()}))};
  }
  const auto dq = call.GradientOut("dq", gradients.dq, op.q.shape, kInterleaves, dtype);
  const auto dk = call.GradientOut("dk", gradients.dk, op.k.shape, kInterleaves, dtype);
  const auto dv = call.GradientOut("dv", gradients.dv, op.k.shape, kInterleaves, dtype);
  Require(!gradients.dmask.view.defined() || (op.mask && IsFloating(op.mask->dtype)),
          "{}: only a mask of floats has a gradient", call.name());
  const auto dmask = call.GradientOut("dmask", gradients.dmask, inputs.mask.shape());
  if (!dq && !dk && !dv && !dmask) return;

  if (IsEmpty(op)) {
    for (const std::optional<ir::View>& gradient : {dq, dk, dv, dmask}) {
      if (gradient) call.Fill(*gradient, 0);
    }
    return call.Finish();
  }
  op.log_sums = call.PackedAs(arithmetic, log_sums);
  op.gradient = {dy, dq ? *dq : call.New(dtype, op.q.shape), dk ? *dk : call.New(dtype, op.k.shape),
                 dv ? *dv : call.New(dtype, op.k.shape)};
  const bool sums_scores = dmask && dmask->count() < op.mask->count();
  if (dmask) {
    const DType stored = dmask->dtype == dtype ? dtype : arithmetic;
    op.dscores = sums_scores ? call.New(stored, op.mask->shape)
                             : *call.WrittenPackedAs(stored, *dmask).Reshaped(op.mask->shape);
    op.Validate();
    if (options.causal) call.Fill(*op.dscores, 0);
  }
  call.Run({op});
  if (sums_scores) call.Sum(*op.dscores, *dmask);
  call.Finish();
}

}  // namespace cleat::ops
