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
  const Tensor gradient = old.grad();
  if (old.dtype() != dtype) {
    leaf = (is_copy ? NewLike(value, dtype) : value).RequireGrad(old.grad_buffer());
  } else if (!is_copy && old.block() != value.block()) {
    leaf = old.WithElements(value);
  }
  if (is_copy) Copy(leaf.Detach(), value.Detach());
  leaf.ReserveGrad(value.dtype());
  if (leaf.SharesGradWith(old)) return leaf;
  gradient.defined() ? leaf.SetGrad(gradient) : leaf.ClearGrad();
  if (!old.requires_grad()) leaf.Freeze();
  return leaf;
}

// Whether two leaves are one parameter: the same leaf, or leaves with the same elements that are
// tied through their gradients' buffers. Updating both would apply the sum of their gradients
// twice.
bool AreOne(const std::string& a_name, const Tensor& a, const std::string& b_name,
            const Tensor& b) {
  if (a.SharesGradWith(b)) return true;
  const Tensor da = a.grad_buffer();
  const Tensor db = da.defined() ? b.grad_buffer() : Tensor();
  if (!db.defined() || !Overlap(da.view(), db.view())) return false;
  const auto lies_as_its_gradient = [](const Tensor& x, const Tensor& dx) {
    return x.view().IsDense() && x.strides() == dx.strides();
  };
  const auto are_same = [](const Tensor& x, const Tensor& y) {
    return AreIdentical(x.view(), y.view());
  };
  Require((are_same(a, b) && are_same(da, db)) ||
              (lies_as_its_gradient(a, da) && lies_as_its_gradient(b, db) &&
               are_same(AsVector(a), AsVector(b)) && are_same(AsVector(da), AsVector(db))),
          "Optimizer: the gradients of {} and {} share memory, but they are not the same elements; "
          "list one parameter that covers both",
          a_name, b_name);
  return true;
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
  std::vector<size_t> slot_of;       // Layers that hold one leaf share a slot.
  std::vector<bool> keeps_its_leaf;  // So do tied leaves, but each layer keeps its own view.
  for (const Parameter* parameter : parameters) {
    const Tensor& value = parameter->value;
    Require(value.device() == device && value.dtype() == dtype,
            "Optimizer: parameters {} and {} differ in device or type", parameters[0]->name,
            parameter->name);
    const Tensor leaf = LeafOf(*parameter);
    const auto is_tied = [&](const Slot& slot) {
      return AreOne(slot.name, slot.leaf, parameter->name, leaf);
    };
    slot_of.push_back(std::ranges::find_if(slots_, is_tied) - slots_.begin());
    const bool is_known = slot_of.back() < slots_.size();
    keeps_its_leaf.push_back(is_known && !slots_[slot_of.back()].leaf.SharesGradWith(leaf));
    Require(
        !keeps_its_leaf.back() || (leaf.dtype() == dtype && working_dtype.value_or(dtype) == dtype),
        "Optimizer: {} is tied through its gradient's buffer, and would get a separate working "
        "copy; give both layers the same tensor",
        parameter->name);
    if (is_known) continue;
    slots_.push_back({parameter->name, value.Detach(), leaf});
  }
  if (working_dtype.value_or(dtype) != dtype) RequireApart("would get separate working copies");

  learning_rate_ = Tensor(device, {}, WideEnoughFor(dtype));
  SetLearningRate(learning_rate);
  steps_ = Zeros(device, {std::ssize(slots_)}, DType::kI64);
  MakeMoments();
  std::vector<Tensor> leaves;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (keeps_its_leaf[i]) continue;
    Slot& slot = slots_[slot_of[i]];
    if (slot_of[i] == leaves.size()) {
      slot.leaf = WorkingLeaf(*parameters[i], working_dtype.value_or(dtype));
      leaves.push_back(slot.leaf);
    }
    parameters[i]->working = slot.leaf;
    // It must not require a gradient that only its copy gets.
    parameters[i]->value = slot.leaf.dtype() == dtype ? slot.leaf : slot.values.Detach();
  }
  faults_.emplace(leaves);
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
    Require(block != next_block || !MayOverlap(slot->values.view(), next->values.view()),
            "Optimizer: parameters {} and {} share memory, and {}; to tie them, give both layers "
            "the same tensor",
            slot->name, next->name, reason);
  }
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
  faults_->Check();
  std::vector<Piece> pieces = WholePieces();
  const auto update = [&] { Apply(pieces, pieces, faults_->is_clear()); };
  if (Sequence::IsRecording()) return update();

  decltype(recorded_for_) places(slots_.size());
  for (auto& [number, gradients, begin] : pieces) {
    const auto place_of = [](const Tensor& x) {
      return decltype(places)::value_type(x.block(), x.offset());
    };
    Tensor& copy = slots_[number].gradient_copy;
    // A user who keeps gradients makes them move at every step, and a copy costs less than fusing.
    if (!copy.defined() && recorded_ && recorded_for_[number].first != nullptr &&
        recorded_for_[number] != place_of(gradients)) {
      copy = NewLike(gradients, gradients.dtype());
    }
    if (copy.defined()) gradients = Copy(copy, gradients);
    places[number] = place_of(gradients);
  }
  if (!recorded_ || places != recorded_for_) {
    Sequence sequence(learning_rate_.device());
    recorded_ = std::move(sequence.Record(update));
    recorded_for_ = std::move(places);
  }
  Submit(*recorded_, *learning_rate_.device());
}

