#include "cleat/sequence.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/text.h"
#include "device/thread_state.h"

namespace cleat {

using internal::Engine;
using internal::Step;
using internal::Work;

namespace {

// Says what is in it, for the message of a failure.
std::string NameOf(const std::vector<Step>& steps) {
  constexpr size_t kMostNames = 12;
  std::vector<std::string> names;
  for (const Step& step : steps) {
    if (std::find(names.begin(), names.end(), step.work.name) != names.end()) continue;
    names.push_back(names.size() < kMostNames ? step.work.name : "...");
    if (names.size() > kMostNames) break;
  }
  return fmt::format("Sequence ({})", internal::Join(names, ", "));
}

}  // namespace

struct Sequence::State {
  // Turns the steps into one piece of work, if that has not been done since the last recording.
  const std::shared_ptr<const Work>& Compiled() {
    if (compiled) return compiled;
    auto work = std::make_shared<Work>();
    work->name = NameOf(steps);
    work->likely_awaited = true;
    launches_until.clear();
    for (const Step& step : steps) {
      work->footprint.Add(step.work.footprint);
      Engine::Of(*device).Compile(Step(step), *work);
      launches_until.push_back(work->launches.size());
    }
    work->footprint.RemoveDuplicates();
    return compiled = std::move(work);
  }

  std::shared_ptr<Device> device;
  std::vector<Step> steps = {};
  std::shared_ptr<const Work> compiled = nullptr;
  std::vector<size_t> launches_until = {};       // For each step, where its launches end.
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
  internal::Recording recording(Engine::Of(*state_->device));
  callback();
  std::move(recording.steps.begin(), recording.steps.end(), std::back_inserter(state_->steps));
  state_->compiled = nullptr;
  return *this;
}

Event Sequence::Submit() {
  Engine& engine = Engine::Of(*state_->device);
  engine.RequireNotRecording("Sequence::Run");
  const std::shared_ptr<const Work>& work = state_->Compiled();
  engine.CheckSubmission(work->footprint);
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
  const Work& work = *state_->Compiled();
  std::string text;
  size_t launch = 0;
  for (size_t i = 0; i < state_->steps.size(); ++i) {
    const Step& step = state_->steps[i];
    for (; launch < state_->launches_until[i]; ++launch) {
      text += fmt::format("{:3}  {}  ({})\n", launch + 1,
                          step.op ? ToString(*step.op) : step.work.name, work.launches[launch].how);
    }
  }
  return text;
}

}  // namespace cleat
