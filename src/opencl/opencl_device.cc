#include "cleat/opencl_device.h"

#include <algorithm>

#include "device/engine.h"
#include "device/spec.h"
#include "ir/structure.h"
#include "opencl/backend.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/runtime/buffers.h"
#include "opencl/runtime/queue_lane.h"

namespace cleat {

using internal::opencl::Backend;

namespace {

DeviceSpec DefaultSpec() {
  DeviceSpec spec;
  spec.mutable_opencl();
  return spec;
}

std::unique_ptr<Backend> Adopt(cl_context context, cl_command_queue queue, const DeviceSpec& spec) {
  internal::Require(queue != nullptr && internal::opencl::InfoOf<CL_QUEUE_CONTEXT>(
                                            cl::CommandQueue(queue, true))() == context,
                    "OpenclDevice: the queue must belong to the context");
  return std::make_unique<Backend>(spec, queue);
}

// Kernels take device memory of the types that the device has. Copies take anything.
void RequireComputable(const internal::Op& op, const internal::opencl::PhysicalDevice& device) {
  if (std::holds_alternative<internal::Copy>(op.value)) return;
  VisitViews(op, [&](const internal::View& view, internal::Access) {
    internal::Require(view.block->place() == Place::kDevice,
                      "{}: {} is in {} memory, and an OpenCL device computes in its own; copy it",
                      NameOf(op), view, view.block->place());
    RequireTypeSupported(NameOf(op), view.dtype, device);
  });
}

}  // namespace

const Backend& Backend::Of(const OpenclDevice& device) { return *device.backend_; }

OpenclDevice::OpenclDevice() : OpenclDevice(DefaultSpec()) {}
OpenclDevice::OpenclDevice(const DeviceSpec& spec)
    : OpenclDevice(std::make_unique<Backend>(spec)) {}

OpenclDevice::OpenclDevice(std::unique_ptr<Backend> backend)
    : Device(*backend->setup), backend_(std::move(backend)) {}

OpenclDevice::OpenclDevice(cl_context context, cl_command_queue queue)
    : OpenclDevice(context, queue, DefaultSpec()) {}

OpenclDevice::OpenclDevice(cl_context context, cl_command_queue queue, const DeviceSpec& spec)
    : OpenclDevice(Adopt(context, queue, spec)) {}

OpenclDevice::~OpenclDevice() { internal::Engine::Of(*this).CloseQueue(); }

cl_context OpenclDevice::context() const { return backend_->runtime->context()(); }

Block* OpenclDevice::WrapBuffer(cl_mem buffer, std::function<void()> release) {
  internal::Engine& engine = internal::Engine::Of(*this);
  return engine.Keep(
      engine.Borrow(WrapMemory(backend_->runtime, buffer), Place::kDevice, std::move(release)));
}

DeviceInfo OpenclDevice::info() const {
  const internal::opencl::PhysicalDevice& device = backend_->device;
  DeviceInfo info = Summarize(device);
  if (device.has_f64) info.precisions.emplace_back("f64");
  info.precisions.emplace_back("f32");
  backend_->dispatcher->Describe(info);
  info.precisions.insert(info.precisions.end(), {"f16", "bf16"});
  return info;
}

std::unique_ptr<internal::Memory> OpenclDevice::Allocate(Place place, size_t size) {
  return AllocateMemory(backend_->runtime, place, size);
}

std::shared_ptr<internal::Lane> OpenclDevice::MakeLane(bool is_default) {
  const bool adopts = is_default && backend_->adopted_queue;
  auto lane = std::make_shared<internal::opencl::QueueLane>(
      internal::Engine::Of(*this).pending_failure(), backend_->runtime, backend_->faults,
      adopts ? cl::CommandQueue(backend_->adopted_queue.get(), /*retainObject=*/true)
             : backend_->runtime->NewQueue(spec().profiling()));
  FinishAtExit(lane);
  return lane;
}

void OpenclDevice::Prepare(internal::Op&& op, internal::Plan& plan) {
  RequireComputable(op, backend_->device);
  std::visit([&](auto& value) { internal::opencl::Prepare(value, *backend_, plan); }, op.value);
}

bool OpenclDevice::MayRefuse(const internal::Op& op) const {
  // Kernels count in 32 bits, and a convolution may pad its channels to four times as many.
  constexpr int64_t kLargeImages = int64_t{1} << 29;
  constexpr int64_t kFewestItems = 64;
  const internal::opencl::PhysicalDevice& device = backend_->device;
  if (!device.has_f64 && UsesType(op, DType::kF64)) return true;
  if (const auto* attention = std::get_if<internal::Attention>(&op.value))
    return !HasPreparedLike(*attention, *backend_);
  const auto* gemm = std::get_if<internal::Gemm>(&op.value);
  const auto* conv = std::get_if<internal::Conv>(&op.value);
  if (gemm == nullptr && conv == nullptr) return false;
  return device.cuts_loops || device.largest_group < kFewestItems ||
         spec().opencl().gemm() == DeviceSpec::Opencl::TENSOR_CORES ||
         spec().opencl().gemm() == DeviceSpec::Opencl::CLBLAST ||
         (gemm != nullptr ? gemm->c.count() > INT32_MAX
                          : std::max(conv->x.count(), conv->y.count()) >= kLargeImages);
}

}  // namespace cleat
