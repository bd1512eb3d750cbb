#include "cleat/device.h"

#include <array>
#include <utility>

#include "device/deferral/queue.h"
#include "device/engine.h"
#include "memory/pool.h"

namespace cleat {

using internal::Access;
using internal::Impl;
using internal::Require;
using internal::View;

namespace {

View BytesOf(std::string_view op, std::string_view role, const Block* block, size_t offset,
             size_t size) {
  Require(block != nullptr, "{}: the {} block is null", op, role);
  Require(offset <= block->size() && size <= block->size() - offset,
          "{}: {} bytes at offset {} do not fit in the {}, {}", op, size, offset, role,
          Impl(*block));
  return View::Packed(&Impl(*block), DType::kU8, {static_cast<int64_t>(size)},
                      static_cast<int64_t>(offset));
}

void RequireDirection(CopyDirection direction, const Block& dst, const Block& src, bool is_host) {
  static constexpr std::array kNames = {"kHostToHost", "kHostToDevice", "kDeviceToHost",
                                        "kDeviceToDevice"};
  const auto index = static_cast<size_t>(direction);
  Require(index < kNames.size(), "CopyDataToFrom: {} is not a CopyDirection", index);
  // The memory of CppCPU is both the host's and the device's.
  const auto agrees = [&](const Block& block, bool said_device) {
    return block.place() == Place::kDevice ? said_device : !said_device || is_host;
  };
  Require(agrees(src, direction == kDeviceToHost || direction == kDeviceToDevice) &&
              agrees(dst, direction == kHostToDevice || direction == kDeviceToDevice),
          "CopyDataToFrom: the direction is {}, but the copy is from {} to {}", kNames[index],
          Impl(src), Impl(dst));
}

// While it lives, the thread's work goes to the stream of `context`, unless that is null.
class ContextScope {
 public:
  ContextScope(std::string_view op, internal::Engine& engine, const Context* context)
      : is_entered_(context != nullptr) {
    if (is_entered_) engine.EnterLane(engine.LaneOf(op, *context));
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (is_entered_) internal::Engine::LeaveLane();
  }

 private:
  bool is_entered_;
};

}  // namespace

Device::Device(const internal::DeviceSetup& setup)
    : engine_(std::make_unique<internal::Engine>(*this, setup)) {}

Device::~Device() = default;

int Device::id() const { return engine_->id(); }
const DeviceSpec& Device::spec() const { return engine_->spec(); }

Block* Device::NewBlock(size_t size, Place place) {
  return engine_->Keep(engine_->NewBlock(size, place));
}

SharedBlock Device::NewSharedBlock(size_t size, Place place) {
  return SharedBlock(engine_->NewPromisedBlock(size, place));
}

bool Device::ComputesOn(const Block& block) const { return engine_->ComputesOn(Impl(block)); }

Block* Device::BorrowBlock(void* data, size_t size, std::function<void()> release) {
  Require(data != nullptr || size == 0, "BorrowBlock: the pointer is null");
  return engine_->Keep(
      engine_->Borrow(internal::CallersMemory(data, size), Place::kBorrowed, std::move(release)));
}

void Device::FreeBlock(Block* block) {
  if (block != nullptr) engine_->Drop(block);
}

void Device::Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
                  const std::vector<Block*>& write_blocks, bool use_rand) {
  Exec("Exec", std::move(fn), read_blocks, write_blocks, use_rand);
}

void Device::Exec(std::string name, std::function<void(Context*)> fn,
                  const std::vector<Block*>& read_blocks, const std::vector<Block*>& write_blocks,
                  bool use_rand) {
  Require(static_cast<bool>(fn), "{}: the function is empty", name);
  internal::Footprint footprint;
  for (const Access access : {Access::kRead, Access::kWrite}) {
    for (const Block* block : access == Access::kRead ? read_blocks : write_blocks) {
      Require(block != nullptr, "{}: a block in the {} list is null", name,
              access == Access::kRead ? "read" : "write");
      footprint.Add(Impl(*block), access);
    }
  }
  engine_->Exec(std::move(name), std::move(fn), std::move(footprint), use_rand);
}

