#include "cleat/sequence.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/text.h"
#include "device/fusion/fuser.h"
#include "device/fusion/temporaries.h"
#include "device/recorder.h"

namespace cleat {

using internal::Engine;
using internal::Step;
using internal::Work;

namespace {

// Says what is in it, for the message of a failure.
std::string NameOf(const std::vector<Step>& steps) {
  std::vector<std::string> names;
  for (const Step& step : steps) internal::AddToShortList(names, step.work.name);
  return fmt::format("Sequence ({})", fmt::join(names, ", "));
}

// "gemm f32[2, 3], f32[3, 4] -> f32[2, 4]@0"
std::string Summary(const internal::Op& op, const internal::SharedMemory& shared) {
  if (const auto* batch = std::get_if<internal::MapBatch>(&op.value)) {
    return fmt::format("{}, and {} more like it", Summary({batch->maps[0]}, shared),
                       batch->maps.size() - 1);
  }
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  VisitViews(op, [&](const internal::View& view, internal::Access access) {
    const std::optional<size_t> address = shared.AddressOf(view);
    const std::string text = address ? fmt::format("{}@{}", view, *address) : ToString(view);
    if (access == internal::Access::kRead) return inputs.push_back(text);
    if (!address || std::ranges::count(outputs, text) == 0) outputs.push_back(text);
  });
  return fmt::format("{} {}{}-> {}", KindOf(op), fmt::join(inputs, ", "), inputs.empty() ? "" : " ",
                     fmt::join(outputs, ", "));
}

class Assumption final : public HostEffect {
 public:
  Assumption(std::string_view change, std::function<bool()> holds)
      : change_(change), holds_(std::move(holds)) {}

  std::string WhyStale() const override { return !holds_ || holds_() ? "" : change_; }

 private:
  std::string change_;
  std::function<bool()> holds_;
};

}  // namespace

struct Sequence::State {
  std::string WhyStale() const {
    for (const auto& effect : effects) {
      if (std::string why = effect->WhyStale(); !why.empty()) return why;
    }
    return {};
  }

  void PrepareEffects(const internal::Footprint& footprint) const {
    size_t prepared = 0;
    try {
      for (; prepared < effects.size(); ++prepared) effects[prepared]->BeforeRun();
      if (prepared > 0) Engine::Of(*device).IssueDeferredBefore(footprint);  // They may run ops.
    } catch (...) {
      while (prepared-- > 0) effects[prepared]->Undo();
      throw;
    }
  }

  // Turns the steps into one piece of work, if that has not been done since the last recording.
  const std::shared_ptr<const Work>& Compiled() {
    if (compiled) return compiled;
    Engine& engine = Engine::Of(*device);
    std::vector<Step> fused = FuseSteps(steps, engine, internal::IsTemporary);
    const internal::SharedMemory shared(fused, engine);
    auto work = std::make_shared<Work>();
    work->name = NameOf(steps);
    work->likely_awaited = true;
    internal::ScratchShelf shelf;
    description.clear();
    for (Step& step : fused) {
      const std::string summary =
          step.work.name + (step.op ? ": " + Summary(*step.op, shared) : "");
      size_t launch = work->launches.size();
      work->footprint.Add(step.op ? FootprintOf(*step.op) : step.work.footprint);
      engine.Compile(std::move(step), *work, &shelf);
      for (; launch < work->launches.size(); ++launch) {
        description +=
            fmt::format("{:3}  {}  ({})\n", launch + 1, summary, work->launches[launch].how);
      }
    }
    work->footprint.RemoveDuplicates();
    return compiled = std::move(work);
  }

  std::shared_ptr<Device> device;
  std::vector<Step> steps = {};  // As recorded. Their blocks that have no memory are temporaries.
  std::vector<std::unique_ptr<HostEffect>> effects = {};
  std::shared_ptr<const Work> compiled = nullptr;
  std::string description = {};
  std::unique_ptr<Stream> background = nullptr;  // For RunAsync on the CPU's default stream.
};

Sequence::Sequence(std::shared_ptr<Device> device) {
  internal::Require(device != nullptr, "Sequence: the device is null");
  state_ = std::make_unique<State>(State{std::move(device)});
}

Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

Sequence& Sequence::Record(const std::function<void()>& callback) {
  RecordScope scope(*this);
  callback();
  scope.Commit();
  return *this;
}

Event Sequence::Submit() {
  Engine& engine = Engine::Of(*state_->device);
  internal::Require(!IsRecording(), "Sequence::Run: not possible under Sequence::Record");
  const std::string change = state_->WhyStale();
  internal::Require(change.empty(),
                    "Sequence: {} since it was recorded, which a run would ignore. Undo that, or "
                    "record a new sequence",
                    change);
  const std::shared_ptr<const Work>& work = state_->Compiled();
  engine.CheckSubmission(work->footprint);
  engine.IssueDeferredBefore(work->footprint);
  engine.OfferInterrupts(*work);
  state_->PrepareEffects(work->footprint);
  internal::Lane& lane = engine.CurrentLane();
  const uint64_t serial = lane.Submit(work);
  for (const auto& effect : state_->effects) effect->AfterRun();
  return {lane.shared_from_this(), serial};
}

Sequence& Sequence::Run() {
  Submit().Wait();
  return *this;
}

Event Sequence::RunAsync() {
  Engine& engine = Engine::Of(*state_->device);
  engine.RequireNotRecording("Sequence::RunAsync");
  std::optional<StreamScope> scope;
  if (engine.is_host() && engine.CurrentLane().number == 0 &&
      internal::WorkScope::Innermost() == nullptr) {
    if (!state_->background) state_->background = std::make_unique<Stream>(state_->device);
    scope.emplace(*state_->background);
  }
  return Submit();
}

std::string Sequence::Describe() {
  state_->Compiled();
  return state_->description;
}

bool Sequence::IsStale() const { return !state_->WhyStale().empty(); }

void Sequence::Assume(const void* subject, std::string_view change, std::function<bool()> holds) {
  if (internal::Recorder* recording = internal::Recorder::Current()) {
    recording->EffectOn<Assumption>(subject, change, std::move(holds));
  }
}

bool Sequence::IsRecording() { return internal::Recorder::Current() != nullptr; }

RecordScope::RecordScope(Sequence& sequence)
    : state_(*sequence.state_),
      recording_(std::make_unique<internal::Recorder>(Engine::Of(*state_.device))) {}

RecordScope::~RecordScope() = default;

void RecordScope::Commit() {
  internal::Require(recording_ != nullptr, "RecordScope::Commit: it has been committed already");
  std::vector<Step> steps = std::move(recording_->steps);
  auto effects = recording_->TakeEffects();
  recording_.reset();
  try {
    GiveMemoryUnlessTemporary(steps, Engine::Of(*state_.device));
  } catch (...) {
    for (const auto& effect : effects) effect->Undo();
    throw;
  }
  for (auto& effect : effects) state_.effects.emplace_back(std::move(effect))->Keep();
  std::move(steps.begin(), steps.end(), std::back_inserter(state_.steps));
  state_.compiled = nullptr;
}

}  // namespace cleat
