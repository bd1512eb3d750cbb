#include "opencl/gemm_wgmma.h"

#include "base/arithmetic.h"
#include "device/engine.h"
#include "device/gemm_staging.h"

namespace cleat::internal::opencl {
namespace {

constexpr size_t kMaxCachedMaps = 1024;

}  // namespace

std::string Wgmma::Failure() {
  if (backend_.device.nvidia_capability == kHopper && backend_.uses_ptx) Passes({});
  const std::lock_guard lock(mutex_);
  return failure_;
}

bool Wgmma::Passes(const WgmmaVariant& variant) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) return false;
  if (passed_.contains(variant)) return true;
  try {
    CheckWgmma(backend_, variant);
  } catch (const DeviceFailure& error) {
    failure_ = fmt::format("{} failed its check: {}", ToString(variant), error.what());
    Log(LogLevel::kWarning, "not using wgmma on {}: {}", backend_.device.name, failure_);
    return false;
  }
  passed_.insert(variant);
  return true;
}

WgmmaVariant Wgmma::VariantFor(const Gemm& staged) const {
  WgmmaVariant variant{.in = staged.a.dtype,
                       .out = staged.c.dtype,
                       .a_k_major = !LayoutOf(staged.a).transposed,
                       .b_k_major = !LayoutOf(staged.b.Transposed()).transposed};
  // The large tile is twice as efficient, so it wins once it occupies half the multiprocessors.
  if (2 * CeilDiv(staged.m(), 128) * CeilDiv(staged.n(), 256) >= backend_.device.compute_units) {
    variant.tile_m = 128;
    variant.tile_n = 256;
  }
  return variant;
}

bool Wgmma::TryPrepare(const Gemm& op, Plan& plan) {
  if (backend_.device.nvidia_capability != kHopper) return false;
  if (const std::lock_guard lock(mutex_); !failure_.empty()) return false;
  const GemmRequirements requirements{
      .operands = SizeOf(op.a.dtype) == 2 ? op.a.dtype : DType::kF32,
      .needs_k_adjacent = SizeOf(op.a.dtype) > 2,
      .alignment = kWgmmaAlignment,
      .scales = false};
  return plan.Attempt([&] {
    bool passed = true;
    StageGemm(op, requirements, plan, [&](const Gemm& staged) {
      const WgmmaVariant variant = VariantFor(staged);
      passed = Passes(variant);
      if (passed) AddLaunch(staged, variant, plan);
    });
    return passed;
  });
}

std::shared_ptr<Wgmma::TensorMaps> Wgmma::MapsFor(const MapsKey& key, Plan& plan) {
  const std::lock_guard lock(mutex_);
  if (const auto known = maps_.find(key); known != maps_.end()) return known->second;
  if (maps_.size() >= kMaxCachedMaps) maps_.clear();  // Sequences hold their own.
  return maps_[key] = std::make_shared<TensorMaps>(
             TensorMaps{plan.engine().NewBlock(kTensorMapsBytes, Place::kDevice)});
}

void Wgmma::AddLaunch(const Gemm& staged, const WgmmaVariant& variant, Plan& plan) {
  const auto matrix = [](const View& view) {
    return WgmmaMatrix{BufferOf(view), view.offset, LayoutOf(view).pitch};
  };
  const auto id = [](const View& view) { return static_cast<int64_t>(view.block->memory().id); };
  const WgmmaProblem problem{matrix(staged.a), matrix(staged.b.Transposed()),
                             matrix(staged.c), staged.m(),
                             staged.n(),       staged.k()};
  const std::shared_ptr<TensorMaps> maps =
      MapsFor({variant,
               {id(staged.a), problem.a.offset, problem.a.pitch, id(staged.b), problem.b.offset,
                problem.b.pitch, id(staged.c), problem.c.offset, problem.c.pitch, problem.m,
                problem.n, problem.k}},
              plan);
  plan.Writes(*maps->block);
  auto* buffer = static_cast<_cl_mem*>(maps->block->memory().buffer);
  plan.Add("tensor cores, wgmma",
           [maps, calls = BindWgmma(backend_, variant, problem, buffer)](Lane& lane) mutable {
             if (!maps->is_encoded) calls.encode_maps.Enqueue(lane.queue());
             maps->is_encoded = true;
             calls.multiply.Enqueue(lane);
           });
}

}  // namespace cleat::internal::opencl
