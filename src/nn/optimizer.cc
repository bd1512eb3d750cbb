// What all optimizers share: their state, and which parameters a step updates.
#include "cleat/nn/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "layout.h"
#include "require.h"
#include "submit.h"

namespace cleat::nn {
namespace {

// Each parameter's moments start on a boundary that suits vector loads.
int64_t PaddedCount(const Tensor& values) {
  constexpr int64_t kAlignment = 64;
  return (values.count() + kAlignment - 1) / kAlignment * kAlignment;
}

Tensor ScalarAt(const Tensor& vector, int64_t i) { return Reshape(Slice(vector, 0, i, i + 1), {}); }

DType WideEnoughFor(DType dtype) { return CommonType(dtype, DType::kF32); }

Tensor LeafOf(const Parameter& parameter) {
  return parameter.working.defined() && parameter.working.keeps_grad() ? parameter.working
                                                                       : parameter.value;
}

// The leaf that layers compute with from now on. It takes over from the one before.
Tensor WorkingLeaf(const Parameter& parameter, DType dtype) {
  const Tensor& value = parameter.value;
  const Tensor old = LeafOf(parameter);
  if (!old.keeps_grad()) old.RequireGrad();
  const bool is_copy = dtype != value.dtype();
  Tensor leaf = old;
  if (old.dtype() != dtype) {
    leaf = (is_copy ? NewLike(value, dtype) : value).RequireGrad();
  } else if (!is_copy && old.block() != value.block()) {
    leaf = old.WithElements(value);
  }
  if (is_copy) Copy(leaf.Detach(), value.Detach());
  leaf.ReserveGrad(value.dtype());
  if (leaf.SharesGradWith(old)) return leaf;
  old.grad().defined() ? leaf.SetGrad(old.grad()) : leaf.ClearGrad();
  if (!old.requires_grad()) leaf.Freeze();
  return leaf;
}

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
  std::vector<size_t> slot_of;  // Layers that hold one leaf share a slot.
  for (const Parameter* parameter : parameters) {
    const Tensor& value = parameter->value;
    Require(value.device() == device && value.dtype() == dtype,
            "Optimizer: parameters {} and {} differ in device or type", parameters[0]->name,
            parameter->name);
    const Tensor leaf = LeafOf(*parameter);
    const auto is_tied = [&](const Slot& slot) { return slot.leaf.SharesGradWith(leaf); };
    slot_of.push_back(std::ranges::find_if(slots_, is_tied) - slots_.begin());
    if (slot_of.back() < slots_.size()) continue;
    slots_.push_back({parameter->name, value.Detach(), leaf});
  }
  if (working_dtype.value_or(dtype) != dtype) RequireApart("would get separate working copies");

  learning_rate_ = Tensor(device, {}, WideEnoughFor(dtype));
  SetLearningRate(learning_rate);
  faults_.emplace(device);
  counts_alone_ = std::make_shared<std::vector<bool>>(slots_.size());
  counts_alone_->front() = true;
  steps_ = Fill(Tensor(device, {std::ssize(slots_)}, DType::kI64), -1);
  Fill(ScalarAt(steps_, 0), 0);
  MakeMoments();
  for (size_t i = 0, made = 0; i < parameters.size(); ++i) {
    Slot& slot = slots_[slot_of[i]];
    if (slot_of[i] == made) {
      slots_[made++].leaf = WorkingLeaf(*parameters[i], working_dtype.value_or(dtype));
    }
    parameters[i]->working = slot.leaf;
    // It must not require a gradient that only its copy gets.
    parameters[i]->value = slot.leaf.dtype() == dtype ? slot.leaf : slot.values.Detach();
  }
}

// Neighbours share a block, since each block is one more argument for a launch.
void Optimizer::MakeMoments() {
  constexpr int64_t kLargestSharedBlock = 1 << 24;
  std::vector<Slot*> owners;
  for (Slot& slot : slots_) owners.insert(owners.end(), moment_names_.size(), &slot);
  for (size_t next = 0; next < owners.size();) {
    int64_t total = PaddedCount(owners[next]->values);
    size_t end = next + 1;
    while (end < owners.size() && total + PaddedCount(owners[end]->values) <= kLargestSharedBlock) {
      total += PaddedCount(owners[end++]->values);
    }
    const Tensor shared = Zeros(learning_rate_.device(), {total}, learning_rate_.dtype());
    for (int64_t begin = 0; next < end; begin += PaddedCount(owners[next++]->values)) {
      owners[next]->moments.push_back(PartLike(shared, begin, owners[next]->values));
    }
  }
}

void Optimizer::RequireApart(std::string_view reason) const {
  std::vector<std::tuple<const Block*, int64_t, const Slot*>> starts;
  for (const Slot& slot : slots_) {
    if (slot.values.count() > 0)
      starts.emplace_back(slot.values.block(), slot.values.offset(), &slot);
  }
  std::ranges::sort(starts);
  for (size_t i = 1; i < starts.size(); ++i) {
    const auto& [block, offset, slot] = starts[i - 1];
    const auto& [next_block, next_offset, next] = starts[i];
    Require(block != next_block || offset + Extent(slot->values) <= next_offset,
            "Optimizer: parameters {} and {} share memory, and {}; to tie them, give both layers "
            "the same tensor",
            slot->name, next->name, reason);
  }
}

Tensor Optimizer::CheckForFaults() {
  std::vector<Tensor> leaves;
  leaves.reserve(slots_.size());
  for (const Slot& slot : slots_) leaves.push_back(slot.leaf);
  return faults_->IsClear(leaves);
}

std::vector<Optimizer::Piece> Optimizer::WholePieces() const {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (const Tensor gradient = slots_[i].leaf.grad(); gradient.defined()) {
      pieces.push_back({i, gradient});
    }
  }
  return pieces;
}

