#include "device/thread_state.h"

#include <algorithm>
#include <utility>

namespace cleat::internal {
namespace {

struct ScopedStream {
  const Engine* engine;
  Lane* lane;
  ScopedStream* outer;
};

// Plain pointers, which stay usable while a global device is destroyed.
thread_local Recording* current_recording = nullptr;
thread_local ScopedStream* innermost_stream = nullptr;

std::atomic<uint64_t> recordings = 0;

}  // namespace

Recording::Recording(const Engine& recorded_engine)
    : engine(recorded_engine), number(++recordings) {
  Require(current_recording == nullptr, "Sequence::Record: this thread is already recording");
  Require(WorkScope::Innermost() == nullptr, "Sequence::Record: cannot record inside an Exec");
  current_recording = this;
  SetRecordedFootprint(&footprint);
}

Recording::~Recording() {
  for (const auto& effect : effects) effect->Undo();
  current_recording = nullptr;
  SetRecordedFootprint(nullptr);
}

Recording* Recording::Current() { return current_recording; }

void Recording::Add(Step step) {
  for (const BlockHandle& block : step.work.footprint.writes) {
    const bool awaits_run = block->awaits_run || block->recording == number;
    block->NoteWrite();
    block->awaits_run = awaits_run;
  }
  footprint.Add(step.work.footprint);
  steps.push_back(std::move(step));
}

void Recording::RequireConstant(const Step& step) const {
  bool is_constant = step.op.has_value();
  step.work.footprint.ForEach(
      [&](const BlockImpl& block, Access) { is_constant &= block.recording == number; });
  Require(
      is_constant,
      "{}: under Sequence::Record, this work is for another device than the sequence's, so it "
      "would run once and not at each run. Record on the device of its tensors, or do it before "
      "recording",
      step.work.name);
}

void Recording::MoveEarly(size_t first) {
  std::vector<Step> moved;  // From the last.
  std::vector<Step> passed;
  std::vector<Touch> touches;
  for (; !steps.empty(); steps.pop_back()) {
    Step& step = steps.back();
    const std::vector<Touch> own = TouchesOf(step);
    const bool is_given = steps.size() > first;
    const bool moves = is_given || Meet(own, touches, /*only_conflicts=*/true);
    if (moves && !is_given && !(step.op && std::holds_alternative<Copy>(step.op->value))) break;
    if (moves) touches.insert(touches.end(), own.begin(), own.end());
    (moves ? moved : passed).push_back(std::move(step));
  }
  std::move(moved.rbegin(), moved.rend(), std::back_inserter(steps));
  std::move(passed.rbegin(), passed.rend(), std::back_inserter(steps));
}

void PushCurrentLane(const Engine& engine, Lane& lane) {
  innermost_stream = new ScopedStream{&engine, &lane, innermost_stream};
}

void PopCurrentLane() { delete std::exchange(innermost_stream, innermost_stream->outer); }

Lane* ScopedLane(const Engine& engine) {
  const ScopedStream* scope = innermost_stream;
  while (scope != nullptr && scope->engine != &engine) scope = scope->outer;
  return scope != nullptr ? scope->lane : nullptr;
}

}  // namespace cleat::internal
