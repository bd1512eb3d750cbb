// Where the calling thread's submissions go instead of to a device's default stream.
#pragma once

#include <unordered_map>
#include <vector>

#include "device/engine.h"

namespace cleat::internal {

// Something that recorded work changes on the host's side, and that each run must change too.
class HostEffect {
 public:
  virtual ~HostEffect() = default;
  virtual void Undo() noexcept = 0;  // The recording is discarded.
  virtual void Keep() = 0;           // It has ended.
  virtual void Replay() = 0;         // A run is about to be submitted.
};

// While one lives, the thread's steps for `engine` are stored in it. A thread has at most one.
struct Recording {
  explicit Recording(const Engine& recorded_engine);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  static Recording* Current();

  void Add(Step step);

  // Moves the steps from number `first` on, together, to just after the last that they must follow.
  void MoveEarly(size_t first);

  const Engine& engine;
  std::vector<Step> steps;
  Footprint footprint;
  std::unordered_map<const void*, std::unique_ptr<HostEffect>> effects;  // By what they change.
};

void PushCurrentLane(const Engine& engine, Lane& lane);
void PopCurrentLane();
Lane* ScopedLane(const Engine& engine);  // Null outside any StreamScope of this device.

}  // namespace cleat::internal
