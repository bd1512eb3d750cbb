#pragma once

#include <optional>
#include <vector>

#include "cleat/functions.h"
#include "cleat/nn/layers.h"
#include "cleat/sequence.h"

namespace cleat::nn {

// Moves the values of its parameters into one flat tensor and their gradients into another, so that
// a step is one pass however many there are. Layers follow, because it rebinds their Parameters.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Updates the parameters, and clears their gradients. One that has none counts as zeros.
  void Step();

  // Forgets the gradients that Backward has given since the last step.
  void ClearGradients();

  // Also holds for steps that were recorded earlier, so call it outside Sequence::Record.
  void SetLearningRate(double rate);

 protected:
  // The parameters share a device and a type. With a `working_type`, layers compute with copies in
  // that type, while values and gradients keep theirs.
  Optimizer(const std::vector<Parameter*>& parameters, double learning_rate,
            std::optional<DType> working_type);

  const Tensor& values() const { return values_; }
  const Tensor& gradients() const { return gradients_; }
  const Tensor& learning_rate() const { return learning_rate_; }

  // Undefined without a working type. Otherwise Update must write the new values there too.
  const Tensor& working_copies() const { return working_copies_; }

 private:
  virtual void Update() = 0;

  struct Slot {
    Tensor leaf;
    Tensor gradient;
  };

  Tensor values_;
  Tensor gradients_;
  Tensor working_copies_;
  Tensor learning_rate_;
  std::vector<Slot> slots_;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  std::optional<DType> working_type = std::nullopt;
};

// Kingma and Ba, 2015.
class Adam final : public Optimizer {
 public:
  explicit Adam(const std::vector<Parameter*>& parameters, const AdamOptions& options = {});

 private:
  void Update() override;
  void Apply() const;

  AdamOptions options_;
  Tensor mean_;
  Tensor variance_;
  Tensor mean_correction_;  // 1 - beta^t
  Tensor variance_correction_;
  std::optional<Sequence> recorded_;  // Of Apply, so that an eager step is fused too.
};

// Half a cosine wave, from `peak` at step 0 down to 0 at step `steps`.
double CosineDecay(double peak, int64_t step, int64_t steps);

}  // namespace cleat::nn
