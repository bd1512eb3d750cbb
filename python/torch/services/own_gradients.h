// For ops that get a backward pass of our own in eager programs, and PyTorch's everywhere else.
#pragma once

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "kernels/views.h"

namespace cleat::glue {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline bool IsPlain(const at::Tensor& x) {
  constexpr c10::DispatchKeySet kWrappers(
      {c10::DispatchKey::Python, c10::DispatchKey::FuncTorchBatched,
       c10::DispatchKey::FuncTorchGradWrapper, c10::DispatchKey::Functionalize});
  return IsOnDevice(x) && x.is_floating_point() && !x.key_set().has_any(kWrappers) &&
         x.numel() > 0 && !x._fw_grad(0).defined();
}

inline bool IsTraced() {
  return c10::impl::tls_local_dispatch_key_set().included_.has_any(c10::DispatchKeySet(
      {c10::DispatchKey::Python, c10::DispatchKey::FuncTorchDynamicLayerFrontMode}));
}

// For the gradient of a gradient: runs `forward` again, from ops that autograd knows, and gives a
// gradient for each of `inputs`, which it reads.
inline variable_list DifferentiateAgain(std::initializer_list<at::Tensor*> inputs,
                                        const std::function<variable_list()>& forward,
                                        const variable_list& slopes) {
  const auto is_trained = [](const at::Tensor* x) { return x->defined() && x->requires_grad(); };
  variable_list trained;
  for (at::Tensor* input : inputs) {
    // Nothing but this pass then rests on them.
    if (is_trained(input)) trained.push_back(*input = input->alias());
  }
  const variable_list results = forward();
  const variable_list found = torch::autograd::grad(
      results, trained, {slopes.begin(), slopes.begin() + std::ssize(results)},
      /*retain_graph=*/true, /*create_graph=*/true);
  variable_list gradients;
  auto next = found.begin();
  for (const at::Tensor* input : inputs)
    gradients.push_back(is_trained(input) ? *next++ : at::Tensor());
  return gradients;
}

}  // namespace cleat::glue
