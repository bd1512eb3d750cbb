// Takes a Copy apart until each piece is one that the device, the host or the bus can do.
#include <algorithm>

#include "device/engine.h"
#include "device/host_copy.h"
#include "opencl/backend.h"
#include "opencl/runtime/buffers.h"
#include "opencl/runtime/queue_lane.h"

namespace cleat::internal::opencl {
namespace {

bool IsOnDevice(const View& view) { return view.block->place() == Place::kDevice; }
size_t ByteOffset(const View& view) { return view.offset * SizeOf(view.dtype); }
size_t ByteSize(const View& view) { return view.count() * SizeOf(view.dtype); }

QueueLane::Command CommandOn(Lane& lane) { return static_cast<QueueLane&>(lane).TakeCommand(); }

// A queue is ordered behind conflicting work, but the host is not. It has to wait only for memory
// that some queue may be using.
std::function<void(Lane&)> AfterQueuedAccess(Copy op, std::function<void(Lane&)> run) {
  std::vector<const BlockImpl*> blocks;
  op.Visit([&](const View& view, Access) {
    if (!IsOnDevice(view)) blocks.push_back(view.block);
  });
  return [blocks = std::move(blocks), run = std::move(run)](Lane& lane) {
    const auto is_queued = [](const BlockImpl* block) {
      return block->memory().known_to_queues.load();
    };
    if (std::any_of(blocks.begin(), blocks.end(), is_queued)) lane.Drain();
    run(lane);
  };
}

// Indices go to the side whose rows they choose.
void BringIndices(std::string_view name, std::optional<View>& indices, const View& side,
                  Plan& plan) {
  if (!indices || IsOnDevice(*indices) == IsOnDevice(side)) return;
  const View near = plan.Scratch(indices->dtype, indices->shape,
                                 IsOnDevice(side) ? Place::kDevice : Place::kHost);
  plan.Add({Copy{name, near, *indices}});
  indices = near;
}

void PrepareOnDevice(Copy op, const Backend& backend, Plan& plan) {
  if (op.IsPlain()) {
    return plan.Add("on the device", [to = op.destination, from = op.source](Lane& lane) {
      const auto [queue, event] = CommandOn(lane);
      Check(clEnqueueCopyBuffer(queue, BufferOf(from), BufferOf(to), ByteOffset(from),
                                ByteOffset(to), ByteSize(from), 0, nullptr, event),
            "clEnqueueCopyBuffer");
    });
  }
  // Moving doubles needs no arithmetic in them.
  if (op.source.dtype == DType::kF64 && op.destination.dtype == DType::kF64) {
    op.source.dtype = op.destination.dtype = DType::kI64;
  }
  if (!op.has_indices()) return plan.Add({ConversionMap(op.name, op.destination, op.source)});
  RequireTypeSupported(op.name, op.source.dtype, backend.device);
  RequireTypeSupported(op.name, op.destination.dtype, backend.device);
  PrepareCopyRows(op, backend, plan);
}

void PrepareDirectTransfer(const View& host, const View& device, bool is_upload, Plan& plan) {
  host.block->memory().known_to_queues = true;
  plan.Add(is_upload ? "upload" : "download", [=](Lane& lane) {
    const auto [queue, event] = CommandOn(lane);
    Check(is_upload ? clEnqueueWriteBuffer(queue, BufferOf(device), CL_FALSE, ByteOffset(device),
                                           ByteSize(host), host.host(), 0, nullptr, event)
                    : clEnqueueReadBuffer(queue, BufferOf(device), CL_FALSE, ByteOffset(device),
                                          ByteSize(host), host.host(), 0, nullptr, event),
          is_upload ? "clEnqueueWriteBuffer" : "clEnqueueReadBuffer");
  });
}

void PrepareTransfer(const Copy& op, const Backend& backend, Plan& plan) {
  const bool is_upload = IsOnDevice(op.destination);
  const View& host = is_upload ? op.source : op.destination;
  const View& device = is_upload ? op.destination : op.source;
  // The smaller type crosses the bus, and each side packs, converts and indexes its own memory.
  const DType wire = SizeOf(host.dtype) < SizeOf(device.dtype) ? host.dtype : device.dtype;
  if (device.dtype != wire || !device.IsPacked() || (is_upload ? op.scatter : op.gather)) {
    return plan.AddCopyVia(op, wire, Place::kDevice);
  }
  plan.EndInEvent();
  if (op.IsPlain() && host.block->place() == Place::kPinned &&
      IsOf(*backend.runtime, host.block->memory())) {
    return PrepareDirectTransfer(host, device, is_upload, plan);
  }
  if (!is_upload || backend.transfers.maps) plan.Stall();
  auto run = [side = HostSide(host, is_upload ? op.gather : op.scatter), device, is_upload,
              settings = backend.transfers](Lane& lane) mutable {
    side.LoadIndices(lane);
    Staging& staging = static_cast<QueueLane&>(lane).staging();
    is_upload ? staging.Upload(device, side, settings) : staging.Download(device, side, settings);
  };
  plan.Add(is_upload ? "staged upload" : "staged download", AfterQueuedAccess(op, std::move(run)));
}

// Another device's memory takes part as a pinned copy of the bytes that the view spans. Work on
// that device has ended by the time of a launch, because the host waits between devices.
class ForeignView {
 public:
  ForeignView(const View& view, Plan& plan) : foreign_(view), near_(view) {
    near_.block = plan.Scratch(view.dtype, {view.Extent()}, Place::kPinned).block;
    near_.offset = 0;
  }

