// torch.distributed on the device's tensors: a collective runs on copies of them on the host,
// through the group's backend for the CPU, such as gloo.
#include <torch/library.h>

#include <mutex>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "kernels/kernel.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

// The tensors of one collective, and their copies.
class Staged {
 public:
  at::Tensor OnHost(const at::Tensor& tensor, bool is_written) {
    return IsOnDevice(tensor) ? pairs_.emplace_back(Pair{tensor, tensor.cpu(), is_written}).host
                              : tensor;
  }

  c10::IValue OnDevice(const c10::IValue& results) const {
    return MapTensors(results, [&](const at::Tensor& tensor) {
      const auto pair =
          std::ranges::find_if(pairs_, [&](const Pair& each) { return each.host.is_same(tensor); });
      return pair != pairs_.end() ? pair->device : tensor;
    });
  }

  // Once the collective has ended, on any thread.
  void CopyBack() {
    std::call_once(copied_back_, [&] {
      const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
      for (const Pair& pair : pairs_) {
        if (pair.is_written) pair.device.copy_(pair.host);
      }
    });
  }

 private:
  struct Pair {
    at::Tensor device;
    at::Tensor host;
    bool is_written;
  };

  std::vector<Pair> pairs_;
  std::once_flag copied_back_;
};

class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<Work> on_host, std::shared_ptr<Staged> staged)
      : Work(-1, on_host->retrieveOpType()),
        on_host_(std::move(on_host)),
        staged_(std::move(staged)) {}

  bool wait(std::chrono::milliseconds timeout) override { return Finish(on_host_->wait(timeout)); }
  bool isCompleted() override { return Finish(on_host_->isCompleted()); }
  bool isSuccess() const override { return on_host_->isSuccess(); }
  std::exception_ptr exception() const override { return on_host_->exception(); }
  int sourceRank() const override { return on_host_->sourceRank(); }
  void abort() override { on_host_->abort(); }

  std::vector<at::Tensor> result() override {
    const std::vector<at::Tensor> results = on_host_->result();
    staged_->CopyBack();
    return staged_->OnDevice(results).toTensorVector();
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto future = on_host_->getFuture();
    const auto finish = [staged = staged_](c10::ivalue::Future& ended) {
      const c10::IValue results = ended.value();
      staged->CopyBack();
      return staged->OnDevice(results);
    };
    return future->then(finish, future->elementType());
  }

 private:
  bool Finish(bool has_ended) {
    if (has_ended) staged_->CopyBack();
    return has_ended;
  }

  c10::intrusive_ptr<Work> on_host_;
  std::shared_ptr<Staged> staged_;
};

// A group that was made with no backend named has gloo for the device alone.
void GiveBackendForHost(c10d::ProcessGroup& group) {
  if (group.getDeviceTypes() != std::vector{c10::Device(kDeviceType)}) return;
  group.setBackend(c10::kCPU, group.getBackendType(), group.getBackend(kDeviceType));
}

void RunOnHost(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto staged = std::make_shared<Staged>();
  auto argument = stack->end() - std::ssize(schema.arguments());
  for (const c10::Argument& declared : schema.arguments()) {
    if (declared.name() == "process_group")
      GiveBackendForHost(*argument->toCustomClass<c10d::ProcessGroup>());
    const bool is_written = !declared.name().starts_with("input") && schema.name() != "c10d::send";
    *argument =
        MapTensors(*argument, [&](const at::Tensor& x) { return staged->OnHost(x, is_written); });
    ++argument;
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (c10::IValue& result : std::span(*stack).last(schema.returns().size())) {
    if (!result.isCustomClass()) {
      result = staged->OnDevice(result);
    } else if (auto work = result.toCustomClass<c10d::Work>()) {
      result =
          c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<StagedWork>(std::move(work), staged));
    } else {
      staged->CopyBack();
    }
  }
}

// PyTorch has kernels for these already, which want a backend that takes the device's tensors, and
// it warns when one is replaced.
TORCH_LIBRARY_IMPL(c10d, PrivateUse1, library) {
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  const c10::WarningUtils::WarnAlways keeping_the_one_warning;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (op && op->schema().argumentIndexWithName("process_group")) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&RunOnHost>());
    }
  }
}

}  // namespace
}  // namespace cleat::glue
