// Group norm of channels-last images. PyTorch's own backward pass would first transpose the images
// and their gradient, and give a gradient that the layers before have to transpose back.
#include <ATen/ops/native_group_norm.h>
#include <ATen/ops/native_group_norm_backward.h>
#include <torch/library.h>

#include "services/own_gradients.h"

namespace cleat::glue {
namespace {

using OptionalTensor = const std::optional<at::Tensor>&;

auto NormaliseInGroups(const at::Tensor& x, OptionalTensor weight, OptionalTensor bias,
                       int64_t groups, double epsilon) {
  return at::native_group_norm(x, weight, bias, x.size(0), x.size(1), x.size(2) * x.size(3), groups,
                               epsilon);
}

struct ChannelsLastGroupNorm : torch::autograd::Function<ChannelsLastGroupNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, int64_t groups, double epsilon) {
    const auto [y, mean, rstd] = NormaliseInGroups(x, weight, bias, groups, epsilon);
    context->save_for_backward({x, weight, bias, mean, rstd});
    context->saved_data["epsilon"] = epsilon;
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& slopes) {
    variable_list kept = context->get_saved_variables();
    at::Tensor& x = kept[0];
    const int64_t groups = kept[3].size(1);
    variable_list gradients(3);
    if (at::GradMode::is_enabled()) {
      const double epsilon = context->saved_data["epsilon"].toDouble();
      const auto again = [&] {
        return variable_list{std::get<0>(NormaliseInGroups(x, kept[1], kept[2], groups, epsilon))};
      };
      gradients = DifferentiateAgain({&x, &kept[1], &kept[2]}, again, slopes);
    } else {
      std::tie(gradients[0], gradients[1], gradients[2]) = at::native_group_norm_backward(
          slopes[0].contiguous(at::MemoryFormat::ChannelsLast), x, kept[3], kept[4], kept[1],
          x.size(0), x.size(1), x.size(2) * x.size(3), groups,
          {context->needs_input_grad(0), context->needs_input_grad(1),
           context->needs_input_grad(2)});
    }
    gradients.resize(5);
    return gradients;
  }
};

// The arguments are input, num_groups, weight, bias, eps and cudnn_enabled.
void RunGroupNorm(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const at::Tensor x = arguments[0].toTensor();
  const auto is_parameter = [&](const c10::IValue& argument) {
    return argument.isTensor() && IsPlain(argument.toTensor()) &&
           argument.toTensor().sizes() == x.sizes().slice(1, 1) &&
           argument.toTensor().dtype() == x.dtype();
  };
  if (IsTraced() || !IsPlain(x) || x.dim() != 4 || x.is_contiguous() ||
      !x.is_contiguous(at::MemoryFormat::ChannelsLast) || !is_parameter(arguments[2]) ||
      !is_parameter(arguments[3]) || arguments[1].toInt() < 1 ||
      x.size(1) % arguments[1].toInt() != 0) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }
  at::Tensor y = ChannelsLastGroupNorm::apply(x, arguments[2].toTensor(), arguments[3].toTensor(),
                                              arguments[1].toInt(), arguments[4].toDouble());
  torch::jit::drop(*stack, arguments.size());
  torch::jit::push(*stack, std::move(y));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("group_norm", torch::CppFunction::makeFromBoxedFunction<&RunGroupNorm>());
}

}  // namespace
}  // namespace cleat::glue