  const View& near() const { return near_; }

  void Transfer(bool to_foreign, Plan& plan) const {
    plan.Stall();
    plan.Add("between devices", [*this, to_foreign](Lane& lane) {
      lane.Drain();
      TransferBlocking(foreign_.block->memory(), ByteOffset(foreign_), near_.host(),
                       near_.block->size(), to_foreign);
    });
  }

 private:
  View foreign_;
  View near_;
};

}  // namespace

template <>
void Prepare(Copy& op, const Backend& backend, Plan& plan) {
  if (op.domain().count() == 0) return;  // Some drivers refuse an empty copy.
  const auto is_foreign = [&](const View& view) {
    return IsOnDevice(view) && !plan.engine().ComputesOn(*view.block);
  };
  for (View* input :
       {&op.source, op.gather ? &*op.gather : nullptr, op.scatter ? &*op.scatter : nullptr}) {
    if (input == nullptr || !is_foreign(*input)) continue;
    const ForeignView foreign(*input, plan);
    foreign.Transfer(/*to_foreign=*/false, plan);
    *input = foreign.near();
  }
  if (is_foreign(op.destination)) {
    const ForeignView foreign(op.destination, plan);
    // What lies between the elements that are written has to survive the trip.
    if (op.scatter || !op.destination.IsPacked()) foreign.Transfer(/*to_foreign=*/false, plan);
    op.destination = foreign.near();
    plan.Add({op});
    return foreign.Transfer(/*to_foreign=*/true, plan);
  }

  BringIndices(op.name, op.gather, op.source, plan);
  BringIndices(op.name, op.scatter, op.destination, plan);
  const bool on_device = IsOnDevice(op.source);
  if (IsOnDevice(op.destination) != on_device) return PrepareTransfer(op, backend, plan);
  if (MayOverlap(op.destination, op.source)) {
    return plan.AddCopyVia(op, op.source.dtype, on_device ? Place::kDevice : Place::kHost);
  }
  if (on_device) return PrepareOnDevice(op, backend, plan);
  plan.Add("on the host", AfterQueuedAccess(op, HostCopyLaunch(op, backend.transfers.workers)));
}

}  // namespace cleat::internal::opencl
