#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/ops/cross_entropy.cl.
struct Steps {
  int64_t offset;
  int64_t row;
  int64_t column;
};

void AddWithSteps(KernelCall& call, const std::optional<View>& view) {
  if (!view) {
    call.With(static_cast<_cl_mem*>(nullptr), Steps{-1, 0, 0});
  } else {
    call.With(*view,
              Steps{view->offset, view->strides[0], view->rank() > 1 ? view->strides[1] : 0});
  }
}

// That a work-item can spare for logits.
constexpr int64_t kNvidiaRegisters = 200;
constexpr int64_t kOtherRegisters = 40;

int64_t RegistersFor(const CrossEntropy& op, int64_t elements) {
  return CeilDiv(elements * static_cast<int64_t>(SizeOf(op.logits.dtype)), int64_t{4});
}

// How many vectors a work-item keeps. There are few choices, so that few programs are built.
int64_t HeldVectors(const CrossEntropy& op, int64_t width, const PhysicalDevice& device) {
  constexpr int64_t kFewest = 2;
  constexpr int64_t kStep = 10;
  const int64_t needed = CeilDiv(op.classes(), kMaxGroupSize * width);
  if (needed <= kFewest || device.type != "GPU") return kFewest;
  const int64_t registers = device.nvidia_capability > 0 ? kNvidiaRegisters : kOtherRegisters;
  return std::min(RoundUp(needed, kStep), registers / RegistersFor(op, width));
}

// How many labels are not the ignored one, repeated for each row.
View CountOfOthers(const CrossEntropy& op, Plan& plan) {
  const View count = plan.Scratch(op.losses.dtype, {});
  Reduce reduce{Reduce::Kind::kSum, Formula(op.name, DType::kI64, op.labels.shape), count};
  IsEqual(IsEqual(reduce.formula.Input(op.labels), op.ignored_label.value_or(0)), 0);
  plan.Add({std::move(reduce)});
  return count.BroadcastTo(op.name, op.labels.shape);
}

}  // namespace

template <>
void Prepare(CrossEntropy& op, const Backend& backend, Plan& plan) {
  if (op.rows() == 0) return;
  const DType arithmetic = op.losses.dtype;
  const auto suits_vectors = [](const View& view) {
    return SuitsVectors(view) && view.strides[1] == 1;
  };
  const int64_t width =
      suits_vectors(op.logits) && suits_vectors(op.gradient.value_or(op.logits)) ? kVectorWidth : 1;
  const int64_t held = HeldVectors(op, width, backend.device);
  const std::string name = fmt::format("cross_entropy {} {} in {}, {} by {}", op.logits.dtype,
                                       op.labels.dtype, arithmetic, held, width);
  KernelCall call(backend.Kernel(name, "cross_entropy", [&] {
    ProgramSource source = backend.NewProgram(name, arithmetic);
    source.Define("LOGIT", op.logits.dtype);
    source.Define("LOGIT_BYTES", SizeOf(op.logits.dtype));
    DefineWidth(source, width);
    source.Define("HELD", held);
    // Two work-groups then fit a compute unit, and one computes while the other waits for memory.
    if (backend.device.nvidia_capability > 0 &&
        held * RegistersFor(op, width) <= kNvidiaRegisters / 2 && arithmetic == DType::kF32) {
      source.options += " -cl-nv-maxrregcount=128";
    }
    source.Define("LABEL", op.labels.dtype);
    source.Include({"programs/fault.cl", "programs/lanes.cl", "ops/cross_entropy.cl"});
    return source;
  }));

  const int64_t group = call.group_size();
  const auto lanes = std::bit_ceil(static_cast<uint32_t>(std::min(op.classes() / width, group)));
  for (const View& view : {op.logits, op.labels, op.losses}) AddWithSteps(call, view);
  AddWithSteps(call, op.gradient);
  AddWithSteps(call, op.weighs_evenly ? CountOfOthers(op, plan) : op.weights);
  call.With(static_cast<int>(op.weighs_evenly))
      .With(static_cast<int>(op.ignored_label.has_value()), op.ignored_label.value_or(0))
      .With(op.rows(), static_cast<uint32_t>(op.classes()))
      .WithScalar(arithmetic, op.scale)
      .With(lanes)
      .WithFaultBuffer(backend)
      .Over(CeilDiv(op.rows(), group / lanes), group)
      .AddTo(plan, "ops/cross_entropy.cl");
}

}  // namespace cleat::internal::opencl
