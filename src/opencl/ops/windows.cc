// Pooling and depthwise convolution, which take each channel by itself.
#include <algorithm>

#include "base/arithmetic.h"
#include "device/lowering/images.h"
#include "opencl/gemm/im2col.h"
#include "opencl/ops/coalescing.h"
#include "opencl/programs/formula_kernel.h"
#include "opencl/programs/known_case.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kMostUnrolledTaps = 25;
// Pixels of a weight's gradient for one work-item. The most bound the rounding error of its sums.
constexpr int64_t kFewestPixelsEach = 16;
constexpr int64_t kMostPixelsEach = 1024;
constexpr int64_t kGradientGroupsPerComputeUnit = 2;
constexpr int64_t kMostTapsEach = 10;
// How many adjacent pixels and taps a work-item takes, so that they share their loads.
constexpr int64_t kUsualRun = 4;
constexpr int64_t kLongestRun = 8;

// A launch of cl/ops/windows.cl.
struct WindowReduction {
  std::string_view kind;  // The macro.
  bool backward;
  View source;
  Window window;
  DType arithmetic;
  Map epilogue;
  std::optional<View> extra;
  bool counts_padding = false;
};

// As in cl/ops/windows.cl.
struct Side {
  int32_t source_size;
  int32_t result_size;
  int32_t padding;
};

// As in cl/ops/depthwise_gradient.cl.
struct GradientAxis {
  int32_t x_size;
  int32_t y_size;
  int32_t taps;
  int32_t stride;
  int32_t padding;
  int32_t dilation;
};

// The length of the fewest runs that cover so many, as even as they can be.
int64_t EvenRun(int64_t count, int64_t longest = kLongestRun) {
  return CeilDiv(count, CeilDiv(count, longest));
}

int64_t RunOf(const WindowReduction& op) {
  const Sliding& across = op.window[1];
  const bool shares =
      op.backward ? across.stride <= 2 && op.kind != "AVERAGES" : op.kind == "WEIGHS";
  return shares && across.span() <= kLongestRun ? kUsualRun : 1;
}

std::string MacrosFor(const WindowReduction& op, const Backend& backend) {
  ProgramSource macros;
  for (const std::string_view kind : {"WEIGHS", "TAKES_MAX", "AVERAGES"}) {
    macros.Define(kind, kind == op.kind);
  }
  macros.Define("BACKWARD", op.backward);
  macros.Define("COUNTS_PADDING", op.counts_padding);
  macros.Define("SOURCE", op.source.dtype);
  if (op.extra && !IsFloating(op.extra->dtype)) macros.Define("WINNERS", op.extra->dtype);
  const int64_t run = RunOf(op);
  const auto define = [&](const char* name, const Sliding& axis, bool has_phase) {
    macros.Define(name, fmt::format("{{{}, {}, {}, {}}}", axis.taps, axis.stride, axis.dilation,
                                    has_phase ? axis.padding % axis.stride : -1));
  };
  define("DOWN", op.window[0], /*has_phase=*/false);
  define("ACROSS", op.window[1], op.backward && run > 1);
  const bool unrolls = backend.device.type == "GPU" && TapCount(op.window) <= kMostUnrolledTaps;
  macros.Define("RUN", run);
  macros.Define("UNROLL_DOWN", unrolls && TapCount(op.window) * run <= 2 * kMostUnrolledTaps
                                   ? kMostUnrolledTaps
                                   : 1);
  macros.Define("UNROLL_ACROSS", run > 1 ? run * kLongestRun : unrolls ? kMostUnrolledTaps : 1);
  return macros.text;
}

FormulaKernel FormulaOf(const WindowReduction& op) {
  return {op.epilogue, SuitsVectors(op.source) && (!op.extra || SuitsVectors(*op.extra))};
}

// The source is packed.
KernelCall WindowCall(const WindowReduction& op, const Backend& backend) {
  const Shape& shape = op.epilogue.formula.domain;
  const FormulaKernel formula = FormulaOf(op);
  const std::string macros = MacrosFor(op, backend);
  KernelCall call = formula.Call(
      backend.Kernel(formula.Key('w', op.epilogue.outputs) + macros, "reduce_windows", [&] {
        ProgramSource source = formula.Source(backend, "windows", op.arithmetic);
        source.Define("STORE_OUTPUTS", formula.StoreStatements(op.epilogue.outputs));
        source.text += macros;
        source.Include({"programs/divisor.cl", "ops/windows.cl"});
        return source;
      }));
  const int64_t runs = CeilDiv(shape[2], RunOf(op));
  const int64_t count = shape.count() / shape[2] * runs;
  call.With(static_cast<uint32_t>(count), Divisor(shape[3]), Divisor(runs), Divisor(shape[1]));
  for (const int axis : {1, 2}) {
    call.With(Side{static_cast<int32_t>(op.source.shape[axis]), static_cast<int32_t>(shape[axis]),
                   static_cast<int32_t>(op.window[axis - 1].padding)});
  }
  call.With(op.source, op.source.offset, op.extra, op.extra ? op.extra->offset : 0);
  call.Over(CeilDiv(count / formula.width(), call.group_size()), call.group_size());
  return call;
}

