// A checkpoint is one safetensors file, which any device can load. docs/training.md has its format.
#pragma once

#include <filesystem>

#include "cleat/files.h"
#include "cleat/nn/optimizer.h"

namespace cleat::nn {

// Where a run stands.
struct Position {
  int64_t step = 0;  // How many it has taken.
  // For Loader::StartEpoch.
  int64_t epoch = 0;
  int64_t batch = 0;
};

// Stores the states of the model, the optimizer and the device's random numbers, with any `extras`
// of your own. The file is replaced in one step. Throws Error, and leaves it as it was, if it
// cannot be written or if a weight is not finite. With several ranks, Trainer::Reconcile comes
// first.
void SaveCheckpoint(const std::filesystem::path& path, const Layer& model,
                    const Optimizer& optimizer, const Position& position,
                    const Safetensors& extras = {});

// A file's contents, in host memory.
class Checkpoint {
 public:
  // Also takes a plain safetensors file of weights. Throws InvalidArgument, naming the file, if it
  // is damaged or from a later release.
  Checkpoint(const std::shared_ptr<Device>& device, const std::filesystem::path& path);

  // Whether it has more than weights.
  bool can_resume() const { return can_resume_; }
  const std::map<std::string, Tensor>& weights() const { return weights_; }
  const Position& position() const { return position_; }
  const Safetensors& extras() const { return extras_; }

  // Puts all three states back. Call it before recording a step. Throws InvalidArgument, with
  // nothing changed, unless it can_resume() and they are for these layers and this kind of
  // optimizer.
  void Restore(Layer& model, Optimizer& optimizer) const;

 private:
  std::string name_;
  bool can_resume_ = false;
  std::map<std::string, Tensor> weights_;
  std::map<std::string, Tensor> optimizer_;
  Position position_;
  RandState random_;
  Safetensors extras_;
};

}  // namespace cleat::nn
