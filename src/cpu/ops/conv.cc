// Chooses between our own Gemm and oneDNN for a convolution.
#include "cpu/ops/conv.h"

#include <algorithm>

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/kernel.h"
#include "cpu/onednn.h"
#include "cpu/ops/conv_onednn.h"
#include "cpu/ops/conv_shares.h"
#include "device/lowering/conv.h"
#include "device/lowering/images.h"

namespace cleat::internal::cpu {
namespace {

// If the epilogue only stores the sums, the Gemm can leave them there itself.
Gemm StoringDirectly(const Gemm& given) {
  const Map& epilogue = given.epilogue.value();
  const std::optional<View> c = epilogue.outputs[0].view.Reshaped(given.c.shape);
  const bool only_stores = epilogue.formula.nodes.size() == 1 && epilogue.outputs.size() == 1;
  if (!only_stores || !c || c->dtype != given.sums || !c->IsPacked()) return given;
  Gemm gemm = given;
  gemm.c = *c;
  gemm.epilogue.reset();
  return gemm;
}

void AddGemms(const Conv& op, int threads, Plan& plan) {
  LowerConv(op, {.operands = op.sums, .granule = 1, .wants_ascending_taps = true}, plan,
            [&](const Gemm& gemm) {
              PrepareWithHighway(StoringDirectly(gemm), threads, /*packed_limit=*/0, plan);
            });
}

bool TryGemms(Conv op, int threads, Plan& plan) {
  if (op.groups > 1 || !HasGemmKernel()) return false;
  if (op.finds != Conv::Finds::kW) return AddGemms(op, threads, plan), true;
  // The weights' gradient is small and its sums are long, so threads may share those out.
  for (View* view : {&op.x, &op.y}) *view = AsPacked(op.name, *view, op.sums, plan);
  AddInShares("highway", op, threads, plan, [&](const Conv& share) { AddGemms(share, 1, plan); });
  return true;
}

bool MultipliesBf16(const Conv& op) {
  return op.sums == DType::kF32 && op.operands() == DType::kBF16 && HasNativeBf16();
}

// oneDNN has kernels for an image's few colours, whose short rows we would have to gather.
bool IsFasterByGemms(const Conv& op) {
  constexpr int64_t kFewestChannels = 16;
  return !MultipliesBf16(op) &&
         (op.finds == Conv::Finds::kW || std::min(op.x.shape[3], op.y.shape[3]) >= kFewestChannels);
}

}  // namespace

void PrepareConv(const Conv& op, const DeviceSpec::Cpu& spec, Plan& plan) {
  if (TryEmptyConv(op, plan)) return;
  const auto threads = static_cast<int>(spec.threads());
  const bool prefers_gemms = spec.gemm() == DeviceSpec::Cpu::AUTO
                                 ? IsFasterByGemms(op)
                                 : spec.gemm() == DeviceSpec::Cpu::HIGHWAY;
  if (prefers_gemms && TryGemms(op, threads, plan)) return;
  if (MultipliesBf16(op) && TryOneDnn(op, DType::kBF16, threads, plan)) return;
  if (op.sums == DType::kF32 && TryOneDnn(op, DType::kF32, threads, plan)) return;
  if (TryGemms(op, threads, plan)) return;
  AddConvByTaps(op, plan);
}

}  // namespace cleat::internal::cpu
