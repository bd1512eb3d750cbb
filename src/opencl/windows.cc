// Pooling and depthwise convolution, which take each channel by itself.
#include <algorithm>

#include "base/arithmetic.h"
#include "device/image_staging.h"
#include "opencl/formula_kernel.h"
#include "opencl/unfolding.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kMostUnrolledTaps = 25;
// A part of a weight's gradient. The longest bounds the rounding error of its running sum.
constexpr int64_t kShortestPart = 16;
constexpr int64_t kLongestPart = 1024;
constexpr int64_t kItemsPerComputeUnit = 4096;

// A launch of cl/windows.cl.
struct Folding {
  std::string_view fold;  // The macro.
  bool backward;
  View source;
  Window window;
  DType arithmetic;
  Map ending;
  std::optional<View> extra;
  bool counts_padding = false;
};

// As in cl/windows.cl.
struct Side {
  int32_t source_size;
  int32_t result_size;
  int32_t padding;
};

std::string MacrosFor(const Folding& op, const Backend& backend) {
  ProgramSource macros;
  for (const std::string_view fold : {"WEIGHS", "TAKES_MAX", "AVERAGES"}) {
    macros.Define(fold, fold == op.fold);
  }
  macros.Define("BACKWARD", op.backward);
  macros.Define("COUNTS_PADDING", op.counts_padding);
  macros.Define("SOURCE", op.source.dtype);
  if (op.extra && !IsFloating(op.extra->dtype)) macros.Define("WINNERS", op.extra->dtype);
  for (const auto& [name, axis] : {std::pair{"DOWN", op.window[0]}, {"ACROSS", op.window[1]}}) {
    macros.Define(name, fmt::format("{{{}, {}, {}}}", axis.taps, axis.stride, axis.dilation));
  }
  const bool unrolls = backend.device.type == "GPU" && TapCount(op.window) <= kMostUnrolledTaps;
  macros.Define("UNROLL", unrolls ? kMostUnrolledTaps : 1);
  return macros.text;
}

void AddFolding(Folding op, const Backend& backend, Plan& plan) {
  const Shape shape = op.ending.formula.domain;
  if (shape.count() == 0) return;
  op.source = StagePacked(op.ending.formula.name, op.source, op.source.dtype, plan);
  const FormulaKernel formula(op.ending,
                              SuitsVectors(op.source) && (!op.extra || SuitsVectors(*op.extra)));
  const std::string macros = MacrosFor(op, backend);
  KernelCall call = formula.Call(
      backend.Kernel(formula.Key('w', op.ending.outputs) + macros, "fold_windows", [&] {
        ProgramSource source = formula.Source(backend, "windows", op.arithmetic);
        source.Define("STORE_OUTPUTS", formula.StoreStatements(op.ending.outputs));
        source.text += macros;
        source.Include({"divisor.cl", "windows.cl"});
        return source;
      }));
  call.With(static_cast<uint32_t>(shape.count()), Divisor(shape[3]), Divisor(shape[2]),
            Divisor(shape[1]));
  for (const int axis : {1, 2}) {
    call.With(Side{static_cast<int32_t>(op.source.shape[axis]), static_cast<int32_t>(shape[axis]),
                   static_cast<int32_t>(op.window[axis - 1].padding)});
  }
  call.With(op.source, op.source.offset, op.extra ? BufferOf(*op.extra) : nullptr,
            op.extra ? op.extra->offset : 0);
  call.Over(CeilDiv(shape.count() / formula.width(), call.group_size()), call.group_size())
      .AddTo(plan, "windows.cl");
}

void AddWeightGradient(const Conv& op, const Backend& backend, Plan& plan) {
  const View x = StagePacked(op.name, op.x, op.operands(), plan);
  const View y = StagePacked(op.name, op.y, op.operands(), plan);
  const int64_t width = SuitsVectors(x) && SuitsVectors(y) ? kVectorWidth : 1;
  const int64_t pixels = y.count() / op.groups;
  const int64_t terms = op.w.count();
  const int64_t part_length = std::clamp(
      pixels * terms / (kVectorWidth * kItemsPerComputeUnit * backend.device.compute_units),
      kShortestPart, kLongestPart);
  const int64_t parts = CeilDiv(pixels, part_length);
  const View partials = plan.Scratch(op.sums, {parts, op.w.shape[1], op.w.shape[2], op.groups});

  const std::string name =
      fmt::format("depthwise gradient {} in {} by {}", x.dtype, op.sums, width);
  KernelCall call(backend.Kernel(name, "sum_parts", [&] {
    ProgramSource source = backend.NewProgram(name, op.sums);
    source.Define("IN", x.dtype);
    DefineWidth(source, width);
    source.Include({"divisor.cl", "unfold.cl", "depthwise_gradient.cl"});
    return source;
  }));
  const Unfolding unfolding{ByGroups(x, 3, 1), op.window, {y.shape[1], y.shape[2]}};
  call.With(x, x.offset, UnfoldingArgument(unfolding), y, y.offset);
  for (const int64_t size : {pixels, terms, part_length}) call.With(static_cast<uint32_t>(size));
  call.With(partials)
      .Over(CeilDiv(partials.count() / width, call.group_size()), call.group_size())
      .AddTo(plan, "depthwise_gradient.cl");

  StagedResult result(op.Ending(), op.sums, plan);
  const View by_term = partials.Permuted({1, 2, 3, 0});
  Reduce total{Reduce::Fold::kSum, Formula(op.name, op.sums, by_term.shape),
               result.view().WithoutAxis(3).Permuted({1, 2, 0})};
  total.formula.Input(by_term);
  plan.Add({std::move(total)});
  result.Finish();
}

}  // namespace

void PrepareDepthwise(const Conv& op, const Backend& backend, Plan& plan) {
  if (op.finds == Conv::Finds::kW) return AddWeightGradient(op, backend, plan);
  const bool backward = op.finds == Conv::Finds::kX;
  const View weights = StagePacked(op.name, op.w.WithoutAxis(3).Permuted({1, 2, 0}), op.sums, plan);
  AddFolding({"WEIGHS", backward, backward ? op.y : op.x, op.window, op.sums, op.Ending(), weights},
             backend, plan);
}

void Prepare(const Pooling& op, const Backend& backend, Plan& plan) {
  AddFolding({op.fold == Pooling::Fold::kMax ? "TAKES_MAX" : "AVERAGES", op.backward, op.source(),
              op.window, op.arithmetic, op.Ending(), op.winners,
              op.fold == Pooling::Fold::kMeanWithPadding},
             backend, plan);
}

}  // namespace cleat::internal::opencl
