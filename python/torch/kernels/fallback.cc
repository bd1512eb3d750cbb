#include "kernels/fallback.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include <atomic>
#include <map>
#include <mutex>

#include "kernels/kernel.h"
#include "runtime/devices.h"
#include "runtime/generator.h"

namespace cleat::glue {
namespace {

struct Tally {
  std::mutex mutex;
  std::map<std::string, int64_t> calls;
  std::atomic<bool> is_forbidden = false;
} tally;

// Kernels choose their algorithm by the strides, and some save that choice for the backward pass.
// So a copy keeps them, gaps and repeats included, and PyTorch's lazy conjugation and negation.
at::Tensor CopyWithStrides(const at::Tensor& source, c10::Device device) {
  at::Tensor copy =
      at::empty_strided(source.sizes(), source.strides(), source.options().device(device));
  copy._set_conj(source.is_conj());
  copy._set_neg(source.is_neg());
  if (source.numel() == 0) return copy;
  const int64_t span = static_cast<int64_t>(copy.storage().nbytes()) / source.element_size();
  const bool is_mostly_gaps = span / 2 > source.numel();
  if (is_mostly_gaps && at::has_internal_overlap(source) != at::MemOverlap::Yes) {
    return copy.copy_(source);
  }
  copy.as_strided({span}, {1}).copy_(source.as_strided({span}, {1}));
  return copy;
}

bool IsWritten(const c10::FunctionSchema& schema, size_t argument) {
  const c10::Argument& declared = schema.arguments()[argument];
  // Batch norm's schemas do not declare that they write the running statistics.
  return IsDeclaredWritten(declared) || (schema.name().find("batch_norm") != std::string::npos &&
                                         schema.name().find("backward") == std::string::npos &&
                                         declared.name().starts_with("running_"));
}

bool TakesGenerator(const c10::Argument& argument) {
  const auto optional = argument.type()->cast<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

// The host's copies of one call's tensors. A tensor that is passed twice is copied once.
class HostCopies {
 public:
  at::Tensor Of(const at::Tensor& tensor) {
    if (!IsOnDevice(tensor)) return tensor;
    at::Tensor& copy = copies_[tensor.unsafeGetTensorImpl()];
    if (!copy.defined()) copy = CopyWithStrides(tensor, c10::kCPU);
    return copy;
  }

  void WriteBack(const at::Tensor& tensor) {
    const at::Tensor copy = Of(tensor);
    if (tensor.sizes() != copy.sizes() ||
        (tensor.numel() > 0 && tensor.strides() != copy.strides())) {
      const auto bytes = at::detail::computeStorageNbytes(copy.sizes(), copy.strides(), 1);
      tensor.resize_({static_cast<int64_t>(bytes)}).as_strided_(copy.sizes(), copy.strides());
    }
    if (!tensor.is_same(copy)) Unexpanded(tensor).copy_(Unexpanded(copy));
  }

 private:
  std::map<const c10::TensorImpl*, at::Tensor> copies_;
};

void FallBackForLackOfKernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  FallBack(op, *stack, "cleat has no kernel for it");
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&FallBackForLackOfKernel>());
}

TORCH_LIBRARY_FRAGMENT(cleat, library) {
  library.def("forbid_fallbacks", [](bool forbids) { tally.is_forbidden = forbids; });
  library.def("fallbacks", [] {
    c10::Dict<std::string, int64_t> calls;
    const std::lock_guard lock(tally.mutex);
    for (const auto& [name, count] : tally.calls) calls.insert(name, count);
    return calls;
  });
}

}  // namespace

void NoteFallback(const std::string& name, std::string_view why) {
  TORCH_CHECK_NOT_IMPLEMENTED(!tally.is_forbidden, name,
                              " would fall back to the CPU, which is forbidden: ", why);
  if (const std::lock_guard lock(tally.mutex); tally.calls[name]++ > 0) return;
  TORCH_WARN(name, " falls back to the CPU, which is slow: ", why);
}

void FallBack(const c10::OperatorHandle& op, c10::Stack& stack, std::string_view why) {
  const c10::FunctionSchema& schema = op.schema();
  const std::vector<c10::IValue> arguments = torch::jit::pop(stack, schema.arguments().size());
  const OnDevice on(DeviceOfCall(schema, arguments));
  for (const c10::Argument& result : schema.returns()) {
    TORCH_CHECK_NOT_IMPLEMENTED(result.alias_info() == nullptr || IsDeclaredWritten(result),
                                schema.name(), " gives a view, which cleat has no kernel for");
  }

  HostCopies copies;
  c10::Stack on_host;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (TakesGenerator(schema.arguments()[i])) {
      on_host.emplace_back(HostGeneratorFrom(arguments[i].toOptional<at::Generator>()));
    } else if (arguments[i].isDevice()) {
      on_host.emplace_back(c10::Device(c10::kCPU));
    } else {
      on_host.push_back(
          MapTensors(arguments[i], [&](const at::Tensor& x) { return copies.Of(x); }));
    }
  }
  try {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &on_host);
  } catch (const c10::NotImplementedError& error) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, schema.name(), ": ", why,
                                "; and on the CPU: ", error.what_without_backtrace());
  }
  // Only now, since a call that is simply wrong should get PyTorch's error and no other.
  NoteFallback(c10::toString(op.operator_name()), why);

  std::map<const c10::TensorImpl*, at::Tensor> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!IsWritten(schema, i)) continue;
    ForEachTensor(arguments[i], [&](const at::Tensor& tensor) {
      copies.WriteBack(tensor);
      written[copies.Of(tensor).unsafeGetTensorImpl()] = tensor;
    });
  }
  for (const c10::IValue& result : on_host) {
    stack.push_back(MapTensors(result, [&](const at::Tensor& tensor) {
      const auto given = written.find(tensor.unsafeGetTensorImpl());
      if (given != written.end()) return given->second;
      TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_nested(),
                                  schema.name(), ": cleat holds no sparse or nested tensors");
      return CopyWithStrides(tensor, {kDeviceType, CurrentIndex()});
    }));
  }
}

}  // namespace cleat::glue
