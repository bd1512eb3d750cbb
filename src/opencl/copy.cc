#include <cstring>

#include "device/lane.h"
#include "op/elements.h"
#include "opencl/api.h"
#include "opencl/backend.h"

namespace cleat::internal::opencl {
namespace {

bool IsOnDevice(const View& view) { return view.block->place() == Place::kDevice; }
size_t ByteOffset(const View& view) { return view.offset * SizeOf(view.dtype); }
size_t ByteSize(const View& view) { return view.count() * SizeOf(view.dtype); }

void PrepareOnDevice(const Copy& op, Plan& plan) {
  if (!op.IsPlain()) return plan.Add({ConversionMap(op.name, op.destination, op.source)});
  plan.Add("on the device", [to = op.destination, from = op.source](Lane& lane) {
    Check(clEnqueueCopyBuffer(lane.queue(), BufferOf(from), BufferOf(to), ByteOffset(from),
                              ByteOffset(to), ByteSize(from), 0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  });
}

void PrepareOnHost(const Copy& op, Plan& plan) {
  plan.Add("on the host", [op](Lane& lane) {
    lane.Drain();
    if (op.IsPlain()) {
      std::memmove(op.destination.host(), op.source.host(), ByteSize(op.source));
    } else {
      ConvertOnHost(op.destination, op.source, 0, op.source.count());
    }
  });
}

void PrepareTransfer(const Copy& op, Plan& plan) {
  const bool is_upload = IsOnDevice(op.destination);
  const View& host = is_upload ? op.source : op.destination;
  const View& device = is_upload ? op.destination : op.source;
  // The smaller type crosses the bus, and each side does its own packing and converting.
  const DType wire = SizeOf(host.dtype) < SizeOf(device.dtype) ? host.dtype : device.dtype;
  if (host.dtype != wire || !host.IsPacked()) return plan.AddCopyVia(op, wire, Place::kHost);
  if (device.dtype != wire || !device.IsPacked()) return plan.AddCopyVia(op, wire, Place::kDevice);

  plan.EndInEvent();
  if (is_upload) {
    plan.Add("upload", [=](Lane& lane) {
      Check(clEnqueueWriteBuffer(lane.queue(), BufferOf(device), CL_FALSE, ByteOffset(device),
                                 ByteSize(host), host.host(), 0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
    });
  } else {
    plan.Add("download", [=](Lane& lane) {
      Check(clEnqueueReadBuffer(lane.queue(), BufferOf(device), CL_FALSE, ByteOffset(device),
                                ByteSize(host), host.host(), 0, nullptr, nullptr),
            "clEnqueueReadBuffer");
    });
  }
}

}  // namespace

void Prepare(const Copy& op, const Backend& /*backend*/, Plan& plan) {
  if (op.source.count() == 0) return;  // Some drivers refuse an empty copy.
  if (IsOnDevice(op.destination) != IsOnDevice(op.source)) return PrepareTransfer(op, plan);
  const bool on_device = IsOnDevice(op.source);
  if (MayOverlap(op.destination, op.source)) {
    return plan.AddCopyVia(op, op.source.dtype, on_device ? Place::kDevice : Place::kHost);
  }
  on_device ? PrepareOnDevice(op, plan) : PrepareOnHost(op, plan);
}

}  // namespace cleat::internal::opencl
