#include "device/recorder.h"

#include <algorithm>
#include <utility>

namespace cleat {
namespace internal {
namespace {

std::atomic<uint64_t> recordings = 0;

const Recorder& RecorderOf(const Recording& recording) {
  return static_cast<const Recorder&>(recording);
}

bool Reaches(const std::vector<Footprint::Use>& uses, const ByteRange& bytes) {
  return std::ranges::any_of(uses, [&](const Footprint::Use& use) {
    return use.block.get() == bytes.block && use.begin < bytes.end && bytes.begin < use.end;
  });
}

}  // namespace

Recorder::Recorder(const Engine& recorded_engine) : engine(recorded_engine), number(++recordings) {
  Require(Current() == nullptr, "Sequence::Record: this thread is already recording");
  Require(WorkScope::Innermost() == nullptr, "Sequence::Record: cannot record inside an Exec");
  EnteredScopes& scopes = ThreadContext::Current().scopes;
  scopes.recorder = this;
  scopes.recorded = &footprint;
}

Recorder::~Recorder() {
  for (const auto& effect : effects_) effect->Undo();
  EnteredScopes& scopes = ThreadContext::Current().scopes;
  scopes.recorder = nullptr;
  scopes.recorded = nullptr;
}

void Recorder::Add(Step step) {
  for (const auto& [block, begin, end] : step.work.footprint.writes) {
    const bool awaits_run = block->awaits_run || block->recording == number;
    block->NoteWrite(begin, end);
    block->awaits_run = awaits_run;
  }
  footprint.Add(step.work.footprint);
  steps.push_back(std::move(step));
}

void Recorder::RequireConstant(const Step& step) const {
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

void Recorder::MoveEarly(size_t first) {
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

}  // namespace internal

Recording* Recording::Current() { return internal::Recorder::Current(); }

Recording* Recording::On(const Device& device) {
  return internal::Engine::Of(device).IsRecording() ? Current() : nullptr;
}

bool Recording::Uses(const ByteRange& bytes) const {
  return Writes(bytes) || internal::Reaches(internal::RecorderOf(*this).footprint.reads, bytes);
}

bool Recording::Writes(const ByteRange& bytes) const {
  return internal::Reaches(internal::RecorderOf(*this).footprint.writes, bytes);
}

void Recording::Adopt(Block* block) const {
  internal::Require(block != nullptr, "Recording::Adopt: the block is null");
  internal::Impl(*block).recording = internal::RecorderOf(*this).number;
}

}  // namespace cleat
