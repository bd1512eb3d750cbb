#include "cleat/routine.h"

#include <algorithm>
#include <unordered_map>

#include "device/deferral/queue.h"
#include "device/recorder.h"
#include "ir/structure.h"

namespace cleat {

using internal::Access;
using internal::BlockHandle;
using internal::BlockImpl;
using internal::Require;

struct Routine::State {
  struct Parameter {
    size_t size;
    std::optional<size_t> slot = std::nullopt;  // Nothing if no op uses it.
  };

  // What the first op that uses a block does with it, and whether any writes it.
  struct Role {
    std::optional<Access> first;
    bool is_written = false;
  };

  internal::Engine& engine() const { return internal::Engine::Of(*device); }

  bool Owns(const Block* block) const {
    return block != nullptr && engine().Owns(internal::Impl(*block));
  }

  std::unique_ptr<internal::OpWindow> EndRecording();
  void FindKeys(const internal::OpWindow& recorded);

  std::shared_ptr<Device> device;
  std::unique_ptr<internal::Recorder> recorder = nullptr;
  std::shared_ptr<internal::Schedule> schedule = nullptr;
  std::vector<Parameter> parameters = {};
  std::vector<BlockHandle> blocks = {};  // By slot, and null for parameters and temporaries.
  std::vector<Role> roles = {};
  std::vector<internal::Scalar> numbers = {};
  std::vector<size_t> keys = {};  // Where each seed is among those. Its count of draws follows.
  size_t peak_bytes = 0;          // Of the temporaries that are alive at once.
};

std::unique_ptr<internal::OpWindow> Routine::State::EndRecording() {
  std::vector<internal::Step> steps = std::move(recorder->steps);
  const uint64_t recording = recorder->number;
  const bool has_effects = recorder->has_effects();
  recorder.reset();
  Require<Unsupported>(!has_effects,
                       "Routine: it cannot hold a Backward or an optimizer's step; use a Sequence");
  internal::Draft draft;
  for (internal::Step& step : steps) {
    bool is_own = step.op.has_value();
    step.work.footprint.ForEach([&](const BlockImpl& block, Access) { is_own &= Owns(&block); });
    Require<Unsupported>(is_own, "{}: a Routine holds only ops on the device's own memory",
                         step.work.name);
    draft.Add(*std::move(step.op), [&](const internal::View& view, Access) {
      return view.block->recording == recording && !view.block->has_memory();
    });
  }
  steps.clear();
  return draft.Take(draft.size(), /*drops_unread=*/true, [](const auto&) { return nullptr; });
}

void Routine::State::FindKeys(const internal::OpWindow& recorded) {
  std::vector<uint64_t> words;
  for (const internal::Op& op : recorded.ops) {
    AppendStructure(op, words, numbers);
    const auto* random = std::get_if<internal::Random>(&op.value);
    if (random != nullptr && !random->state) keys.push_back(numbers.size() - 2);
  }
}

Routine::Routine(std::shared_ptr<Device> device) {
  Require(device != nullptr, "Routine: the device is null");
  state_ = std::make_unique<State>(State{std::move(device)});
  state_->recorder = std::make_unique<internal::Recorder>(state_->engine());
  state_->recorder->is_of_routine = true;
}

Routine::~Routine() = default;

void Routine::Define(const std::vector<Block*>& parameters) {
  State& state = *state_;
  Require(state.recorder != nullptr, "Routine::Define: it has been called already");
  std::unordered_map<const Block*, size_t> positions;
  std::vector<SharedBlock> held;  // So that none is taken for a temporary.
  for (Block* parameter : parameters) {
    Require<Unsupported>(state.Owns(parameter),
                         "Routine: parameter {} is not the device's own memory", held.size());
    Require(positions.emplace(parameter, held.size()).second,
            "Routine: parameter {} has been given already", held.size());
    held.emplace_back(parameter);
  }
  for (const Block* parameter : parameters) state.parameters.push_back({parameter->size()});
  const std::unique_ptr<internal::OpWindow> recorded = state.EndRecording();
  state.FindKeys(*recorded);
  auto schedule = std::make_shared<internal::Schedule>(*recorded, state.engine());
  state.engine().queue().builders().RunAll(schedule->Fuse(),
                                           [&](size_t stage) { schedule->BuildStage(stage); });

  state.blocks = std::move(recorded->blocks);
  state.roles.resize(state.blocks.size());
  for (const auto& [slot, access] : schedule->uses().uses) {
    State::Role& role = state.roles[slot];
    role = {role.first.value_or(access), role.is_written || access == Access::kWrite};
  }
  for (size_t slot = 0; slot < state.blocks.size(); ++slot) {
    const auto position = positions.find(state.blocks[slot].get());
    if (position != positions.end()) state.parameters[position->second].slot = slot;
    if (position != positions.end() || recorded->is_temporary[slot]) state.blocks[slot].reset();
  }
  state.peak_bytes = schedule->MostTemporaryBytes();
  state.schedule = std::move(schedule);
}

void Routine::Run(const std::vector<Block*>& arguments) {
  RunAndRelease(std::vector<SharedBlock>(arguments.begin(), arguments.end()));
}

void Routine::RunAndRelease(std::vector<SharedBlock> arguments) {
  const State& state = *state_;
  internal::Engine& engine = state.engine();
  Require(state.schedule != nullptr, "Routine::Run: it has not been defined");
  Require(internal::Recorder::Current() == nullptr && internal::WorkScope::Innermost() == nullptr,
          "Routine::Run: not possible under a recording or inside an Exec");
  Require(arguments.size() == state.parameters.size(), "Routine::Run: needs {} blocks, got {}",
          state.parameters.size(), arguments.size());
  const std::optional<RandState>& rand_state = ThreadContext::Current().rand_state;
  Require(state.keys.empty() || rand_state,
          "Routine::Run: it draws from the thread's own state, which is not set");
  auto window = std::make_unique<internal::OpWindow>();
  window->schedule = state.schedule;
  window->blocks = state.blocks;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [size, slot] = state.parameters[i];
    Require(state.Owns(arguments[i].get()) && arguments[i].get()->size() >= size,
            "Routine::Run: argument {} must be at least {} bytes of the device's own memory", i,
            size);
    if (slot) window->blocks[*slot] = internal::Impl(*arguments[i].get()).shared_from_this();
  }
  arguments.clear();