// The operands are packed, and the weights are [down, across, channels].
WindowReduction Weighing(const Conv& op, const View& source, const View& weights) {
  return {"WEIGHS", op.finds == Conv::Finds::kX, source, op.window, op.sums, op.Epilogue(),
          weights};
}

// How cl/ops/depthwise_gradient.cl cuts up the taps and the rows of y.
struct GradientBlock {
  explicit GradientBlock(const Conv& op)
      : taps(EvenRun(op.window[1].taps)),
        tap_rows(EvenRun(op.window[0].taps, kMostTapsEach / taps)),
        run(EvenRun(op.y.shape[2], tap_rows > 1 ? kUsualRun : kLongestRun)) {}

  int64_t taps;
  int64_t tap_rows;
  int64_t run;
};

// x and y are packed. `make_partials` gives [parts, down, across, channels] for a number of parts,
// which is at most `most_parts`.
KernelCall PartialGradientsCall(const Conv& op, const GradientBlock& block, int64_t most_parts,
                                const std::function<View(int64_t)>& make_partials,
                                const Backend& backend) {
  const View& x = op.x;
  const View& y = op.y;
  const Sliding& across = op.window[1];
  const int64_t width = SuitsVectors(x) && SuitsVectors(y) ? kVectorWidth : 1;
  const std::string name = fmt::format(
      "depthwise gradient {} in {} by {}, {}x{} taps by {} and {}, runs of {}", x.dtype, op.sums,
      width, block.tap_rows, block.taps, across.stride, across.dilation, block.run);
  KernelCall call(backend.Kernel(name, "sum_parts", [&] {
    ProgramSource source = backend.NewProgram(name, op.sums);
    source.Define("IN", x.dtype);
    source.Define("RUN", block.run);
    source.Define("TAP_ROWS", block.tap_rows);
    source.Define("TAPS", block.taps);
    source.Define("STRIDE", across.stride);
    source.Define("DILATION", across.dilation);
    DefineWidth(source, width);
    source.Include({"programs/divisor.cl", "ops/depthwise_gradient.cl"});
    return source;
  }));
  const auto size = [](int64_t value) { return static_cast<int32_t>(value); };
  call.With(x, x.offset, y, y.offset);
  for (const int axis : {1, 2}) {
    const Sliding& sliding = op.window[axis - 1];
    call.With(GradientAxis{size(x.shape[axis]), size(y.shape[axis]), size(sliding.taps),
                           size(sliding.stride), size(sliding.padding), size(sliding.dilation)});
  }
  // As if for vectors, so that where the operands lie does not change the order of additions.
  const int64_t vectors = CeilDiv(op.groups, kVectorWidth);
  const int64_t band =
      std::min({call.group_size(), CoalescedItems(backend.device), PowerOfTwoAtLeast(vectors)});
  const int64_t lanes = call.group_size() / band;
  const int64_t blocks =
      CeilDiv(op.window[0].taps, block.tap_rows) * CeilDiv(across.taps, block.taps);
  const int64_t runs_in_a_row = CeilDiv(y.shape[2], block.run);
  const int64_t runs = y.shape[0] * y.shape[1] * runs_in_a_row;
  const int64_t wanted_parts =
      std::max<int64_t>(1, kGradientGroupsPerComputeUnit * backend.device.compute_units /
                               (blocks * CeilDiv(vectors, band)));
  const int64_t runs_each = std::clamp(CeilDiv(runs, wanted_parts * lanes),
                                       kFewestPixelsEach / block.run, kMostPixelsEach / block.run);
  const int64_t part_length = std::max(lanes * runs_each, CeilDiv(runs, most_parts));
  const int64_t parts = CeilDiv(runs, part_length);
  call.With(size(op.groups), Divisor(runs_in_a_row), Divisor(y.shape[1]), size(runs),
            size(part_length), size(lanes), make_partials(parts));
  call.Over(parts * blocks * CeilDiv(op.groups / width, band), call.group_size());
  return call;
}

// The window is a constant of the program, so the check takes the op's own unless that is large.
Window WindowToCheck(Window window) {
  for (Sliding& axis : window) {
    axis = {std::min<int64_t>(axis.taps, 7), std::min<int64_t>(axis.stride, 3),
            /*padding=*/axis.stride == 2 && axis.padding % 2 == 0 ? 2 : 1,
            std::min<int64_t>(axis.dilation, 3)};
  }
  return window;
}

