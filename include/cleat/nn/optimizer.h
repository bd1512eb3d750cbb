// Optimizers, with the rules and defaults of PyTorch's.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cleat/fault_watch.h"
#include "cleat/functions.h"
#include "cleat/nn/layers.h"
#include "cleat/nn/schedule.h"
#include "cleat/sequence.h"

namespace cleat::nn {

// Updates parameters where they are, so views of them and ties between them hold. A step is fused
// into a few launches, however many parameters there are.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Updates the parameters that have a gradient. If the device has met a label or index out of
  // range since the last step, it changes nothing, and the next wait throws; see FaultWatch.
  void Step();

  // Forgets the gradients, to which Backward would otherwise add.
  void ClearGrad();

  // The gradients that there are: for ClipNorm, or to scale or exchange them.
  std::vector<Tensor> Gradients() const;

  // Also holds for steps that were recorded earlier, so call it outside Sequence::Record.
  void SetLearningRate(double rate);

  // What it remembers of each parameter, under the parameter's name and PyTorch's: "0.weight.step",
  // "0.weight.exp_avg", ... The moments are views. It waits.
  std::map<std::string, Tensor> State() const;

  // Copies such a state in, from any device. Throws InvalidArgument, with nothing changed, if a
  // tensor is missing or has another shape.
  void LoadState(const std::map<std::string, Tensor>& state);

 protected:
  // A parameter, or a piece of one. All but the scalars have one shape.
  struct Part {
    Tensor values;
    Tensor gradients;
    std::vector<Tensor> moments;
    Tensor step;  // A scalar that counts from 1.
    std::vector<Tensor> coefficients = {};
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
  friend class Trainer;

  // Writes the new values and moments. It is called under Sequence::Record, so it is fused. It
  // must treat each element by itself.
  virtual void Update(const Part& part) const = 0;

  // What depends on the step alone. `steps` has one for each parameter, and so does each result.
  // Update gets the parameter's own, as scalars.
  virtual std::vector<Tensor> Coefficients(const Tensor& /*steps*/) const { return {}; }

  struct Slot {
    std::string name;
    Tensor values;
    Tensor leaf;  // The values themselves, or their working copy.
    std::vector<Tensor> moments = {};
    Tensor gradient_copy = {};  // For eager steps, once the gradient has changed its place.
  };

  // Elements of a slot, with their gradients. With a `begin`, those are a vector, for as many
  // elements in memory order from there on. Without one, it is the whole slot.
  struct Piece {
    size_t slot;
    Tensor gradients;
    std::optional<int64_t> begin = std::nullopt;
  };

  void MakeMoments();
  void RequireApart(std::string_view reason) const;
  std::vector<Piece> WholePieces() const;
  // Counts a step for the slots of `trained`, and updates the `pieces`, where `is_clear`.
  void Apply(const std::vector<Piece>& trained, const std::vector<Piece>& pieces,
             const Tensor& is_clear) const;
  void UpdatePiece(const Piece& piece, Part part, const Tensor& is_clear) const;

  std::vector<Slot> slots_;
  std::vector<std::string> moment_names_;
  Tensor steps_;  // Taken by each slot.
  Tensor learning_rate_;
  std::optional<FaultWatch> faults_;
  std::optional<Sequence> recorded_;  // So that an eager step is fused too.
  std::vector<std::pair<const Block*, int64_t>> recorded_for_;  // Where each gradient was.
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
  std::vector<Tensor> Coefficients(const Tensor& steps) const override;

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
