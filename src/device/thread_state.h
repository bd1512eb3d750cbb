// Where the calling thread's submissions go instead of to a device's default stream.
#pragma once

#include <vector>

#include "device/engine.h"

namespace cleat::internal {

// While one lives, the thread's steps for `engine` are stored in it. A thread has at most one.
struct Recording {
  explicit Recording(const Engine& recorded_engine);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  static Recording* Current();

  void Add(Step step);

  const Engine& engine;
  std::vector<Step> steps;
  Footprint footprint;
};

void PushCurrentLane(const Engine& engine, Lane& lane);
void PopCurrentLane();
Lane* ScopedLane(const Engine& engine);  // Null outside any StreamScope of this device.

}  // namespace cleat::internal