// Has the kernel for `op` do a small case, in vectors or not. Throws if that comes out wrong.
void CheckDepthwise(Conv op, bool in_vectors, const Backend& backend) {
  const Window window = op.window = WindowToCheck(op.window);
  const GradientBlock block(op);
  const int64_t channels = op.groups = in_vectors ? 8 : 3;
  const auto side = [&](int i) { return window[i].span() + (3 + i) * window[i].stride - 2; };
  const Shape x_shape{2, side(0), side(1), channels};
  const Shape y_shape{2, 4, 5, channels};
  const Shape w_shape{window[0].taps, window[1].taps, channels};
  const std::array given = {SmallIntegers(y_shape.count(), 1), SmallIntegers(x_shape.count(), 2),
                            SmallIntegers(w_shape.count(), 3)};  // In the order of Conv::Finds.
  const auto found = static_cast<size_t>(op.finds);
  Values expected(given[found].size());
  const std::vector<int64_t> indices = Im2colIndices(x_shape, window, {y_shape[1], y_shape[2]});
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] < 0) continue;
    const std::array at = {i / w_shape.count() * channels + i % channels, indices[i],
                           i % w_shape.count()};
    const auto factor = [&](size_t which) { return given[which % 3][at[which % 3]]; };
    expected[at[found]] += factor(found + 1) * factor(found + 2);
  }

  const DType operands = op.operands();
  const KnownTensor y(backend, operands, y_shape, found == 0 ? Values() : given[0]);
  const KnownTensor x(backend, operands, x_shape, found == 1 ? Values() : given[1]);
  const KnownTensor w(backend, View::Packed(nullptr, op.sums, w_shape),
                      found == 2 ? Values() : given[2]);
  op.x = x.view();
  op.y = y.view();
  op.w = w.view();
  op.epilogue.reset();
  RunOnServiceQueue(backend,
                    op.finds == Conv::Finds::kW
                        ? PartialGradientsCall(
                              op, block, 1, [&](int64_t) { return w.view(); }, backend)
                        : WindowCall(Weighing(op, found == 0 ? op.x : op.y, op.w), backend));
  std::array{&y, &x, &w}[found]->Expect("convolution", expected);
}

bool PassesCheck(const Conv& op, bool in_vectors, const Backend& backend) {
  std::string name =
      fmt::format("depthwise convolution {} of {} in {}{}", static_cast<int>(op.finds),
                  op.operands(), op.sums, in_vectors ? ", in vectors" : "");
  for (const Sliding& axis : WindowToCheck(op.window)) {
    name += fmt::format(", {} taps by {} and {} from -{}", axis.taps, axis.stride, axis.dilation,
                        axis.padding);
  }
  if (op.finds == Conv::Finds::kW) name += fmt::format(", runs of {}", GradientBlock(op).run);
  return backend
      .FailureOf(
          name, [&] { return name; }, [&] { CheckDepthwise(op, in_vectors, backend); })
      .empty();
}

bool TryWeighing(const Conv& op, const Backend& backend, Plan& plan) {
  const View& source = op.finds == Conv::Finds::kX ? op.y : op.x;
  const View weights = AsPacked(op.name, op.w.WithoutAxis(3).Permuted({1, 2, 0}), op.sums, plan);
  const WindowReduction reduction =
      Weighing(op, AsPacked(op.name, source, source.dtype, plan), weights);
  if (!PassesCheck(op, FormulaOf(reduction).width() > 1, backend)) return false;
  WindowCall(reduction, backend).AddTo(plan, "ops/windows.cl");
  return true;
}

bool TryWeightGradient(Conv op, const Backend& backend, Plan& plan) {
  op.x = AsPacked(op.name, op.x, op.operands(), plan);
  op.y = AsPacked(op.name, op.y, op.operands(), plan);
  if (!PassesCheck(op, SuitsVectors(op.x) && SuitsVectors(op.y), backend)) return false;
  View partials;
  const auto make_partials = [&](int64_t parts) {
    return partials = plan.Scratch(op.sums, {parts, op.w.shape[1], op.w.shape[2], op.groups});
  };
  PartialGradientsCall(op, GradientBlock(op), INT32_MAX, make_partials, backend)
      .AddTo(plan, "ops/depthwise_gradient.cl");

  UnfusedEpilogue result(op.Epilogue(), op.sums, plan);
  const View by_term = partials.Permuted({1, 2, 3, 0});
  Reduce total{Reduce::Kind::kSum, Formula(op.name, op.sums, by_term.shape),
               result.view().WithoutAxis(3).Permuted({1, 2, 0})};
  total.formula.Input(by_term);
  plan.Add({std::move(total)});
  result.Finish();
  return true;
}

}  // namespace

bool TryDepthwise(const Conv& op, const Backend& backend, Plan& plan) {
  return plan.Attempt([&] {
    return op.finds == Conv::Finds::kW ? TryWeightGradient(op, backend, plan)
                                       : TryWeighing(op, backend, plan);
  });
}

template <>
void Prepare(Pooling& op, const Backend& backend, Plan& plan) {
  Map epilogue = op.Epilogue();
  if (epilogue.formula.domain.count() == 0) return;
  const View source = AsPacked(epilogue.formula.name, op.source(), op.source().dtype, plan);
  WindowCall(
      {op.kind == Pooling::Kind::kMax ? "TAKES_MAX" : "AVERAGES", op.backward, source, op.window,
       op.arithmetic, std::move(epilogue), op.winners, op.kind == Pooling::Kind::kMeanWithPadding},
      backend)
      .AddTo(plan, "ops/windows.cl");
}

}  // namespace cleat::internal::opencl
