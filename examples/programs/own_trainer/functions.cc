#include "functions.h"

namespace own {
namespace {

ops::View ViewOf(const Variable& x) { return x ? x->value.view : ops::View(); }

// The same elements as a matrix, with the last axis as its columns.
ops::View AsRows(const ops::View& x) {
  const int64_t columns = x.shape()[x.rank() - 1];
  return x.Reshaped({x.count() / columns, columns}).value();
}

// Part `which` of `parts` that lie side by side in x[batch, length, ...], as [batch, heads, length,
// size]. It is only a view, so nothing is copied.
ops::View Heads(const ops::View& x, int64_t heads, int64_t which = 0, int64_t parts = 1) {
  const Shape& shape = x.shape();
  const ops::View split =
      x.Reshaped({shape[0], shape[1], parts, heads, shape[2] / (parts * heads)}).value();
  return split.Selected(2, which).Transposed(1, 2);
}

// y = forward(x), whose gradient is backward(x or y, dy).
Variable Elementwise(Tape& tape, const Variable& x, ops::Expr (*forward)(ops::Expr),
                     ops::Expr (*backward)(ops::Expr, ops::Expr), bool keeps_result) {
  const Array y = Array::New(tape.device(), x->value.shape());
  ops::Formula f(y.shape());
  f.Store(y.view, forward(f.Input(ViewOf(x))));
  ops::Map(tape.device(), f);
  return tape.Push(y, [=, &tape, kept = keeps_result ? y : x->value](const Array& dy) {
    ops::Formula g(dy.shape());
    const ops::Expr value = g.Input(kept.view);
    g.Store(tape.GradientOf(x).view, backward(value, g.Input(dy.view)));
    ops::Map(tape.device(), g);
  });
}

}  // namespace

Variable Add(Tape& tape, const Variable& a, const Variable& b) {
  const Array y = Array::New(tape.device(), a->value.shape());
  ops::Formula f(y.shape());
  const ops::Expr first = f.Input(ViewOf(a));
  f.Store(y.view, first + f.Input(ViewOf(b)));
  ops::Map(tape.device(), f);
  return tape.Push(y, [=, &tape](const Array& dy) {
    for (const Variable& x : {a, b}) {
      if (x->gradient.defined() || x->value.shape() != dy.shape()) {
        ops::BroadcastBackward(tape.device(), dy.view, tape.GradientOf(x));
      } else {
        x->parts.push_back(dy);  // Parts are never written again, so they can be shared.
      }
    }
  });
}

Variable Relu(Tape& tape, const Variable& x) {
  return Elementwise(tape, x, ops::Relu, ops::ReluBackward, /*keeps_result=*/true);
}

Variable Gelu(Tape& tape, const Variable& x) {
  return Elementwise(tape, x, ops::Gelu, ops::GeluBackward, /*keeps_result=*/false);
}

Variable Linear(Tape& tape, const Variable& x, const Affine& layer) {
  const ops::LinearInputs inputs{ViewOf(x), ViewOf(layer.weight), ViewOf(layer.bias)};
  const Array y = Array::New(tape.device(), ops::LinearShape(inputs));
  ops::Linear(tape.device(), inputs, y.view);
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::LinearBackward(tape.device(),
                        {.dy = dy.view, .x = ViewOf(x), .weight = ViewOf(layer.weight)},
                        {.dx = tape.GradientOf(x),
                         .dweight = tape.GradientOf(layer.weight),
                         .dbias = tape.GradientOf(layer.bias)});
  });
}

Variable Conv3x3(Tape& tape, const Variable& x, const Affine& layer) {
  const ops::ConvOptions options{.padding = 1};
  const ops::ConvInputs inputs{ViewOf(x), ViewOf(layer.weight), ViewOf(layer.bias)};
  const Array y = Array::New(tape.device(), ops::Conv2dShape(inputs, options));
  ops::Conv2d(tape.device(), inputs, y.view, options);
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::Conv2dBackward(tape.device(),
                        {.dy = dy.view, .x = ViewOf(x), .weight = ViewOf(layer.weight)},
                        {.dx = tape.GradientOf(x),
                         .dweight = tape.GradientOf(layer.weight),
                         .dbias = tape.GradientOf(layer.bias)},
                        options);
  });
}

Variable MaxPool2x2(Tape& tape, const Variable& x) {
  const Array y = Array::New(tape.device(), ops::Pool2dShape(ViewOf(x), 2));
  const Array winners = Array::New(tape.device(), y.shape(), ops::WinnerType(2));
  ops::MaxPool2d(tape.device(), ViewOf(x), {.y = y.view, .winners = winners.view}, 2);
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::MaxPool2dBackward(tape.device(), {.dy = dy.view, .winners = winners.view},
                           tape.GradientOf(x), 2);
  });
}

