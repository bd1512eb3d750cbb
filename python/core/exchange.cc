// Tensors to and from other libraries, and files. nanobind speaks DLPack and the buffer protocol.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "cleat/files.h"
#include "cleat/opencl_device.h"
#include "objects.h"

namespace cleat::python {
namespace {

using Array = nb::ndarray<nb::ro>;
using Path = std::filesystem::path;

constexpr int kHost = nb::device::cpu::value;
constexpr int kPinnedByCuda = nb::device::cuda_host::value;
constexpr int kOpencl = nb::device::opencl::value;

nb::dlpack::dtype DlpackType(DType dtype) {
  return {DTypeInfoOf(dtype).dlpack, static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

// Waits, because the consumer knows nothing of our streams.
void* SettledHandle(const Tensor& x) {
  const WithoutGil released;
  Block* block = x.block();
  if (block->place() != Place::kDevice) {
    return static_cast<std::byte*>(block->shared_data()) + x.offset() * SizeOf(x.dtype());
  }
  x.device()->Sync();
  void* buffer = nullptr;
  x.device()->Exec([&](Context* context) { buffer = context->buffer(block); }, {block}, {});
  return buffer;
}

// An object with __dlpack__ and, for host memory, the buffer protocol.
nb::object Export(const Tensor& x) {
  const bool is_buffer = x.block()->place() == Place::kDevice;
  const std::vector<size_t> shape(x.shape().begin(), x.shape().end());
  return nb::ndarray<nb::array_api>(
             SettledHandle(x), shape.size(), shape.data(), nb::cast(x.Detach()),
             x.strides().begin(), DlpackType(x.dtype()), is_buffer ? kOpencl : kHost,
             is_buffer ? x.device()->id() : 0, '\0', is_buffer ? x.offset() * SizeOf(x.dtype()) : 0)
      .cast(nb::rv_policy::reference);
}

// nanobind sets the flag only for copies of its own. Capsules without a version have no flags.
void FlagAsCopied(const nb::capsule& capsule) {
  struct VersionedHead {
    std::array<uint32_t, 2> version;
    void* context;
    void* deleter;
    uint64_t flags;
  };
  constexpr uint64_t kIsCopied = 2;
  if (std::string_view(capsule.name()) != "dltensor_versioned") return;
  static_cast<VersionedHead*>(capsule.data())->flags |= kIsCopied;
}

// Nothing if no tensor has this layout.
std::optional<Tensor> Over(const Array& array, const std::shared_ptr<Device>& device) {
  const auto* type = std::ranges::find_if(
      kDTypes, [&](const DTypeInfo& each) { return DlpackType(each.dtype) == array.dtype(); });
  if (type == kDTypes.end()) return std::nullopt;
  const DType dtype = type->dtype;
  const Shape shape(std::span(array.shape_ptr(), array.ndim()));
  if (shape.count() == 0) return Tensor(device, shape, dtype);
  Strides strides(std::span(array.stride_ptr(), array.ndim()));
  size_t extent = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (strides[axis] < 0 && shape[axis] > 1) return std::nullopt;
    strides[axis] = std::abs(strides[axis]);
    extent += (shape[axis] - 1) * strides[axis];
  }
  const size_t size = SizeOf(dtype);
  const bool is_buffer = array.device_type() == kOpencl;
  const size_t start = is_buffer ? array.byte_offset() : reinterpret_cast<uintptr_t>(array.data());
  if (start % size != 0) return std::nullopt;

  auto* opencl = dynamic_cast<OpenclDevice*>(device.get());
  if (is_buffer != (opencl != nullptr)) {
    throw nb::buffer_error(is_buffer ? "The array is an OpenCL buffer; name its device"
                                     : "The array is in the host's memory, not the device's");
  }
  const auto release = [owner = DroppedWithGil(array)] {};
  Block* block = is_buffer
                     ? opencl->WrapBuffer(static_cast<_cl_mem*>(array.data_handle()), release)
                     : device->BorrowBlock(const_cast<void*>(array.data()), extent * size, release);
  const std::shared_ptr<Block> ours(block, [&](Block* kept) { device->FreeBlock(kept); });
  return Tensor::OverBlock(device, block, shape, dtype,
                           is_buffer ? static_cast<int64_t>(start / size) : 0, strides);
}

// A tensor over the memory of `source`, and whether that may be written.
std::optional<std::pair<Tensor, bool>> Borrow(
    nb::handle source, const nb::typed<nb::callable, DeviceObject(int)>& device_with_id) {
  nb::ndarray<> writable;
  Array array;
  if (nb::try_cast(source, writable, /*convert=*/false)) {
    array = Array(writable);
  } else if (!nb::try_cast(source, array, /*convert=*/false)) {
    return std::nullopt;
  }
  const int type = array.device_type();
  if (type != kHost && type != kPinnedByCuda && type != kOpencl) {
    throw nb::buffer_error("The array is not in host or OpenCL memory; move it to the CPU first");
  }
  const nb::object device =
      CallPython(device_with_id, nb::int_(type == kOpencl ? array.device_id() : -1));
  const std::optional<Tensor> tensor = Over(array, nb::cast<DeviceObject&>(device).device);
  if (!tensor) return std::nullopt;
  return std::pair(*tensor, writable.is_valid());
}

}  // namespace

void BindExchange(nb::module_& module) {
  using On = const DeviceObject&;
  module.def("export", Export, nb::sig("def export(x: cleat.Tensor, /) -> typing.Any"));
  module.def("flag_as_copied", FlagAsCopied,
             nb::sig("def flag_as_copied(capsule: object, /) -> None"));
  module.def("borrow", Borrow, "source"_a.none(), "device_with_id"_a);
  module.def(
      "load_safetensors",
      [](On on, const Path& path) {
        Safetensors contents = LoadSafetensors(on.device, path);
        return std::pair(std::move(contents.tensors), std::move(contents.metadata));
      },
      kWithoutGil);
  module.def(
      "save_safetensors",
      [](const Path& path, const std::map<std::string, Tensor>& tensors,
         const std::map<std::string, std::string>& metadata) {
        SaveSafetensors(path, {tensors, metadata});
      },
      kWithoutGil);
  module.def(
      "load_npy", [](On on, const Path& path) { return LoadNpy(on.device, path); }, kWithoutGil);
  module.def("save_npy", SaveNpy, kWithoutGil);
  nb::class_<TensorFile>(module, "TensorFile")
      .def(nb::init<const Path&, const std::string&>(), kWithoutGil)
      .def_prop_ro("shape",
                   [](const TensorFile& self) {
                     return std::vector(self.shape().begin(), self.shape().end());
                   })
      .def(
          "load", [](const TensorFile& self, On on) { return self.Load(on.device); }, kWithoutGil)
      .def(
          "read_rows",
          [](const TensorFile& self, On on, const std::vector<int64_t>& rows) {
            Shape shape = self.shape();
            shape[0] = std::ssize(rows);
            return self.ReadRows(rows, Tensor(on.device, shape, self.dtype()));
          },
          kWithoutGil);
}

}  // namespace cleat::python