void Optimizer::Apply(const std::vector<Piece>& trained, const std::vector<Piece>& pieces,
                      const Tensor& is_clear) const {
  const NoGradScope no_grad;
  const Tensor steps = Cast(steps_ + 1, learning_rate_.dtype());
  const std::vector<Tensor> coefficients = Coefficients(steps);
  for (size_t next = 0; next < trained.size();) {
    const size_t begin = trained[next].slot;
    size_t end = begin;
    while (next < trained.size() && trained[next].slot == end) ++next, ++end;
    const auto run_of = [&](const Tensor& x) { return Slice(x, 0, begin, end); };
    Add(run_of(steps_), run_of(is_clear), run_of(steps_));
  }
  for (const Piece& piece : pieces) {
    Part part{{}, {}, {}, ScalarAt(steps, piece.slot)};
    for (const Tensor& each : coefficients) part.coefficients.push_back(ScalarAt(each, piece.slot));
    UpdatePiece(piece, std::move(part), ScalarAt(is_clear, 0));
  }
}

void Optimizer::UpdatePiece(const Piece& piece, Part part, const Tensor& is_clear) const {
  const Slot& slot = slots_[piece.slot];
  const Tensor& gradients = piece.gradients;
  // As vectors, parameters of all shapes have one formula and one layout.
  const bool is_flat =
      piece.begin || (slot.values.view().IsDense() && gradients.strides() == slot.values.strides());
  const auto piece_of = [&, first = piece.begin.value_or(0)](const Tensor& x) {
    return is_flat ? Slice(AsVector(x), 0, first, first + gradients.count()) : x.Detach();
  };
  // The rule works on copies, which fusion keeps in registers.
  std::vector<std::pair<Tensor, Tensor>> drafts;
  const auto draft_of = [&](const Tensor& x) {
    const Tensor kept = piece_of(x);
    return drafts.emplace_back(kept, Copy(Tensor(x.device(), kept.shape(), x.dtype()), kept))
        .second;
  };
  part.gradients = Cast(piece.begin ? gradients : piece_of(gradients), learning_rate_.dtype());
  part.values = draft_of(slot.values);
  for (const Tensor& moment : slot.moments) part.moments.push_back(draft_of(moment));
  Update(part);
  for (const auto& [kept, draft] : drafts) Where(is_clear, draft, kept, kept);
  if (slot.leaf.dtype() != slot.values.dtype()) Copy(piece_of(slot.leaf), piece_of(slot.values));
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
  const Tensor steps =
      Tensor::FromVector(steps_.device(), steps_.ToVector<int64_t>(), steps_.shape());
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
  Copy(steps_, Tensor::FromVector(steps_.device(), counts, steps_.shape()));
}

}  // namespace cleat::nn
