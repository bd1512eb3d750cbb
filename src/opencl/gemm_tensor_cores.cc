#include "opencl/gemm_tensor_cores.h"

namespace cleat::internal::opencl {
namespace {

// Multiply-adds, of halves, over which wgmma gains the time of one launch.
constexpr double kWorthALaunch = 1 << 30;

// An epilogue must not decide this, or a fused product would add in another order than a plain one.
bool IsWgmmaFaster(const Gemm& op) {
  if (op.sums == DType::kF64) return false;
  const bool repacks_for_tf32 = SizeOf(op.a.dtype) > 2 && !LayoutOf(op.b).transposed;
  // It starts more slowly, and takes more launches for these.
  const double launches =
      0.75 + (op.row_sums ? 1 : 0) + (repacks_for_tf32 ? 1 : 0) + (op.batches() > 1 ? 1 : 0);
  const double products = static_cast<double>(op.m() * op.n()) * static_cast<double>(op.k());
  return products * static_cast<double>(SizeOf(op.a.dtype)) / 2 >= launches * kWorthALaunch;
}

}  // namespace

std::string_view TensorCores::ObjectionToAll() const {
  if (backend_.device.nvidia_capability < kAmpere) {
    return "our kernels need an NVIDIA GPU of compute capability 8.0 or later";
  }
  return backend_.uses_ptx ? "" : "the spec says `tensor_cores: false`";
}

std::string TensorCores::Obstacle() {
  const std::string_view objection = ObjectionToAll();
  return objection.empty() ? mma_.Obstacle(DType::kBF16) : std::string(objection);
}

std::string_view TensorCores::ObjectionTo(const Gemm& op) const {
  if (const std::string_view objection = ObjectionToAll(); !objection.empty()) return objection;
  if (op.sums == DType::kF32 && SizeOf(op.a.dtype) > 2 && !backend_.allow_tf32) {
    return "they multiply f32 only as tf32, which needs `allow_tf32: true`";
  }
  const int capability = backend_.device.nvidia_capability;
  if (op.sums == DType::kF64 && capability != kAmpere && capability != kHopper) {
    return "f64 on them needs compute capability 8.0 or 9.0";
  }
  return {};
}

bool TensorCores::TryPrepare(const Gemm& op, Plan& plan) {
  return (IsWgmmaFaster(op) && wgmma_.TryPrepare(op, plan)) || mma_.TryPrepare(op, plan);
}

}  // namespace cleat::internal::opencl
