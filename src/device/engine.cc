#include "device/engine.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/os.h"
#include "base/text.h"
#include "device/deferral/queue.h"
#include "device/host_copy.h"
#include "device/profiler.h"
#include "device/read_check.h"
#include "device/recorder.h"
#include "device/spec.h"
#include "memory/pool.h"
#include "memory/reaper.h"

namespace cleat::internal {

struct ScopedStream {
  const Engine* engine;
  Lane* lane;
  ScopedStream* outer;
};

namespace {

Step StepOf(Op&& op) {
  Step step;  // Braces would first clear all of it, which shows in the cost of a small op.
  step.work.name = NameOf(op);
  step.work.footprint = FootprintOf(op);
  step.op.emplace(std::move(op));
  return step;
}

BlockHandle NoteMaking(BlockHandle block) {
  if (const Recorder* recording = Recorder::Current()) block->recording = recording->number;
  return block;
}

}  // namespace

Engine::Engine(Device& device, const DeviceSetup& setup)
    : device_(device),
      id_(setup.id),
      spec_(std::make_unique<DeviceSpec>(setup.spec)),
      address_space_(setup.address_space),
      reaper_(std::make_shared<Reaper>()),
      profiler_(std::make_unique<Profiler>()),
      queue_(std::make_shared<DeferredQueue>(*this)),
      deferral_(*this, setup),
      host_generator_(setup.spec.seed()) {
  spec_->set_version(kSpecVersion);
  spec_->set_seed(spec_->seed());
  spec_->set_check_access(spec_->check_access());
  spec_->set_profiling(spec_->profiling());
  spec_->set_deferral(spec_->deferral());
  SetProfiling(spec_->profiling());
  const uint64_t limit =
      std::min(setup.memory_bytes, ParseBytes(spec_->memory_limit()).value_or(setup.memory_bytes));
  if (!spec_->has_memory_limit()) spec_->set_memory_limit(fmt::format("{} MiB", limit >> 20));

  const auto make_pool = [&](const Pool::Settings& settings) {
    return std::make_shared<Pool>(settings, [&device, place = settings.place](size_t size) {
      return device.Allocate(place, size);
    });
  };
  if (is_host()) {
    pools_.fill(make_pool({Place::kHost, limit, setup.largest_block}));
  } else {
    const uint64_t host_memory = os::UsableMemory();
    pools_ = {make_pool({Place::kHost, host_memory, host_memory}),
              make_pool({Place::kPinned, host_memory, setup.largest_block}),
              make_pool({Place::kDevice, limit, setup.largest_block, address_space_})};
  }
  pools_.back()->backlog = queue_;
}

void Engine::CloseQueue() noexcept { queue_->Close(); }

// The backend is gone by now; lanes and memory need nothing of it.
Engine::~Engine() {
  if (default_lane_) default_lane_->Close();
  for (const auto& [pointer, block] : kept_blocks_) block->AwaitIfBorrowed();
  kept_blocks_.clear();
  reaper_->Close();
  for (const std::shared_ptr<Pool>& pool : pools_) pool->Close();
}

Pool& Engine::PoolFor(Place place) const {
  Require(place == Place::kHost || place == Place::kPinned || place == Place::kDevice,
          "A device allocates host, pinned and device blocks; borrowed memory is the caller's");
  return *pools_[static_cast<size_t>(place) - static_cast<size_t>(Place::kHost)];
}

BlockHandle Engine::NewBlock(size_t size, Place place) {
  BlockHandle block = NewDeferredBlock(size, place);
  if (place != Place::kDevice || !IsRecording()) GiveMemory(*block);
  return block;
}

BlockHandle Engine::NewPromisedBlock(size_t size, Place place) {
  return deferral_.LetsMemoryWait(size, place) ? NewDeferredBlock(size, place)
                                               : NewBlock(size, place);
}

BlockHandle Engine::NewDeferredBlock(size_t size, Place place) {
  Pool& pool = PoolFor(place);
  if (size == 0) return NoteMaking(pool.NewBlock(size));
  const bool is_promised = deferral_.is_on() && !IsRecording();
  return NoteMaking(std::make_shared<BlockImpl>(size, pool.shared_from_this(), is_promised));
}

void Engine::GiveMemory(const BlockImpl& block) {
  try {
    block.memory();
    return;
  } catch (const OutOfMemory&) {
    if (!(is_host() || deferral_.is_on()) || WorkScope::Innermost() != nullptr) throw;
  }
  // Deferred ops, and work that is queued on the CPU, hold blocks that are otherwise dead.
  queue_->FlushWhatFits();
  for (const std::shared_ptr<Lane>& lane : Lanes()) lane->AwaitRelease();
  block.memory();
}

BlockHandle Engine::Borrow(std::unique_ptr<Memory> memory, Place place,
                           std::function<void()> release) {
  const size_t size = memory->capacity;
  const std::shared_ptr<Reaper> reaper = release ? reaper_ : nullptr;
  memory->release = std::move(release);
  return NoteMaking(std::make_shared<BlockImpl>(
      size, place, std::move(memory), reaper, place == Place::kDevice ? address_space_ : nullptr));
}

void Engine::TrimMemory() {
  queue_->FlushWhatFits();
  for (const std::shared_ptr<Pool>& pool : pools_) pool->Trim();
}

Block* Engine::Keep(BlockHandle block) {
  Block* pointer = block.get();
  const std::lock_guard lock(mutex_);
  kept_blocks_.emplace(pointer, std::move(block));
  return pointer;
}

void Engine::Drop(Block* block) {
  std::unique_lock lock(mutex_);
  const auto entry = kept_blocks_.extract(block);
  lock.unlock();
  Require(!entry.empty(), "FreeBlock: the block is not this device's, or was already freed");
  // A CPU stream's work holds a handle, so this need not be the last.
  entry.mapped()->AwaitIfBorrowed();
}

void Engine::RequireReachable(std::string_view op, const BlockImpl& block) const {
  Require(block.place() != Place::kDevice || ComputesOn(block),
          "{}: {} is in the memory of another device", op, block);
}

Ticket Engine::Run(Op&& op) {
  Validate(op);
  return deferral_.TryDeferring(op) ? Ticket{} : Submit(StepOf(std::move(op)));
}

bool Engine::Owns(const BlockImpl& block) const {
  return block.size() == 0 ? ComputesOn(block) : block.IsFrom(*pools_.back());
}

void Engine::IssueDeferredBefore(const Footprint& footprint) {
  if (!queue_->is_empty() && CurrentLane().number == 0) queue_->FlushAndTellOnce();
  footprint.ForEach(IssueDeferredConflicts);
}

void Engine::Exec(std::string name, std::function<void(Context*)> fn, Footprint footprint,
                  bool use_rand) {
  if (use_rand) footprint.Add(*RandomState().block, Access::kWrite);
  if (!is_host()) {
    footprint.ForEach([](BlockImpl& block, Access) {
      if (block.place() != Place::kDevice) block.memory().known_to_queues = true;
    });
  }
  // A scope of its own, because in a sequence the enclosing one lists the blocks of every step.
  auto run = [this, name, fn = std::move(fn), footprint,
              checked = spec_->check_access()](Lane& lane) {
    const WorkScope scope(name, footprint, WorkScope::Innermost()->ticket(), checked);
    Context context(lane, host_generator_);
    checked ? RunCheckingReads(name, footprint, *this, lane, [&] { fn(&context); }) : fn(&context);
  };
  Submit({{std::move(name), std::move(footprint), {{"exec", std::move(run)}}}});
}

void Engine::Upload(std::string_view name, const View& destination, const void* source,
                    DType dtype) {
  const size_t size = destination.count() * SizeOf(dtype);
  Require(source != nullptr || size == 0, "{}: the host pointer is null", name);
  const bool frozen = IsRecording();
  const BlockHandle block =
      frozen ? NewBlock(size, Place::kHost) : NoteMaking(BorrowBlock(source, size));
  if (frozen && size > 0) std::memcpy(block->mutable_data(), source, size);
  const Ticket end =
      Run({Copy{name, destination, View::Packed(block.get(), dtype, destination.shape)}});
  if (end.timeline) end.timeline->Wait(end.serial);
}

void Engine::Download(std::string_view name, void* destination, DType dtype, const View& source) {
  RequireNotRecording(name);
  const size_t size = source.count() * SizeOf(dtype);
  Require(destination != nullptr || size == 0, "{}: the host pointer is null", name);
  if (is_host()) {
    RequireReachable(name, *source.block);
    AwaitHostAccess(*source.block, Access::kRead);  // Which, unlike a launch, can be interrupted.
    // Reading a loss should not cost an op.
    if (source.count() == 1) return failure_->ThrowIfSet(), CopyElement(destination, dtype, source);
  }
  const BlockHandle block = BorrowBlock(destination, size);
  // Even under another device's recording, for which this is one more value of the host's.
  Step step = StepOf({Copy{name, View::Packed(block.get(), dtype, source.shape), source}});
  Validate(*step.op);
  CheckSubmission(step.work.footprint);
  const Ticket end = SubmitNow(std::move(step));
  end.timeline->Wait(end.serial);
}

void Engine::CheckSubmission(const Footprint& footprint) const {
  if (WorkScope::Innermost() != nullptr || Recorder::Current() != nullptr) {
    footprint.ForEach([](BlockImpl& block, Access access) {
      WorkScope::CheckAccess(block, access);
      RequireNotRecorded(block, access);
    });
  }
  for (const Footprint::Use& read : footprint.reads) RequireComputed(*read.block);
}

Ticket Engine::Submit(Step&& step) {
  const Footprint& footprint = step.work.footprint;
  // An OpenCL device copies to and from any other.
  if (is_host() || !step.op || !std::holds_alternative<Copy>(step.op->value)) {
    footprint.ForEach([&](BlockImpl& block, Access) { RequireReachable(step.work.name, block); });
  }
  if (Recorder* recording = Recorder::Current()) {
    if (&recording->engine == this) return recording->Add(std::move(step)), Ticket{};
    recording->RequireConstant(step);
  }
  CheckSubmission(footprint);
  return SubmitNow(std::move(step));
}

Ticket Engine::SubmitNow(Step&& step) {
  if (!is_host()) PoolFor(Place::kDevice).RequireNotInherited();
  IssueDeferredBefore(step.work.footprint);
  step.work.footprint.ForEach([&](BlockImpl& block, Access) { GiveMemory(block); });
  Lane& lane = CurrentLane();
  // Only a worker keeps the work past the call, and the default stream never is one.
  Work own{step.work.name, std::move(step.work.footprint)};
  const std::shared_ptr<Work> work = lane.number == 0
                                         ? std::shared_ptr<Work>(std::shared_ptr<Work>(), &own)
                                         : std::make_shared<Work>(std::move(own));
  if (step.op && LaunchCache::Takes(*step.op) && !is_profiling_) {
    launch_cache_.Prepare(*std::move(step.op), *this, *work);
  } else {
    Compile(std::move(step), *work);
  }
  OfferInterrupts(*work);
  return {lane.shared_from_this(), lane.Submit(work)};
}

// A launch cannot be interrupted, so what it would wait for is awaited before it is submitted.
void Engine::OfferInterrupts(const Work& work) {
  if (interrupt_check == nullptr) return;
  // The CPU's default stream waits for the others on the calling thread.
  if (!work.stalls && !(is_host() && streams_made_ > 0 && CurrentLane().number == 0)) return;
  work.footprint.ForEach([](BlockImpl& block, Access access) {
    for (const Ticket& ticket : Conflicts(block.memory(), access)) {
      static_cast<Lane&>(*ticket.timeline).OfferInterrupts(ticket.serial);
    }
  });
  CurrentLane().OfferInterrupts(CurrentLane().submitted());
}

void Engine::Compile(Step&& step, Work& work, ScratchShelf* shelf) {
  if (step.is_fence) return;
  std::optional<ProfileRecord> record;
  if (is_profiling_) {
    record = step.op ? DescribeCost(*step.op)
                     : ProfileRecord{{}, std::string(step.work.launches[0].how)};
    record->name = step.work.name;
    record->tag = ThreadContext::Current().profile_tag;
  }
  const size_t first = work.launches.size();
  std::move(step.work.launches.begin(), step.work.launches.end(),
            std::back_inserter(work.launches));
  Plan plan(*this, work, shelf);
  if (step.op) Prepare(*std::move(step.op), plan);
  if (record) profiler_->Instrument(work, first, *std::move(record));
}

void Engine::SetProfiling(bool is_on) {
  queue_->FlushWhatFits();
  is_profiling_ = is_on;
  if (is_on) has_profiled_ = true;
}

std::vector<ProfileRecord> Engine::TakeProfile() {
  Require(has_profiled_,
          "TakeProfile: the device's spec must say `profiling: true`, or SetProfiling be called");
  Sync();
  return profiler_->Take();
}

Lane& Engine::CurrentLane() {
  if (const WorkScope* scope = WorkScope::Innermost()) {
    auto& lane = static_cast<Lane&>(*scope->ticket().timeline);
    if (lane.SharesDeviceWith(*failure_)) return lane;
  }
  for (const ScopedStream* scope = ThreadContext::Current().scopes.stream; scope != nullptr;
       scope = scope->outer) {
    if (scope->engine == this) return *scope->lane;
  }
  return DefaultContext().lane_;
}

void Engine::EnterLane(Lane& lane) const {
  ScopedStream*& innermost = ThreadContext::Current().scopes.stream;
  innermost = new ScopedStream{this, &lane, innermost};
}

void Engine::LeaveLane() {
  ScopedStream*& innermost = ThreadContext::Current().scopes.stream;
  delete std::exchange(innermost, innermost->outer);
}

Context& Engine::DefaultContext() {
  std::call_once(default_lane_made_, [&] {
    default_lane_ = NewLane(/*is_default=*/true);
    default_context_.reset(new Context(*default_lane_, host_generator_, /*is_of_exec=*/false));
  });
  return *default_context_;
}

Lane& Engine::LaneOf(std::string_view action, const Context& context) {
  Require(context.lane_.SharesDeviceWith(*failure_), "{}: the context is another device's", action);
  Require(!IsRecording(),
          "{}: takes no context under Sequence::Record, since each run chooses the stream", action);
  Require(WorkScope::Innermost() == nullptr || &CurrentLane() == &context.lane_,
          "{}: inside an Exec, the context must be of that Exec's stream", action);
  return context.lane_;
}

std::shared_ptr<Lane> Engine::NewLane(bool is_default) {
  std::shared_ptr<Lane> lane = device_.MakeLane(is_default);
  lane->device_pool = pools_.back();
  const std::lock_guard lock(mutex_);
  std::erase_if(lanes_, [](const std::weak_ptr<Lane>& known) { return known.expired(); });
  lanes_.push_back(lane);
  if (!is_default) lane->number = ++streams_made_;
  return lane;
}

std::vector<std::shared_ptr<Lane>> Engine::Lanes() {
  std::vector<std::shared_ptr<Lane>> alive;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Lane>& known : lanes_) {
    if (auto lane = known.lock()) alive.push_back(std::move(lane));
  }
  return alive;
}

