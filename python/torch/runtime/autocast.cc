// Autocast casts the same ops as it does on CUDA, by PyTorch's own lists.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <torch/library.h>

namespace at::autocast {
namespace {

#define CLEAT_LOWER_PRECISION(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define CLEAT_F32(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define CLEAT_F32_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define CLEAT_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {  // PyTorch's macros expect the name `m`.
  AT_FORALL_LOWER_PRECISION_FP(CLEAT_LOWER_PRECISION)
  AT_FORALL_FP32(CLEAT_F32)
  AT_FORALL_FP32_SET_OPT_DTYPE(CLEAT_F32_RESULT)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  AT_FORALL_PROMOTE(CLEAT_WIDEST)
}

}  // namespace
}  // namespace at::autocast
