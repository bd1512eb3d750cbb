#include "opencl/runtime/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "device/parallel.h"
#include "opencl/backend.h"
#include "opencl/runtime/buffers.h"

namespace cleat::internal::opencl {
namespace {

constexpr size_t kSmallestSlot = 64 << 10;

void Await(cl::Event& event) {
  if (event() != nullptr) Check(WaitForOutcome(std::exchange(event, {})), "A transfer");
}

}  // namespace

struct Staging::Chunk {
  int64_t first;  // In elements, as is `count`.
  int64_t count;
  size_t device_offset;  // In bytes, as is `size`.
  size_t size;
  std::byte* slot;
  cl::Event& event;
};

// Calls work(chunks, chunk_at) for each worker, where chunk_at(i) is the worker's i-th chunk.
template <typename Work>
void Staging::OnEachWorker(const View& device, const TransferSettings& settings, const Work& work) {
  const size_t element = SizeOf(device.dtype);
  const int64_t count = device.count();
  // The ring grows with the transfers, so a stream that only reads scalars pins little memory.
  const size_t wanted =
      std::min(settings.chunk_bytes, std::max(kSmallestSlot, std::bit_ceil(count * element)));
  if (wanted > slot_bytes_) {
    for (cl::Event& event : in_flight_) Await(event);
    in_flight_.resize(2 * settings.workers);
    std::unique_ptr<Memory> ring =
        AllocateMemory(runtime_, Place::kPinned, in_flight_.size() * wanted);
    Require<OutOfMemory>(ring != nullptr,
                         "Out of pinned memory: a transfer needs {}; the driver has no more",
                         ByteCount{in_flight_.size() * wanted});
    ring_ = std::move(ring);
    slot_bytes_ = wanted;
  }

  const auto per_chunk = static_cast<int64_t>(slot_bytes_ / element);
  const int64_t chunks = CeilDiv(count, per_chunk);
  const size_t first_slot = std::exchange(next_slot_, (next_slot_ + chunks) % in_flight_.size());
  const int64_t workers = settings.workers;
  ParallelFor(settings.workers, std::min(chunks, workers), 1, [&](int64_t worker, int64_t /*end*/) {
    work(CeilDiv(chunks - worker, workers), [&](int64_t i) {
      const int64_t index = worker + i * workers;
      const size_t slot = (first_slot + index) % in_flight_.size();
      const int64_t first = index * per_chunk;
      const int64_t length = std::min(per_chunk, count - first);
      return Chunk{first,
                   length,
                   (device.offset + first) * element,
                   length * element,
                   ring_->host + slot * slot_bytes_,
                   in_flight_[slot]};
    });
  });
}

void Staging::Upload(const View& device, const HostSide& host, const TransferSettings& settings) {
  if (settings.maps) return ThroughMapping(device, host, true, settings.workers);
  OnEachWorker(device, settings, [&](int64_t chunks, const auto& chunk_at) {
    for (int64_t i = 0; i < chunks; ++i) {
      const Chunk chunk = chunk_at(i);
      Await(chunk.event);
      CopyElements(HostSide(chunk.slot, device.dtype, chunk.first, chunk.count), host, chunk.first,
                   chunk.count);
      Check(clEnqueueWriteBuffer(queue_, BufferOf(device), CL_FALSE, chunk.device_offset,
                                 chunk.size, chunk.slot, 0, nullptr, &chunk.event()),
            "clEnqueueWriteBuffer");
      Check(clFlush(queue_), "clFlush");
    }
  });
}

void Staging::Download(const View& device, const HostSide& host, const TransferSettings& settings) {
  if (settings.maps) return ThroughMapping(device, host, false, settings.workers);
  OnEachWorker(device, settings, [&](int64_t chunks, const auto& chunk_at) {
    const auto fetch = [&](const Chunk& chunk) {
      Await(chunk.event);
      Check(clEnqueueReadBuffer(queue_, BufferOf(device), CL_FALSE, chunk.device_offset, chunk.size,
                                chunk.slot, 0, nullptr, &chunk.event()),
            "clEnqueueReadBuffer");
      Check(clFlush(queue_), "clFlush");
    };
    fetch(chunk_at(0));
    for (int64_t i = 0; i < chunks; ++i) {
      if (i + 1 < chunks) fetch(chunk_at(i + 1));
      const Chunk chunk = chunk_at(i);
      Await(chunk.event);
      CopyElements(host, HostSide(chunk.slot, device.dtype, chunk.first, chunk.count), chunk.first,
                   chunk.count);
    }
  });
}

// Where the device's memory is the host's, a slot would only add a copy.
void Staging::ThroughMapping(const View& device, const HostSide& host, bool is_upload,
                             int workers) {
  const size_t element = SizeOf(device.dtype);
  const int64_t count = device.count();
  cl_int status = CL_SUCCESS;
  void* bytes = clEnqueueMapBuffer(
      queue_, BufferOf(device), CL_TRUE, is_upload ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ,
      device.offset * element, count * element, 0, nullptr, nullptr, &status);
  Check(status, "clEnqueueMapBuffer");
  const HostSide mapped(static_cast<std::byte*>(bytes), device.dtype, 0, count);
  CopyAllElements(is_upload ? mapped : host, is_upload ? host : mapped, count, workers);
  Check(clEnqueueUnmapMemObject(queue_, BufferOf(device), bytes, 0, nullptr, nullptr),
        "clEnqueueUnmapMemObject");
}

}  // namespace cleat::internal::opencl