Variable Flatten(Tape& tape, const Variable& x) {
  const Shape images = x->value.shape();
  const Array y = Array::New(tape.device(), {images[0], images.count() / images[0]});
  ops::Copy(tape.device(), y.view.Reshaped(images).value(), ViewOf(x));
  return tape.Push(y, [=](const Array& dy) {
    x->parts.push_back({dy.block, dy.view.Reshaped(images).value()});
  });
}

Variable BatchNorm(Tape& tape, const Variable& x, const Affine& layer) {
  const Array y = Array::New(tape.device(), x->value.shape());
  const Array mean = Array::New(tape.device(), {y.shape()[1]});
  const Array rstd = Array::New(tape.device(), {y.shape()[1]});
  ops::BatchNorm(tape.device(),
                 {.x = ViewOf(x), .weight = ViewOf(layer.weight), .bias = ViewOf(layer.bias)},
                 {.y = y.view, .mean = mean.view, .rstd = rstd.view});
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::BatchNormBackward(tape.device(),
                           {.dy = dy.view,
                            .x = ViewOf(x),
                            .weight = ViewOf(layer.weight),
                            .mean = mean.view,
                            .rstd = rstd.view},
                           {.dx = tape.GradientOf(x),
                            .dweight = tape.GradientOf(layer.weight),
                            .dbias = tape.GradientOf(layer.bias)});
  });
}

Variable LayerNorm(Tape& tape, const Variable& x, const Affine& layer) {
  const Array y = Array::New(tape.device(), x->value.shape());
  const Array mean = Array::New(tape.device(), {AsRows(y.view).shape()[0]});
  const Array rstd = Array::New(tape.device(), mean.shape());
  ops::LayerNorm(tape.device(),
                 {.x = ViewOf(x), .weight = ViewOf(layer.weight), .bias = ViewOf(layer.bias)},
                 {.y = y.view, .mean = mean.view, .rstd = rstd.view});
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::LayerNormBackward(tape.device(),
                           {.dy = dy.view,
                            .x = ViewOf(x),
                            .weight = ViewOf(layer.weight),
                            .mean = mean.view,
                            .rstd = rstd.view},
                           {.dx = tape.GradientOf(x),
                            .dweight = tape.GradientOf(layer.weight),
                            .dbias = tape.GradientOf(layer.bias)});
  });
}

Variable Embed(Tape& tape, const Variable& table, const Array& tokens) {
  const ops::IndexInputs inputs{.x = ViewOf(table), .indices = tokens.view};
  const Array y = Array::New(tape.device(), ops::TakeShape(inputs, 0));
  ops::Embed(tape.device(), inputs, y.view);
  return tape.Push(y, [=, &tape](const Array& dy) {
    ops::EmbedBackward(tape.device(), {.dy = dy.view, .indices = tokens.view},
                       tape.GradientOf(table));
  });
}

Variable CausalAttention(Tape& tape, const Variable& qkv, int64_t heads) {
  const Shape& shape = qkv->value.shape();
  const ops::View q = Heads(ViewOf(qkv), heads, 0, 3);
  const ops::View k = Heads(ViewOf(qkv), heads, 1, 3);
  const ops::View v = Heads(ViewOf(qkv), heads, 2, 3);
  const Array y = Array::New(tape.device(), {shape[0], shape[1], shape[2] / 3});
  Array log_sums = Array::New(tape.device(), {shape[0] * heads * shape[1] * 2});
  log_sums.view = log_sums.view.Reshaped({shape[0], heads, shape[1], 2}).value();
  ops::Attention(tape.device(), {.q = q, .k = k, .v = v},
                 {.y = Heads(y.view, heads), .log_sums = log_sums.view}, {.causal = true});
  return tape.Push(y, [=, &tape](const Array& dy) {
    const ops::View dqkv = tape.GradientOf(qkv).view;
    ops::AttentionBackward(tape.device(),
                           {.dy = Heads(dy.view, heads),
                            .q = q,
                            .k = k,
                            .v = v,
                            .y = Heads(y.view, heads),
                            .log_sums = log_sums.view},
                           {.dq = Heads(dqkv, heads, 0, 3),
                            .dk = Heads(dqkv, heads, 1, 3),
                            .dv = Heads(dqkv, heads, 2, 3)},
                           {.causal = true});
  });
}

void CrossEntropy(Tape& tape, const Variable& logits, const Array& labels, const Array& loss) {
  ops::CrossEntropy(tape.device(), {.logits = AsRows(ViewOf(logits)), .labels = labels.view},
                    {.loss = loss.view, .dlogits = AsRows(tape.GradientOf(logits).view)});
}

}  // namespace own
