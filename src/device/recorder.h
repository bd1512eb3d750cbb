#pragma once

#include <vector>

#include "cleat/recording.h"
#include "cleat/thread_context.h"
#include "device/engine.h"

namespace cleat::internal {

// What every Recording really is. While one lives, the thread's steps for `engine` are stored in
// it. A thread has at most one.
class Recorder final : public Recording {
 public:
  explicit Recorder(const Engine& recorded_engine);
  ~Recorder();

  static Recorder* Current() { return ThreadContext::Current().scopes.recorder; }

  void Add(Step step);

  // Throws unless a step for another device, which runs now and never again, only makes a constant.
  void RequireConstant(const Step& step) const;

  // Moves the steps from number `first` on, together with the copies that feed them, to just after
  // the last that they must follow.
  void MoveEarly(size_t first);

  bool has_effects() const { return !effects_.empty(); }

  // Those that are left when it goes are undone.
  std::vector<std::unique_ptr<HostEffect>> TakeEffects() { return std::exchange(effects_, {}); }

  const Engine& engine;
  const uint64_t number;  // From 1.
  std::vector<Step> steps;
  Footprint footprint;
  bool is_of_routine = false;
};

}  // namespace cleat::internal