void Device::Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
                  const std::vector<Block*>& write_blocks, std::string op_name, bool use_rand) {
  Exec(std::move(op_name), std::move(fn), read_blocks, write_blocks, use_rand);
}

void Device::Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
                  const std::vector<Block*>& write_blocks, const char* op_name, bool use_rand) {
  Require(op_name != nullptr, "Exec: the name is null");
  Exec(std::string(op_name), std::move(fn), read_blocks, write_blocks, use_rand);
}

Context* Device::context(int stream) {
  Require(stream == 0, "context: only the default stream, 0, has a context outside an Exec; got {}",
          stream);
  return &engine_->DefaultContext();
}

void Device::CopyDataToFrom(Block* dst, const Block* src, size_t size, CopyDirection direction,
                            size_t dst_offset, size_t src_offset, Context* context) {
  constexpr std::string_view kName = "CopyDataToFrom";
  const ContextScope scope(kName, *engine_, context);
  const internal::Copy copy{kName, BytesOf(kName, "destination", dst, dst_offset, size),
                            BytesOf(kName, "source", src, src_offset, size)};
  RequireDirection(direction, *dst, *src, engine_->is_host());
  const internal::Ticket end = engine_->Run({copy});
  const bool has_host_side = dst->place() != Place::kDevice || src->place() != Place::kDevice;
  if (has_host_side && end.timeline) end.timeline->Wait(end.serial);
}

void Device::CopyDataFromHostPtr(Block* dst, const void* src, size_t size, size_t dst_offset,
                                 Context* context) {
  constexpr std::string_view kName = "CopyDataFromHostPtr";
  const ContextScope scope(kName, *engine_, context);
  engine_->Upload(kName, BytesOf(kName, "destination", dst, dst_offset, size), src, DType::kU8);
}

void Device::CopyDataToHostPtr(void* dst, const Block* src, size_t size, size_t src_offset) {
  constexpr std::string_view kName = "CopyDataToHostPtr";
  engine_->Download(kName, dst, DType::kU8, BytesOf(kName, "source", src, src_offset, size));
}

void Device::Sync() { engine_->Sync(); }

void Device::AwaitFusedKernels() {
  engine_->RequireNotRecording("AwaitFusedKernels");
  engine_->queue().Flush();
  engine_->queue().AwaitBuilds();
}

void Device::SetRandSeed(uint64_t seed) { engine_->SetRandSeed(seed, 0); }
void Device::SetRandState(const RandState& state) { engine_->SetRandSeed(state.seed, state.draws); }

RandState Device::rand_state() {
  std::array<uint64_t, 2> state{};
  engine_->Download("rand_state", state.data(), DType::kI64, engine_->RandomState());
  return {state[0], state[1]};
}
void Device::SetProfiling(bool is_on) { engine_->SetProfiling(is_on); }

std::vector<ProfileRecord> Device::TakeProfile() { return engine_->TakeProfile(); }
void Device::TrimMemory() { engine_->TrimMemory(); }

MemoryStats Device::memory_stats(Place place) const {
  const internal::Pool& pool = engine_->PoolFor(place);
  engine_->queue().FlushWhatFits();  // Or blocks that have been freed would count.
  const internal::Pool::Counters counters = pool.counters();
  return {counters.in_use,       counters.cached,       counters.peak,
          pool.settings().limit, counters.driver_calls, counters.recent_peak};
}

void Device::ResetRecentPeak(Place place) {
  engine_->queue().FlushWhatFits();
  engine_->PoolFor(place).ResetRecentPeak();
}

_cl_command_queue* Context::queue() const { return lane_.queue(); }

_cl_mem* Context::buffer(const Block* block) const {
  Require(block != nullptr, "Context::buffer: the block is null");
  Require(
      is_of_exec_ || internal::WorkScope::On(lane_) != nullptr,
      "Context::buffer: only inside an Exec on this stream, which orders the work on the block");
  const internal::BlockImpl& impl = Impl(*block);
  Require(block->place() == Place::kDevice, "Context::buffer: {} has none; use its data()", impl);
  internal::WorkScope::CheckAccess(impl, Access::kRead);
  return static_cast<_cl_mem*>(impl.memory().buffer);
}

}  // namespace cleat
