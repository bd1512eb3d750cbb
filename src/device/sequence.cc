#include "cleat/sequence.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/text.h"
#include "device/fusion.h"
#include "device/temporaries.h"
#include "device/thread_state.h"

namespace cleat {

using internal::Engine;
using internal::Step;
using internal::Work;

namespace {

// Says what is in it, for the message of a failure.
std::string NameOf(const std::vector<Step>& steps) {
  std::vector<std::string> names;
  for (const Step& step : steps) internal::AddToShortList(names, step.work.name);
  return fmt::format("Sequence ({})", internal::Join(names, ", "));
}

// "Linear+Relu: gemm f32[2, 3], f32[3, 4] -> f32[2, 4]@0"
std::string Summary(const Step& step, const internal::SharedMemory& shared) {
  if (!step.op) return step.work.name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  VisitViews(*step.op, [&](const internal::View& view, internal::Access access) {
    const std::optional<size_t> address = shared.AddressOf(view);
    (access == internal::Access::kRead ? inputs : outputs)
        .push_back(address ? fmt::format("{}@{}", view, *address) : ToString(view));
  });
  return fmt::format("{}: {} {}{}-> {}", step.work.name, KindOf(*step.op),
                     internal::Join(inputs, ", "), inputs.empty() ? "" : " ",
                     internal::Join(outputs, ", "));
}

}  // namespace

struct Sequence::State {
  // Turns the steps into one piece of work, if that has not been done since the last recording.
  const std::shared_ptr<const Work>& Compiled() {
    if (compiled) return compiled;
    Engine& engine = Engine::Of(*device);
    std::vector<Step> fused = FuseSteps(steps, engine);
    const internal::SharedMemory shared(fused, engine);
    auto work = std::make_shared<Work>();
    work->name = NameOf(steps);
    work->likely_awaited = true;
    internal::ScratchShelf shelf;
    description.clear();
    for (Step& step : fused) {
      const std::string summary = Summary(step, shared);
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
  std::vector<std::unique_ptr<internal::HostEffect>> effects = {};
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
  engine.RequireNotRecording("Sequence::Run");
  const std::shared_ptr<const Work>& work = state_->Compiled();
  engine.CheckSubmission(work->footprint);
  engine.OfferInterrupts(*work);
  for (const auto& effect : state_->effects) effect->Replay();
  internal::Lane& lane = engine.CurrentLane();
  return {lane.shared_from_this(), lane.Submit(work)};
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

bool Sequence::IsRecording() { return internal::Recording::Current() != nullptr; }

RecordScope::RecordScope(Sequence& sequence)
    : state_(*sequence.state_),
      recording_(std::make_unique<internal::Recording>(Engine::Of(*state_.device))) {}

RecordScope::~RecordScope() = default;

void RecordScope::Commit() {
  internal::Require(recording_ != nullptr, "RecordScope::Commit: it has been committed already");
  std::vector<Step> steps = std::move(recording_->steps);
  auto effects = std::exchange(recording_->effects, {});
  recording_.reset();
  try {
    GiveMemoryUnlessTemporary(steps, Engine::Of(*state_.device));
  } catch (...) {
    for (const auto& [subject, effect] : effects) effect->Undo();
    throw;
  }
  for (auto& [subject, effect] : effects) state_.effects.emplace_back(std::move(effect))->Keep();
  std::move(steps.begin(), steps.end(), std::back_inserter(state_.steps));
  state_.compiled = nullptr;
}

}  // namespace cleat
