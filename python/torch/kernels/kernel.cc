#include "kernels/kernel.h"

#include <ATen/WrapDimUtils.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <algorithm>
#include <map>

#include "kernels/fallback.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

// Replaces the arguments on the stack by the results, or else says why not.
std::optional<std::string> TryKernel(const OpKernel& kernel, const c10::FunctionSchema& schema,
                                     c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, schema.arguments().size());
  const OnDevice on(DeviceOfCall(schema, arguments));
  // The ops that a kernel calls must keep their types.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Results results;
  try {
    results = Translating([&] { return kernel(Call(schema, arguments, on.device())); });
  } catch (const Unsupported& refusal) {
    return refusal.what();
  } catch (const InvalidArgument& refusal) {
    return refusal.what();
  }
  torch::jit::drop(stack, arguments.size());
  std::ranges::move(results, std::back_inserter(stack));
  return std::nullopt;
}

struct BoxedKernel final : c10::OperatorKernel {
  explicit BoxedKernel(OpKernel given) : kernel(std::move(given)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  c10::Stack* stack) const {
    if (const auto refusal = TryKernel(kernel, op.schema(), *stack)) FallBack(op, *stack, *refusal);
  }

  OpKernel kernel;
};

struct ForeachKernel final : c10::OperatorKernel {
  explicit ForeachKernel(OpKernel given) : kernel(std::move(given)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  c10::Stack* stack) const {
    std::optional<c10::Device> common;
    bool is_mixed = false;
    for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
      if (!argument.isList()) continue;
      ForEachTensor(argument, [&](const at::Tensor& tensor) {
        is_mixed |=
            std::exchange(common, tensor.device()).value_or(tensor.device()) != tensor.device();
      });
    }
    if (is_mixed || !common || common->type() != kDeviceType ||
        TryKernel(kernel, op.schema(), *stack)) {
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    }
  }

  OpKernel kernel;
};

template <typename Boxed = BoxedKernel>
void Register(const std::string& name, const OpKernel& kernel) {
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  library->impl(name.c_str(),
                torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(kernel)));
}

// The overloads of `base` and of `base_`.
std::vector<c10::OperatorHandle> FormsOf(const std::string& base) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static const std::multimap<std::string, c10::OperatorName> kForms = [&] {
    std::multimap<std::string, c10::OperatorName> forms;
    for (const c10::OperatorName& op : dispatcher.getAllOpNames()) {
      forms.emplace(op.name.substr(0, op.name.size() - (op.name.ends_with('_') ? 1 : 0)), op);
    }
    return forms;
  }();
  std::vector<c10::OperatorHandle> forms;
  for (auto [form, end] = kForms.equal_range("aten::" + base); form != end; ++form) {
    if (const auto op = dispatcher.findSchema(form->second)) forms.push_back(*op);
  }
  return forms;
}

bool IsOperand(const c10::Argument& argument) {
  c10::TypePtr type = argument.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return !argument.is_out() &&
         (type->kind() == c10::TypeKind::TensorType || type->kind() == c10::TypeKind::NumberType);
}

// PyTorch lets indices stay on the CPU, and the counts and rates of its fused optimizers.
bool MayBeOnHost(const c10::Argument& argument, const at::Tensor& tensor) {
  const std::string& name = argument.name();
  return tensor.is_cpu() && !IsDeclaredWritten(argument) &&
         (tensor.dim() == 0 || name == "indices" || name == "batch_sizes" ||
          name.ends_with("lengths") || name == "scalars" || name == "lr");
}

}  // namespace

Call::Call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, Device& device)
    : schema_(schema), arguments_(arguments), device_(device), inputs_(arguments.size()) {
  while (inputs_ > 0 && schema.arguments()[inputs_ - 1].is_out()) --inputs_;
}

at::Tensor Call::tensor(size_t i) const {
  return arguments_[i].isNone() ? at::Tensor() : arguments_[i].toTensor();
}

int Call::axis(size_t i, const at::Tensor& of) const {
  return static_cast<int>(at::maybe_wrap_dim(arguments_[i].toInt(), of.dim()));
}

at::Tensor Call::GivenResult(size_t which) const {
  if (inputs_ < arguments_.size()) return tensor(inputs_ + which);
  return which == 0 && IsDeclaredWritten(schema_.arguments()[0]) ? tensor(0) : at::Tensor();
}

at::Tensor Call::Result(IntArrayRef sizes, ScalarType type, size_t which,
                        at::MemoryFormat format) const {
  at::Tensor given = GivenResult(which);
  if (!given.defined()) return NewTensor(sizes, type, format);
  const bool is_in_place = inputs_ == arguments_.size();
  Need(given.scalar_type() == type && (!is_in_place || given.sizes() == sizes));
  if (at::native::resize_output(given, sizes)) given.resize_(sizes, format);
  return given;
}

void Define(std::initializer_list<std::string_view> names, const OpKernel& kernel) {
  for (const std::string_view name : names) Register(std::string(name), kernel);
}

void DefineForms(std::string_view base, size_t operands, const OpKernel& kernel) {
  for (const c10::OperatorHandle& op : FormsOf(std::string(base))) {
    const std::vector<c10::Argument>& arguments = op.schema().arguments();
    if (op.hasKernelForDispatchKey(c10::DispatchKey::CPU) && arguments.size() >= operands &&
        std::all_of(arguments.data(), arguments.data() + operands, IsOperand)) {
      Register(c10::toString(op.operator_name()), kernel);
    }
  }
}

void DefineForeach(std::string_view base, const OpKernel& kernel) {
  for (const c10::OperatorHandle& op : FormsOf("_foreach_" + std::string(base))) {
    if (!op.schema().arguments().back().is_out())
      Register<ForeachKernel>(c10::toString(op.operator_name()), kernel);
  }
}

void ForEachTensor(const c10::IValue& argument,
                   const std::function<void(const at::Tensor&)>& visit) {
  if (argument.isTensor()) {
    if (argument.toTensor().defined()) visit(argument.toTensor());
  } else if (argument.isList()) {
    for (const c10::IValue& element : argument.toListRef()) ForEachTensor(element, visit);
  }
}

c10::IValue MapTensors(const c10::IValue& argument,
                       const std::function<at::Tensor(const at::Tensor&)>& map) {
  if (argument.isTensor())
    return argument.toTensor().defined() ? map(argument.toTensor()) : argument;
  if (!argument.isList()) return argument;
  c10::impl::GenericList list(argument.toList().elementType());
  for (const c10::IValue& element : argument.toListRef()) list.push_back(MapTensors(element, map));
  return list;
}

c10::DeviceIndex DeviceOfCall(const c10::FunctionSchema& schema,
                              c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> common;
  c10::DeviceIndex asked = -1;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isDevice()) asked = arguments[i].toDevice().index();
    const c10::Argument& argument = schema.arguments()[i];
    const auto check = [&](const at::Tensor& tensor) {
      if (MayBeOnHost(argument, tensor)) return;
      TORCH_CHECK(!common || *common == tensor.device(), schema.name(),
                  ": Expected all tensors to be on the same device, but `", argument.name(),
                  "` is on ", tensor.device(), " and an earlier one on ", *common);
      common = tensor.device();
    };
    ForEachTensor(arguments[i], std::ref(check));
  }
  return IndexOrCurrent(common && common->type() == kDeviceType ? common->index() : asked);
}

}  // namespace cleat::glue
