#pragma once

#include <map>
#include <utility>

#include "device/work.h"
#include "ir/op.h"

namespace cleat::internal {

class Engine;

// Scratch in the device's memory, by size. The ops of a sequence run one after another, so each may
// use what those before it had.
using ScratchShelf = std::multimap<size_t, BlockHandle>;

// Collects what a backend turns an op into. An op that a backend cannot do as it stands is usually
// a few others around one that it can.
class Plan {
 public:
  Plan(Engine& engine, Work& work, ScratchShelf* shelf = nullptr)
      : engine_(engine), work_(work), shelf_(shelf) {}
  // Its scratch is stand-ins, which it lists in `stand_ins`. The op may be over stand-ins too.
  Plan(Engine& engine, Work& work, std::vector<BlockHandle>& stand_ins)
      : engine_(engine), work_(work), stand_ins_(&stand_ins) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  void Add(std::string_view how, std::function<void(Lane&)> run) {
    work_.launches.push_back({how, std::move(run)});
  }

  // Prepares a helper op on the same device.
  void Add(Op op);

  // Makes one launch of what add(0), add(1), ... add. The parts run side by side on the host, so
  // none may write what another uses.
  void AddSideBySide(std::string_view how, int parts, const std::function<void(int part)>& add);

  // Keeps what `add` adds only if it returns true.
  bool Attempt(const std::function<bool()>& add);

  // Uninitialised pool memory for this op alone.
  View Scratch(DType dtype, const Shape& shape, Place place = Place::kDevice);

  // Adds two copies in place of `op`, by way of packed scratch.
  void AddCopyVia(const Copy& op, DType dtype, Place place);

  void EndInEvent() { work_.likely_awaited = true; }

  void Stall() { work_.stalls = true; }

  Engine& engine() const { return engine_; }

 private:
  Engine& engine_;
  Work& work_;
  ScratchShelf* shelf_ = nullptr;
  std::vector<BlockHandle>* stand_ins_ = nullptr;
  ScratchShelf borrowed_;  // Goes to the shelf afterwards.
};

}  // namespace cleat::internal
