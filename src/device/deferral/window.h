#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "device/lane.h"
#include "ir/op.h"

namespace cleat::internal {

class Engine;
class Schedule;

// For each of a list of ops, the blocks that it uses, as places in a list of blocks. They are in
// the order of VisitViews.
struct UseTable {
  struct Use {
    uint32_t slot;
    Access access;
  };

  size_t size() const { return ends.size(); }
  std::span<const Use> operator[](size_t op) const {
    return {uses.begin() + (op > 0 ? ends[op - 1] : 0), uses.begin() + ends[op]};
  }

  std::vector<uint32_t> CountsBySlot(size_t slots) const;

  // Points the op's views at its slots of `blocks`.
  void Retarget(size_t index, Op& op, std::span<const BlockHandle> blocks) const;

  std::vector<Use> uses;
  std::vector<uint32_t> ends;
};

// A run of deferred ops that is fused and issued as a whole.
class OpWindow {
 public:
  // Equal for windows that differ only in their blocks and numbers.
  using Key = std::array<uint64_t, 2>;

  // Issues what is left of it, and lets go of each block after its last use. If memory is short, it
  // throws OutOfMemory, and can go on from there later. Other failures are left for the next wait.
  void Issue(Engine& engine, Lane& lane, const std::function<void()>& after_slow_op = {});

  // Settles whether it runs as `ops` or as `schedule`.
  void Begin(Engine& engine);
  bool has_begun() const { return has_begun_; }
  bool is_finished(size_t piece) const { return has_begun_ && is_finished_[piece]; }

  // Leaves out what writes no block that is `wanted`, and adds to those what the rest reads.
  void DropUnwanted(std::unordered_set<const BlockImpl*>& wanted);

  Key key{};
  std::vector<BlockHandle> blocks;  // Null for a temporary that is yet to be made.
  std::vector<Scalar> numbers;
  uint64_t last_serial = 0;
  bool is_counted = true;  // As for a Footprint.

  std::shared_ptr<Schedule> schedule;

  // These are needed only without a schedule.
  std::vector<Op> ops;
  std::vector<std::string> names;  // What the ops' own point at.
  UseTable uses;
  std::vector<bool> is_temporary;  // Whether a block is made here, and read by nothing later.
  bool was_scouted = false;

 private:
  const UseTable& piece_uses() const;
  void Finish(size_t piece);

  // Its pieces are the schedule's stages, or else the ops.
  bool has_begun_ = false;
  size_t next_ = 0;
  std::vector<bool> is_finished_;
  std::vector<uint32_t> uses_left_;
};

// The work of a deferred op, with memory for its blocks and its scratch.
std::shared_ptr<const Work> PrepareDeferred(Op op, const std::string& name, Engine& engine,
                                            bool is_counted);

// Leaves a failure for the next wait.
void SubmitDeferred(const std::shared_ptr<const Work>& work, Lane& lane) noexcept;

}  // namespace cleat::internal