void Engine::Sync() {
  RequireNotRecording("Sync");
  // Other streams may be waiting for the work in hand, so inside it only its own stream counts.
  if (WorkScope::Innermost() != nullptr) {
    Lane& lane = CurrentLane();
    lane.Wait(lane.submitted());
    return;
  }
  queue_->Flush();
  // A failure must not cut the wait short.
  for (const std::shared_ptr<Lane>& lane : Lanes()) {
    const uint64_t last = lane->submitted();
    lane->OfferInterrupts(last);
    lane->WaitQuietly(last);
  }
  failure_->ThrowIfSet();
}

bool Engine::IsRecording() const {
  const Recorder* recording = Recorder::Current();
  return recording != nullptr && &recording->engine == this;
}

void Engine::RequireNotRecording(std::string_view action) const {
  Require(!IsRecording(), "{}: not possible under Sequence::Record, where nothing runs yet",
          action);
}

View Engine::RandomState() {
  const auto state_view = [](const BlockHandle& block) {
    return View::Packed(block.get(), DType::kI64, {2});
  };
  if (WorkScope::Innermost() != nullptr) {
    Require(has_random_state_ && WorkScope::Listing(*random_state_, Access::kWrite) != nullptr,
            "An Exec that draws random numbers must be given `use_rand`");
  }
  std::call_once(random_state_made_, [&] {
    const std::array<uint64_t, 2> state = {spec_->seed(), 0};
    const BlockHandle initial = NewBlock(sizeof state, Place::kHost);
    std::memcpy(initial->mutable_data(), state.data(), sizeof state);
    random_state_ = PoolFor(Place::kDevice).NewBlock(sizeof state);
    // Never recorded, or each run of a sequence would draw the same numbers.
    SubmitNow(StepOf({Copy{"SetRandSeed", state_view(random_state_), state_view(initial)}}));
    has_random_state_ = true;
  });
  return state_view(random_state_);
}

View Engine::FaultCount() {
  std::call_once(fault_count_made_, [&] {
    fault_count_ = Borrow(CurrentLane().FaultCountMemory(),
                          is_host() ? Place::kBorrowed : Place::kDevice, nullptr);
  });
  return View::Packed(fault_count_.get(), DType::kI32, {});
}

void Engine::SetRandSeed(uint64_t seed, uint64_t draws) {
  const std::array<uint64_t, 2> state = {seed, draws};
  Upload("SetRandSeed", RandomState(), state.data(), DType::kI64);
  Exec(
      "SetRandSeed", [seed](Context* context) { context->random_generator.seed(seed); }, {},
      /*use_rand=*/true);
}

}  // namespace cleat::internal
