#include "opencl/runtime/exit.h"

#include <clblast.h>

#include <future>
#include <vector>

#include "base/os.h"
#include "device/deferral/queue.h"

namespace cleat::internal::opencl {
namespace {

std::atomic<bool> exiting = false;
std::mutex lanes_mutex;

std::vector<std::weak_ptr<Lane>>& Lanes() {
  static auto* lanes = new std::vector<std::weak_ptr<Lane>>;
  return *lanes;
}

void FinishAll() {
  DeferredQueue::CloseAll();
  const std::lock_guard lock(lanes_mutex);
  for (const std::weak_ptr<Lane>& known : Lanes()) {
    // Not submitted(): exit may have been called from inside the latest work.
    if (const auto lane = known.lock()) lane->WaitQuietly(lane->issued());
  }
  exiting = true;
  clblast::ClearCache();  // Or a static destructor would release its programs.
}

}  // namespace

void FinishAtExit(const std::shared_ptr<Lane>& lane) {
  // On a new thread, since the driver's thread-local state on the exiting one is already gone.
  os::AtStartOfExit([] { std::async(FinishAll).wait(); });
  const std::lock_guard lock(lanes_mutex);
  std::erase_if(Lanes(), [](const std::weak_ptr<Lane>& known) { return known.expired(); });
  Lanes().push_back(lane);
}

bool IsExiting() { return exiting; }

}  // namespace cleat::internal::opencl
