#include "objects.h"

#include <algorithm>
#include <unordered_map>

#include "cleat/recording.h"

namespace cleat::python {
namespace {

// Python's tensors over each block. Guarded by the GIL.
struct Viewing {
  int count = 0;
  bool writes_through = false;
  bool was_made_channels_last = false;
  // Shared by the blocks that would be one in PyTorch.
  std::shared_ptr<const void> kin = nullptr;
  bool copies_a_gradient = false;  // Which its leaf holds, whether Python does or not.
};
using Viewers = std::unordered_map<const Block*, Viewing>;
Viewers& viewers = *new Viewers;
Viewers::node_type& spare_entry = *new Viewers::node_type;  // Saves each op an allocation.

bool IsChannelsLast(const Tensor& x) {
  return x.rank() == 4 && x.strides()[1] == 1 && x.shape()[1] > 1 &&
         x.shape()[2] * x.shape()[3] > 1;
}

Viewing& EntryFor(const Block* block) {
  if (spare_entry.empty()) return viewers[block];
  spare_entry.key() = block;
  auto outcome = viewers.insert(std::move(spare_entry));
  spare_entry = std::move(outcome.node);
  return outcome.position->second;
}

void Remember(const Tensor& tensor) {
  Viewing& entry = EntryFor(tensor.block());
  // The first tensor over a block is a function's result, not somebody's permutation of it.
  if (++entry.count == 1 && IsChannelsLast(tensor)) {
    entry.was_made_channels_last = tensor.block()->place() != Place::kBorrowed;
  }
}

void Forget(const Tensor& tensor) {
  const auto entry = viewers.find(tensor.block());
  if (--entry->second.count > 0) return;
  entry->second = {};
  spare_entry = viewers.extract(entry);
}

// Hangs on the recording, so that a thread that is handed its ThreadContext finds it too.
struct WithBlock final : HostEffect {
  std::weak_ptr<MovedTensors> sequence;
  uint64_t number = 0;  // Stays 0 in a recording that C++ has begun.
};

WithBlock& WithBlockOf(Recording& recording) { return recording.EffectOn<WithBlock>(nullptr); }

// Only while RecordingNumber() is not 0.
std::shared_ptr<MovedTensors> RecordedSequence() {
  return WithBlockOf(*Recording::Current()).sequence.lock();
}

uint64_t recordings = 0;  // Guarded by the GIL.

bool IsNumber(nb::handle object, const char* kind) {
  return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

}  // namespace

void NoteRecording(const std::shared_ptr<MovedTensors>& sequence) {
  WithBlock& block = WithBlockOf(*Recording::Current());
  block.sequence = sequence;
  block.number = ++recordings;
}

uint64_t RecordingNumber() {
  Recording* recording = Recording::Current();
  return recording != nullptr ? WithBlockOf(*recording).number : 0;
}

bool WasMadeChannelsLast(const Tensor& x) { return viewers.at(x.block()).was_made_channels_last; }

void NoteCopyForView(const Tensor& original, const Tensor& copy) {
  const auto source = viewers.find(original.block());
  if (source == viewers.end() || !source->second.was_made_channels_last) return;
  if (source->second.kin == nullptr) source->second.kin = std::make_shared<char>();
  Viewing& entry = viewers.at(copy.block());
  entry.kin = source->second.kin;
  entry.copies_a_gradient = source->second.writes_through;
}

bool IsWritable(const Tensor& x) {
  const Viewing& entry = viewers.at(x.block());
  return entry.kin.use_count() <= 1 && !entry.copies_a_gradient;
}

const Tensor& Written::get() const {
  if (is_writable_) return tensor_;
  throw InvalidArgument(
      "This write would not reach a tensor that shares its memory in PyTorch: view, reshape, "
      "flatten and contiguous have to copy a channels-last result, such as a convolution's. Write "
      "before that call, clone its result, or delete one of the two");
}

TensorObject::TensorObject(Tensor tensor)
    : tensor_(std::move(tensor)), made_in_recording_(RecordingNumber()) {
  Remember(tensor_);
  if (made_in_recording_ != 0) JoinRecording();
}

TensorObject::~TensorObject() { Forget(tensor_); }

nb::object TensorObject::Wrap(Tensor tensor) {
  static PyObject* type = nullptr;  // No initialiser, whose lock would be held during an import.
  if (type == nullptr) {
    type = nb::getattr(nb::module_::import_("cleat._tensor"), "Tensor").release().ptr();
  }
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<TensorObject>(object)) TensorObject(std::move(tensor));
  nb::inst_mark_ready(object);
  return object;
}

const Tensor& TensorObject::tensor() const {
  if (RecordingNumber() != 0) JoinRecording();
  return tensor_;
}

void TensorObject::JoinRecording() const {
  const std::shared_ptr<MovedTensors> current = RecordedSequence();
  std::erase_if(recorded_by_, [&](const std::weak_ptr<MovedTensors>& sequence) {
    return sequence.expired() || sequence.lock() == current;
  });
  recorded_by_.push_back(current);
}

void TensorObject::RequireRebindable() const {
  const uint64_t recording = RecordingNumber();
  if (recording == 0 || made_in_recording_ == recording) return;
  throw InvalidArgument(
      "This would give other memory to a tensor that a Sequence has recorded, which a run cannot "
      "repeat. `.data =`, `Module.to`, and an update in place that needs a gradient do that; copy "
      "into it under no_grad instead");
}

void TensorObject::Rebind(Tensor tensor) {
  RequireRebindable();
  for (const std::weak_ptr<MovedTensors>& sequence : recorded_by_) {
    const std::shared_ptr<MovedTensors> moved = sequence.lock();
    if (moved == nullptr || (RecordingNumber() != 0 && moved == RecordedSequence())) continue;
    const auto entry = moved->try_emplace(this, tensor_.Detach()).first;
    if (IsSameView(entry->second, tensor)) moved->erase(entry);
  }
  Remember(tensor);
  Forget(tensor_);
  std::swap(tensor_, tensor);  // Dropping the old one can run Python code.
}

void TensorObject::WriteThrough(bool for_views_too) {
  (for_views_too ? viewers[tensor_.block()].writes_through : writes_through_) = true;
}

bool TensorObject::writes_through() const {
  return writes_through_ || viewers[tensor_.block()].writes_through;
}

void TensorObject::Supersede(const Tensor& result) {
  Written(tensor_).get();
  if (writes_through()) {
    const Tensor target = tensor_.Detach();
    const WithoutGil released;
    Copy(target, result.Detach());
    return;
  }
  const char* obstacle = nullptr;
  if (tensor_.keeps_grad() && tensor_.requires_grad()) {
    obstacle = "is a leaf that requires a gradient; update it under no_grad";
  } else if (viewers[tensor_.block()].count > 1 || tensor_.block()->place() == Place::kBorrowed) {
    obstacle = "shares its memory with another; write y = x + ... instead, or use no_grad";
  } else if (RecordingNumber() == 0 &&
             !std::ranges::all_of(recorded_by_, &std::weak_ptr<MovedTensors>::expired)) {
    obstacle = "is one that a Sequence has recorded; write y = x + ... instead, or use no_grad";
  }
  if (obstacle != nullptr) {
    throw InvalidArgument(std::string("An update in place needs a gradient, but the tensor ") +
                          obstacle);
  }
  if (result.shape() != tensor_.shape()) {
    throw InvalidArgument("An update in place must keep the shape " + ToString(tensor_.shape()) +
                          ", got " + ToString(result.shape()));
  }
  Rebind(result);
}

Tensor Clone(const Tensor& x) {
  Tensor y = Copy(Tensor(x.device(), x.shape(), x.dtype()), x.Detach());
  if (!x.requires_grad()) return y;
  return WithGradient(y, {x}, [](const Tensor& dy) { return std::vector{dy}; });
}

bool IsSameView(const Tensor& a, const Tensor& b) {
  return a.block() == b.block() && a.offset() == b.offset() && a.dtype() == b.dtype() &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

std::optional<Operand> ToOperand(nb::handle object) noexcept try {
  if (PyFloat_Check(object.ptr()) != 0) return PyFloat_AsDouble(object.ptr());
  if (Tensor tensor; nb::try_cast(object, tensor)) return Operand(std::move(tensor));
  if (PyLong_Check(object.ptr()) != 0 || IsNumber(object, "Integral")) {
    const int64_t integer = PyLong_AsLongLong(object.ptr());
    if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return integer;
  }
  if (IsNumber(object, "Real")) return static_cast<double>(nb::float_(object));
  return std::nullopt;
} catch (const nb::python_error&) {
  return std::nullopt;
}

}  // namespace cleat::python
