// What Python's tensors and devices hold, and how arguments and results cross over.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "cleat/functions.h"
#include "cleat/sequence.h"
#include "interpreter.h"

namespace cleat::python {

using namespace nb::literals;

class TensorObject;

// The tensors of a sequence that have been given other memory, with what they were.
using MovedTensors = std::map<const TensorObject*, Tensor>;

// The base of cleat.Tensor. Calls take a copy of the handle, so it can be rebound under the GIL.
class TensorObject {
 public:
  explicit TensorObject(Tensor tensor);
  TensorObject(const TensorObject&) = delete;
  TensorObject& operator=(const TensorObject&) = delete;
  ~TensorObject();

  // A new instance of the package's subclass.
  static nb::object Wrap(Tensor tensor);

  const Tensor& tensor() const;

  // The same, for a use that is no part of a recording.
  const Tensor& unrecorded() const { return tensor_; }

  // Gives this object other memory, and tells the sequences that have recorded it. Throws in a
  // recording, unless it was made there.
  void Rebind(Tensor tensor);
  void RequireRebindable() const;

  // An update in place that needs a gradient: this object becomes `result`. Throws if somebody
  // could tell that from a write to its memory.
  void Supersede(const Tensor& result);

  // For `.data`, and for `.grad` and all views of it. Python drops such an object at once, so an
  // update has to reach the memory, and takes no gradient.
  void WriteThrough(bool for_views_too);
  bool writes_through() const;

 private:
  void JoinRecording() const;

  Tensor tensor_;
  uint64_t made_in_recording_;  // Its number, or 0.
  mutable std::vector<std::weak_ptr<MovedTensors>> recorded_by_;
  bool writes_through_ = false;
};

// Tells the recording that has just begun which sequence it is for, and gives it a number.
void NoteRecording(const std::shared_ptr<MovedTensors>& sequence);

// That of the calling thread's recording, from 1; otherwise 0.
uint64_t RecordingNumber();

// Where PyTorch's images would be row-major, cleat's results are channels-last, so what is a view
// there can be a copy here. A write would reach only one of the two, and is refused while Python
// holds the other. These three need the GIL.
bool WasMadeChannelsLast(const Tensor& x);
void NoteCopyForView(const Tensor& original, const Tensor& copy);
bool IsWritable(const Tensor& x);

// An argument that is written. Make it with the GIL.
class Written {
 public:
  Written() = default;
  explicit Written(Tensor tensor) : tensor_(std::move(tensor)), is_writable_(IsWritable(tensor_)) {}

  const Tensor& get() const;  // Throws unless it is writable.

 private:
  Tensor tensor_;
  bool is_writable_ = true;
};

// For binding a function that writes its first argument.
template <typename Result, typename... Rest>
auto Writing(Result (*function)(const Tensor&, Rest...)) {
  return [function](const Written& x, Rest... rest) { return function(x.get(), rest...); };
}

struct DeviceObject {
  std::shared_ptr<Device> device;
};

inline Tensor OrUndefined(const std::optional<Tensor>& tensor) { return tensor.value_or(Tensor()); }
inline Tensor OrUndefined(const std::optional<Written>& out) { return out ? out->get() : Tensor(); }

// A new row-major tensor with the same values. It passes gradients back.
Tensor Clone(const Tensor& x);

bool IsSameView(const Tensor& a, const Tensor& b);

// Takes a tensor, or a number of Python's or NumPy's.
std::optional<Operand> ToOperand(nb::handle object) noexcept;

// Waits for every open device.
void FinishDevices();

// Each file's part of the module.
void BindDevices(nb::module_& module);
void BindSubmission(nb::module_& module);
void BindTensor(nb::module_& module);
void BindFunctions(nb::module_& module);
void BindLayers(nb::module_& module);
void BindExchange(nb::module_& module);
void BindOptimizers(nb::module_& module);
void BindDist(nb::module_& module);
void BindTuning(nb::module_& module);
void BindJob(nb::module_& module);

}  // namespace cleat::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind's names

template <>
struct type_caster<cleat::Tensor> {
  NB_TYPE_CASTER(cleat::Tensor, const_name("cleat.Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    cleat::python::TensorObject* held = nullptr;
    if (!try_cast(source, held, /*convert=*/false) || held == nullptr) return false;
    value = held->tensor();
    return true;
  }

  static handle from_cpp(cleat::Tensor tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return cleat::python::TensorObject::Wrap(std::move(tensor)).release();
  }
};

template <>
struct type_caster<cleat::python::Written> {
  NB_TYPE_CASTER(cleat::python::Written, const_name("cleat.Tensor"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    type_caster<cleat::Tensor> tensor;
    if (!tensor.from_python(source, flags, cleanup)) return false;
    value = cleat::python::Written(std::move(tensor.value));
    return true;
  }
};

// The base of casters for arguments only. Their values need no default, and converting may throw.
template <typename T>
struct ArgumentCaster {
  using Value = T;
  template <typename>
  using Cast = T;
  template <typename>
  static constexpr bool can_cast() {
    return true;
  }
};

template <>
struct type_caster<cleat::Operand> : ArgumentCaster<cleat::Operand> {
  static constexpr auto Name = const_name("cleat.Tensor | float");

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return (operand = cleat::python::ToOperand(source)).has_value();
  }

  explicit operator cleat::Operand() { return *std::move(operand); }

  std::optional<cleat::Operand> operand;
};

template <>
struct type_caster<cleat::Shape> : ArgumentCaster<cleat::Shape> {
  static constexpr auto Name = const_name("int | collections.abc.Sequence[int]");

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyLong_Check(source.ptr()) == 0 && try_cast(source, sizes)) return true;
    sizes.resize(1);
    return try_cast(source, sizes[0]);
  }

  explicit operator cleat::Shape() const { return cleat::Shape(sizes); }

  std::vector<int64_t> sizes;
};

template <>
struct type_caster<cleat::Axes> : ArgumentCaster<cleat::Axes> {
  static constexpr auto Name = type_caster<cleat::Shape>::Name;

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (PyBool_Check(source.ptr())) return false;  // It was meant for another parameter.
    return (is_all = source.is_none()) || list.from_python(source, flags, cleanup);
  }

  explicit operator cleat::Axes() const {
    return is_all ? cleat::Axes() : cleat::Axes(static_cast<cleat::Shape>(list));
  }

  bool is_all = false;
  type_caster<cleat::Shape> list;
};

// NOLINTEND(readability-identifier-naming)

}  // namespace nanobind::detail
