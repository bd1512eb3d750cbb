// Where the calling thread's submissions go instead of to a device's default stream.
#pragma once

#include <map>
#include <typeindex>
#include <vector>

#include "device/engine.h"

namespace cleat::internal {

// Something on the host's side that recorded work rests on, or that it changes and each run must
// change too.
class HostEffect {
 public:
  virtual ~HostEffect() = default;
  virtual void Keep() {}  // The recording has ended.
  // What has happened since that a run would ignore; empty for nothing.
  virtual std::string WhyStale() const { return {}; }
  virtual void Replay() {}         // A run is about to be submitted.
  virtual void Undo() noexcept {}  // The recording is discarded, or that run is refused.
};

// While one lives, the thread's steps for `engine` are stored in it. A thread has at most one.
class Recording {
 public:
  explicit Recording(const Engine& recorded_engine);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  static Recording* Current();

  void Add(Step step);

  // Throws unless a step for another device, which runs now and never again, only makes a constant.
  void RequireConstant(const Step& step) const;

  // Moves the steps from number `first` on, together with the copies that feed them, to just after
  // the last that they must follow.
  void MoveEarly(size_t first);

  // The effect on `subject`, which is made from the arguments if there is none yet.
  template <typename Effect, typename... Arguments>
  Effect& EffectOn(const void* subject, Arguments&&... arguments) {
    HostEffect*& effect = by_subject_[{typeid(Effect), subject}];
    if (effect == nullptr) {
      effects.push_back(std::make_unique<Effect>(std::forward<Arguments>(arguments)...));
      effect = effects.back().get();
    }
    return static_cast<Effect&>(*effect);
  }

  const Engine& engine;
  const uint64_t number;  // From 1.
  std::vector<Step> steps;
  Footprint footprint;
  std::vector<std::unique_ptr<HostEffect>> effects;

 private:
  std::map<std::pair<std::type_index, const void*>, HostEffect*> by_subject_;
};

void PushCurrentLane(const Engine& engine, Lane& lane);
void PopCurrentLane();
Lane* ScopedLane(const Engine& engine);  // Null outside any StreamScope of this device.

}  // namespace cleat::internal
