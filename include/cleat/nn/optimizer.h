// Optimizers, with the rules and defaults of PyTorch's.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cleat/functions.h"
#include "cleat/nn/layers.h"
#include "cleat/nn/schedule.h"
#include "cleat/sequence.h"

namespace cleat::nn {

// Moves the values of its parameters into one flat tensor and their gradients into another, so that
// a step is one pass however many there are. Layers follow, because it rebinds their Parameters.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Updates the parameters that have a gradient.
  void Step();

  // Forgets the gradients, to which Backward would otherwise add.
  void ClearGrad();

  // The gradients that there are, as a few vectors: for ClipNorm, or to scale or exchange them.
  std::vector<Tensor> Gradients() const;

  // Also holds for steps that were recorded earlier, so call it outside Sequence::Record.
  void SetLearningRate(double rate);

  // What it remembers of each parameter, under the parameter's name and PyTorch's: "0.weight.step",
  // "0.weight.exp_avg", ... The moments are views. It waits.
  std::map<std::string, Tensor> State() const;

  // Copies such a state in, from any device. Load it before recording a step. Throws
  // InvalidArgument, with nothing changed, if a tensor is missing or has another shape.
  void LoadState(const std::map<std::string, Tensor>& state);

 protected:
  // Neighbouring parameters that have taken the same steps, as vectors.
  struct Part {
    Tensor values;
    Tensor gradients;
    std::vector<Tensor> moments;
    Tensor step;  // A scalar that counts from 1.
  };

  // The parameters share a device and a type. With a `working_dtype`, layers compute with copies in
  // that type, while values and gradients keep theirs. Each element gets the `moments` that are
  // named, which start at 0. Throws InvalidArgument if there are no parameters or one is repeated,
  // and under Sequence::Record.
  Optimizer(const std::vector<Parameter*>& parameters, double learning_rate,
            std::optional<DType> working_dtype, std::vector<std::string> moments);

  const Tensor& learning_rate() const { return learning_rate_; }

 private:
  friend class Replicas;

  // Writes the new values and moments. It is called under Sequence::Record, so it is fused. It
  // must treat each element by itself, since a part may hold several parameters, or a piece of one.
  virtual void Update(const Part& part) const = 0;

  struct Slot {
    std::string name;
    Tensor leaf;
    int64_t begin;  // In the flat tensors.
    int64_t end;
    bool starts_part = false;  // Whether its steps may differ from those of the one before.
  };

  struct Range {
    bool empty() const { return begin >= end; }
    Range Within(Range other) const {
      return {std::max(begin, other.begin), std::min(end, other.end)};
    }

    int64_t begin;
    int64_t end;
  };

  std::vector<bool> NoteGradients();  // Whether each slot has one.
  void UpdateParts(const std::vector<bool>& has_gradient, const std::vector<Range>& only) const;

  std::vector<Slot> slots_;
  std::vector<std::string> moment_names_;
  Part whole_;
  Tensor steps_;  // One for each slot, or -1 if it has taken those of the slot before.
  Tensor working_copies_;
  Tensor learning_rate_;
  std::optional<Sequence> recorded_;  // So that an eager step is fused too.
  std::vector<bool> recorded_for_;
};

// In all of these, `weight_decay` times the value is added to the gradient.

struct SgdOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  std::optional<DType> working_dtype = std::nullopt;
};

class Sgd final : public Optimizer {
 public:
  explicit Sgd(const std::vector<Parameter*>& parameters, const SgdOptions& options = {});

 private:
  void Update(const Part& part) const override;

  SgdOptions options_;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;  // AdamW: the decay shrinks the value instead.
  std::optional<DType> working_dtype = std::nullopt;
};

// Kingma and Ba, 2015.
class Adam final : public Optimizer {
 public:
  explicit Adam(const std::vector<Parameter*>& parameters, const AdamOptions& options = {});

 private:
  void Update(const Part& part) const override;

  AdamOptions options_;
};

struct RmsPropOptions {
  double learning_rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
  std::optional<DType> working_dtype = std::nullopt;
};

class RmsProp final : public Optimizer {
 public:
  explicit RmsProp(const std::vector<Parameter*>& parameters, const RmsPropOptions& options = {});

 private:
  void Update(const Part& part) const override;

  RmsPropOptions options_;
};

struct AdagradOptions {
  double learning_rate = 1e-2;
  double epsilon = 1e-10;
  double weight_decay = 0;
  std::optional<DType> working_dtype = std::nullopt;
};

class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(const std::vector<Parameter*>& parameters, const AdagradOptions& options = {});

 private:
  void Update(const Part& part) const override;

  AdagradOptions options_;
};

struct AdadeltaOptions {
  double learning_rate = 1;
  double rho = 0.9;
  double epsilon = 1e-6;
  double weight_decay = 0;
  std::optional<DType> working_dtype = std::nullopt;
};

class Adadelta final : public Optimizer {
 public:
  explicit Adadelta(const std::vector<Parameter*>& parameters, const AdadeltaOptions& options = {});

 private:
  void Update(const Part& part) const override;

  AdadeltaOptions options_;
};

// Scales the gradients together so that their Euclidean norm is at most `most`, and returns the
// norm that they had. They share a device, and there is at least one. It does not wait.
Tensor ClipNorm(const std::vector<Tensor>& gradients, double most);

}  // namespace cleat::nn
