// Moves elements between a device buffer and host memory that the device cannot reach by itself:
// pageable, strided, indexed or of another type.
//
// They go in chunks through a ring of pinned slots, two for each worker, so that a worker packs one
// chunk while its other is in flight. The host's side is read or written before the call returns;
// an upload waits only for a free slot. Handing the driver pageable memory would be several times
// slower, and NVIDIA's does not order such copies between queues.
#pragma once

#include <vector>

#include "device/host_copy.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {

struct TransferSettings;

class Staging {
 public:
  Staging(std::shared_ptr<Runtime> runtime, cl_command_queue queue)
      : runtime_(std::move(runtime)), queue_(queue) {}

  // `device` is packed.
  void Upload(const View& device, const HostSide& host, const TransferSettings& settings);
  void Download(const View& device, const HostSide& host, const TransferSettings& settings);

 private:
  struct Chunk;
  template <typename Work>
  void OnEachWorker(const View& device, const TransferSettings& settings, const Work& work);
  void ThroughMapping(const View& device, const HostSide& host, bool is_upload, int workers);

  std::shared_ptr<Runtime> runtime_;
  cl_command_queue queue_;
  std::unique_ptr<Memory> ring_;
  size_t slot_bytes_ = 0;
  std::vector<cl::Event> in_flight_;  // For each slot.
  size_t next_slot_ = 0;
};

}  // namespace cleat::internal::opencl
