// What a window comes to once it is fused, in a form that serves every window with the same key.
//
// Its ops are over stand-ins, one for each slot, and each of their numbers is the place of the true
// one among the window's. On OpenCL a stage keeps its launches, which find their buffers through
// the stand-ins, and is prepared again only if its numbers have changed. The CPU's launches hold
// addresses, so there it is prepared each time.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device/deferral/window.h"
#include "device/engine.h"

namespace cleat::internal {

class Schedule {
 public:
  // Copies what it needs of a window that has its ops, and has not begun.
  Schedule(const OpWindow& window, Engine& engine);

  // Gives the number of stages that then need BuildStage, which threads may do side by side.
  size_t Fuse();
  void BuildStage(size_t index) { Prepare(stages_[index], first_numbers_); }

  // The rest is for one that is built.

  const UseTable& uses() const { return uses_; }  // Of its stages.
  size_t SizeOf(size_t slot) const { return stand_ins_[slot]->size(); }
  size_t MostTemporaryBytes() const;  // That are alive at once.

  // Throws OutOfMemory only before it has launched anything.
  void Issue(size_t index, const OpWindow& window, Lane& lane);

 private:
  struct Stage {
    Op op;
    std::string name;
    std::vector<uint32_t> places = {};  // Of its numbers, among the window's.
    std::vector<Scalar> prepared_with = {};
    std::shared_ptr<const Work> work = nullptr;
    std::vector<BlockHandle> scratch = {};  // Stand-ins.
  };

  void Prepare(Stage& stage, const std::vector<Scalar>& numbers);

  Engine& engine_;
  std::vector<BlockHandle> stand_ins_;
  const std::vector<std::string> names_;
  const std::vector<bool> is_temporary_;
  const std::vector<Scalar> first_numbers_;
  std::vector<Step> unfused_;

  std::vector<Stage> stages_;
  UseTable uses_;
  std::mutex mutex_;  // For the stand-ins.
};

// A function that builds the programs which the op needs, and touches none of its blocks.
std::function<void()> ScoutFor(Op op, Engine& engine);

}  // namespace cleat::internal