  internal::Footprint footprint;
  bool is_unseen = true;
  for (size_t slot = 0; slot < window->blocks.size(); ++slot) {
    const BlockHandle& block = window->blocks[slot];
    if (!block || !state.roles[slot].first) continue;
    if (state.roles[slot].first == Access::kRead) RequireComputed(*block);
    footprint.Add(*block, state.roles[slot].is_written ? Access::kWrite : Access::kRead);
    is_unseen &= !block->was_addressed;
  }
  std::ranges::sort(footprint.writes, {}, &internal::Footprint::Use::block);
  const auto is_written = [&](const internal::Footprint::Use& use) {
    return std::ranges::binary_search(footprint.writes, use.block, {},
                                      &internal::Footprint::Use::block);
  };
  Require(std::ranges::none_of(footprint.reads, is_written) &&
              std::ranges::adjacent_find(footprint.writes, {}, &internal::Footprint::Use::block) ==
                  footprint.writes.end(),
          "Routine::Run: a block that it writes stands for two of those that were recorded");

  window->numbers = state.numbers;
  for (const size_t key : state.keys) {
    window->numbers[key] = rand_state->seed;
    window->numbers[key + 1] =
        static_cast<uint64_t>(state.numbers[key + 1].integer) + rand_state->draws;
  }
  for (const auto& [block, begin, end] : footprint.writes) block->NoteWrite(begin, end);
  if (is_unseen && engine.deferral().AppliesNow() && engine.queue().MakeRoom(state.peak_bytes)) {
    footprint = {};  // Or it would keep the arguments beyond their last use.
    if (engine.queue().TryAdd(window)) return;
    engine.queue().Flush();
  } else {
    engine.IssueDeferredBefore(std::exchange(footprint, {}));
  }
  // The CPU keeps packed weights by their version, which has to move on between the stages.
  window->is_counted = !engine.is_host();
  window->Issue(engine, engine.CurrentLane());
}

}  // namespace cleat