void Optimizer::Step() {
  const auto update = [&] { Apply(WholePieces(), CheckForFaults()); };
  if (Sequence::IsRecording()) return update();
  decltype(recorded_for_) places(slots_.size());
  for (const Piece& piece : WholePieces()) {
    places[piece.slot] = {piece.gradients.block(), piece.gradients.offset()};
  }
  if (places != recorded_for_ || recorded_->IsStale()) {
    recorded_for_.clear();
    recorded_.emplace(learning_rate_.device()).Record(update);
    recorded_for_ = std::move(places);
  }
  Submit(*recorded_, *learning_rate_.device());
}

std::vector<Optimizer::Part> Optimizer::CountStep(const Tensor& is_clear) {
  std::vector<bool>& counts_alone = *counts_alone_;
  const auto has_gradient = [&](size_t i) { return slots_[i].leaf.grad().defined(); };
  // A slot that has just split off learns its count on the device, where a recording can repeat it.
  Tensor before = ScalarAt(steps_, 0);
  for (size_t i = 1; i < slots_.size(); ++i) {
    counts_alone[i] = counts_alone[i] || has_gradient(i) != has_gradient(i - 1);
    if (!counts_alone[i]) continue;
    const Tensor own = ScalarAt(steps_, static_cast<int64_t>(i));
    before = Where(Less(own, 0), before, own, own);
  }
  Sequence::Assume(this, "some of an optimizer's parameters have taken other steps than the rest",
                   [now = counts_alone_, then = counts_alone] { return *now == then; });

  std::vector<Part> scalars(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!counts_alone[i]) {
      scalars[i] = scalars[i - 1];
    } else if (has_gradient(i)) {
      const Tensor count = ScalarAt(steps_, static_cast<int64_t>(i));
      scalars[i].step = Cast(count + 1, learning_rate_.dtype());
      Add(count, is_clear, count);
      scalars[i].coefficients = Coefficients(scalars[i].step);
    }
  }
  return scalars;
}

void Optimizer::Apply(const std::vector<Piece>& pieces, const Tensor& is_clear) {
  const NoGradScope no_grad;
  const std::vector<Part> scalars = CountStep(is_clear);
  for (const auto& [number, gradients, begin] : pieces) {
    const Slot& slot = slots_[number];
    // As vectors, parameters of all shapes have one formula and one layout.
    const bool is_flat =
        begin || (IsDense(slot.values) && gradients.strides() == slot.values.strides());
    const auto piece_of = [&, first = begin.value_or(0),
                           count = gradients.count()](const Tensor& x) {
      return is_flat ? Slice(AsVector(x), 0, first, first + count) : x.Detach();
    };
    // The rule works on copies, which fusion keeps in registers.
    std::vector<std::pair<Tensor, Tensor>> drafts;
    const auto draft_of = [&](const Tensor& x) {
      const Tensor kept = piece_of(x);
      return drafts.emplace_back(kept, Copy(Tensor(x.device(), kept.shape(), x.dtype()), kept))
          .second;
    };
    Part part = scalars[number];
    part.gradients = Cast(begin ? gradients : piece_of(gradients), learning_rate_.dtype());
    part.values = draft_of(slot.values);
    for (const Tensor& moment : slot.moments) part.moments.push_back(draft_of(moment));
    Update(part);
    for (const auto& [kept, draft] : drafts) Where(is_clear, draft, kept, kept);
    if (slot.leaf.dtype() != slot.values.dtype()) Copy(piece_of(slot.leaf), piece_of(slot.values));
  }
}

void Optimizer::ClearGrad() {
  for (const Slot& slot : slots_) slot.leaf.ClearGrad();
}

std::vector<Tensor> Optimizer::Gradients() const {
  std::vector<Tensor> gradients;
  for (const Piece& piece : WholePieces()) gradients.push_back(piece.gradients);
  return gradients;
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
    Require(state.emplace(slot.name + ".step", ScalarAt(steps, i)).second,
            "Optimizer: two parameters are named \"{}\"", slot.name);
    for (size_t moment = 0; moment < moment_names_.size(); ++moment) {
      state[slot.name + "." + moment_names_[moment]] = slot.moments[moment].Detach();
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
  std::vector<bool>& counts_alone = *counts_alone_;
  for (size_t i = slots_.size() - 1; i > 0; --i) {
    counts_alone[i] = counts_alone[i] || counts[i] != counts[i - 1];
    if (!counts_alone[i]) counts[i] = -1;
  }
  Copy(steps_, Tensor::FromVector(steps_.device(), counts, steps_.shape()));
}

}  // namespace cleat::nn
