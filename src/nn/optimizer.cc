// What all optimizers share: the flat tensors, and which parts of them a step updates.
#include "cleat/nn/optimizer.h"

#include <cmath>
#include <set>
#include <utility>

#include "require.h"
#include "submit.h"

namespace cleat::nn {
namespace {

// Each parameter starts on a boundary that suits vector loads and tensor cores.
int64_t PaddedCount(const Parameter& parameter) {
  constexpr int64_t kAlignment = 64;
  return (parameter.value.count() + kAlignment - 1) / kAlignment * kAlignment;
}

Tensor ShapedPart(const Tensor& flat, int64_t begin, const Shape& shape) {
  return Reshape(Slice(flat, 0, begin, begin + shape.count()), shape);
}

// The same with the shape of `like`, and channels-last if it is, as a convolution's weights should
// be.
Tensor PartLike(const Tensor& flat, int64_t begin, const Tensor& like) {
  const Shape& shape = like.shape();
  if (like.rank() != 4 || like.strides()[1] != 1) return ShapedPart(flat, begin, shape);
  return Permute(ShapedPart(flat, begin, {shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

DType WideEnoughFor(DType dtype) { return CommonType(dtype, DType::kF32); }

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter*>& parameters, double learning_rate,
                     std::optional<DType> working_dtype, std::vector<std::string> moments)
    : moment_names_(std::move(moments)) {
  Require(!Sequence::IsRecording(), "Optimizer: make it before recording, or each run starts anew");
  Require(!parameters.empty(), "Optimizer: there are no parameters");
  Require(std::set(parameters.begin(), parameters.end()).size() == parameters.size(),
          "Optimizer: a parameter is listed twice");
  const std::shared_ptr<Device> device = parameters[0]->value.device();
  const DType dtype = parameters[0]->value.dtype();
  Require(IsFloating(dtype) && IsFloating(working_dtype.value_or(dtype)),
          "Optimizer: needs floating-point parameters");
  int64_t total = 0;
  for (const Parameter* parameter : parameters) {
    Require(parameter->value.device() == device && parameter->value.dtype() == dtype,
            "Optimizer: parameters {} and {} differ in device or type", parameters[0]->name,
            parameter->name);
    total += PaddedCount(*parameter);
  }
  learning_rate_ = Tensor(device, {}, WideEnoughFor(dtype));
  SetLearningRate(learning_rate);
  whole_ = {Zeros(device, {total}, dtype), Zeros(device, {total}, dtype), {}, {}};
  steps_ = Fill(Tensor(device, {std::ssize(parameters)}, DType::kI64), -1);
  Fill(Slice(steps_, 0, 0, 1), 0);
  while (whole_.moments.size() < moment_names_.size()) {
    whole_.moments.push_back(Zeros(device, {total}, WideEnoughFor(dtype)));
  }
  if (working_dtype.value_or(dtype) != dtype) {
    working_copies_ = Tensor(device, {total}, *working_dtype);
  }

  int64_t begin = 0;
  for (Parameter* parameter : parameters) {
    const Parameter old = *parameter;
    const auto part_of = [&](const Tensor& flat) { return PartLike(flat, begin, old.value); };
    parameter->value = Copy(part_of(whole_.values), old.value.Detach());
    Tensor leaf = working_copies_.defined() ? part_of(working_copies_) : parameter->value;
    const bool was_leaf = old.working.defined() && old.working.keeps_grad();
    const bool was_frozen = was_leaf && !old.working.requires_grad();
    const Tensor gradient = was_leaf ? old.working.grad() : Tensor();
    // So that a graph from before this still leads to it.
    if (was_leaf && old.working.dtype() == leaf.dtype()) leaf = old.working.WithElements(leaf);
    if (!working_copies_.defined()) parameter->value = leaf;
    parameter->working = leaf.RequireGrad(part_of(whole_.gradients));
    if (gradient.defined()) leaf.SetGrad(gradient);
    if (was_frozen) leaf.Freeze();
    slots_.push_back({old.name, leaf, begin, begin + PaddedCount(old)});
    begin = slots_.back().end;
  }
  if (working_copies_.defined()) Copy(working_copies_, whole_.values);
}

std::vector<bool> Optimizer::NoteGradients() {
  std::vector<bool> has_gradient(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    has_gradient[i] = slots_[i].leaf.grad().defined();
    slots_[i].starts_part |= i > 0 && has_gradient[i] != has_gradient[i - 1];
  }
  return has_gradient;
}

void Optimizer::Step() {
  const std::vector<bool> has_gradient = NoteGradients();
  const auto update = [&] { UpdateParts(has_gradient, {{0, slots_.back().end}}); };
  if (Sequence::IsRecording()) return update();
  if (has_gradient != recorded_for_) {
    Sequence sequence(learning_rate_.device());
    recorded_ = std::move(sequence.Record(update));
    recorded_for_ = has_gradient;
  }
  Submit(*recorded_, *learning_rate_.device());
}

void Optimizer::UpdateParts(const std::vector<bool>& has_gradient,
                            const std::vector<Range>& only) const {
  // A part that has just split off learns its count on the device, where a recording can repeat it.
  Tensor before = ShapedPart(steps_, 0, {});
  for (int64_t i = 1; i < std::ssize(slots_); ++i) {
    if (!slots_[i].starts_part) continue;
    const Tensor own = ShapedPart(steps_, i, {});
    before = Where(Less(own, 0), before, own, own);
  }
  for (int64_t first = 0, last = 0; first < std::ssize(slots_); first = ++last) {
    while (last + 1 < std::ssize(slots_) && !slots_[last + 1].starts_part) ++last;
    if (!has_gradient[first]) continue;
    const DType wide = learning_rate_.dtype();
    const Tensor count = ShapedPart(steps_, first, {});
    const Tensor step = Cast(Add(count, 1, count), wide);
    for (const Range& allowed : only) {
      const Range range = allowed.Within({slots_[first].begin, slots_[last].end});
      if (range.empty()) continue;
      const auto part_of = [&](const Tensor& flat) {
        return Slice(flat, 0, range.begin, range.end);
      };
      Part part{part_of(whole_.values), Cast(part_of(whole_.gradients), wide), {}, step};
      for (const Tensor& moment : whole_.moments) part.moments.push_back(part_of(moment));
      Update(part);
      if (working_copies_.defined()) Copy(part_of(working_copies_), part.values);
    }
  }
}

void Optimizer::ClearGrad() {
  for (const Slot& slot : slots_) slot.leaf.ClearGrad();
}

std::vector<Tensor> Optimizer::Gradients() const {
  std::vector<Tensor> runs;
  for (size_t first = 0, last = 0; first < slots_.size(); first = ++last) {
    if (!slots_[first].leaf.grad().defined()) continue;
    while (last + 1 < slots_.size() && slots_[last + 1].leaf.grad().defined()) ++last;
    runs.push_back(Slice(whole_.gradients, 0, slots_[first].begin, slots_[last].end));
  }
  return runs;
}

void Optimizer::SetLearningRate(double rate) {
  Require(rate >= 0 && std::isfinite(rate),
          "Optimizer: the learning rate must be finite and not negative, got {}", rate);
  Fill(learning_rate_, rate);
}

std::map<std::string, Tensor> Optimizer::State() const {
  std::vector<int64_t> counts = steps_.ToVector<int64_t>();
  for (size_t i = 1; i < counts.size(); ++i) counts[i] = counts[i] < 0 ? counts[i - 1] : counts[i];
  const Tensor steps = Tensor::FromVector(steps_.device(), counts, steps_.shape());
  std::map<std::string, Tensor> state;
  for (int64_t i = 0; i < std::ssize(slots_); ++i) {
    const Slot& slot = slots_[i];
    Require(state.emplace(slot.name + ".step", ShapedPart(steps, i, {})).second,
            "Optimizer: two parameters are named \"{}\"", slot.name);
    for (size_t moment = 0; moment < moment_names_.size(); ++moment) {
      state[slot.name + "." + moment_names_[moment]] =
          PartLike(whole_.moments[moment], slot.begin, slot.leaf);
    }
  }
  return state;
}

void Optimizer::LoadState(const std::map<std::string, Tensor>& state) {
  const std::map<std::string, Tensor> own = State();
  for (const auto& [name, tensor] : own) {
    Require(state.contains(name), "Optimizer: the state has no \"{}\"", name);
    Require(state.at(name).shape() == tensor.shape(),
            "Optimizer: \"{}\" must have shape {}, got {}", name, ToString(tensor.shape()),
            ToString(state.at(name).shape()));
  }
  std::vector<int64_t> counts;
  for (const Slot& slot : slots_) {
    counts.push_back(state.at(slot.name + ".step").Item<int64_t>());
    Require(counts.back() >= 0, "Optimizer: \"{}.step\" is negative", slot.name);
  }
  for (const auto& [name, tensor] : own) Copy(tensor, state.at(name).Detach());
  for (size_t i = slots_.size() - 1; i > 0; --i) {
    slots_[i].starts_part = counts[i] != counts[i - 1];
    if (!slots_[i].starts_part) counts[i] = -1;
  }
  Copy(steps_, Tensor::FromVector(steps_.device(), counts, steps_.shape()));
  recorded_for_.clear();
}

}  // namespace cleat::nn
