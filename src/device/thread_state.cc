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

}  // namespace

Recording::Recording(const Engine& recorded_engine) : engine(recorded_engine) {
  Require(current_recording == nullptr, "Sequence::Record: this thread is already recording");
  Require(WorkScope::Innermost() == nullptr, "Sequence::Record: cannot record inside an Exec");
  current_recording = this;
  SetRecordedFootprint(&footprint);
}

Recording::~Recording() {
  for (const auto& [subject, effect] : effects) effect->Undo();
  current_recording = nullptr;
  SetRecordedFootprint(nullptr);
}

Recording* Recording::Current() { return current_recording; }

void Recording::Add(Step step) {
  for (const BlockHandle& block : step.work.footprint.writes) block->NoteWrite();
  footprint.Add(step.work.footprint);
  steps.push_back(std::move(step));
}

void Recording::MoveEarly(size_t first) {
  const auto moved = steps.begin() + static_cast<ptrdiff_t>(first);
  std::vector<Touch> touches;
  for (auto step = moved; step != steps.end(); ++step) {
    std::ranges::copy(TouchesOf(*step), std::back_inserter(touches));
  }
  auto place = moved;
  while (place != steps.begin() && !Meet(TouchesOf(place[-1]), touches, /*only_conflicts=*/true))
    --place;
  std::rotate(place, moved, steps.end());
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
