// Opening devices, and asking about them.
#include <google/protobuf/text_format.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <regex>

#include "cleat/device_spec.pb.h"
#include "cleat/opencl_device.h"
#include "cleat/platform.h"
#include "cleat/stream.h"
#include "objects.h"

namespace cleat::python {
namespace {

std::string TextOfSpec(const DeviceSpec& spec) {
  std::string text;
  static_cast<void>(google::protobuf::TextFormat::PrintToString(spec, &text));
  return text;
}

// Never destroyed. Take its lock only without the GIL.
class OpenDevices {
 public:
  static OpenDevices& All() {
    static auto* all = new OpenDevices;
    return *all;
  }

  // Tensors meet only on one Device, so every short name for a processor gives the same one.
  std::shared_ptr<Device> Open(const std::string& spec) {
    const char* variable = std::getenv("CLEAT_DEVICE");
    const std::string text = spec.empty() && variable != nullptr ? variable : spec;
    const std::lock_guard lock(mutex_);
    if (const auto known = named_.find(text); known != named_.end()) return known->second;
    static const std::regex kShortName(R"(\s*(|auto|cpu|gpu|opencl(:\d+)?)\s*)", std::regex::icase);
    const bool is_short = text.size() < 100 && std::regex_match(text, kShortName);
    std::string given;
    std::shared_ptr<Device> device =
        DroppedWithoutGil(OpenDevice(spec, [&](DeviceSpec& read) { given = TextOfSpec(read); }));
    if (seed_ && is_short) device->SetRandSeed(*seed_);
    if (is_short) named_[text] = device = named_.try_emplace(NameOf(*device), device).first->second;
    std::erase_if(alive_, [&](const auto& other) { return other.device.expired(); });
    alive_.push_back({device, given});
    return device;
  }

  // For a device that another library has opened. It gets the short name, if that is still free.
  void Adopt(const std::shared_ptr<Device>& device) {
    const std::lock_guard lock(mutex_);
    const auto is_it = [&](const Opened& known) { return known.device.lock() == device; };
    if (std::ranges::any_of(alive_, is_it)) return;
    named_.try_emplace(NameOf(*device), device);
    alive_.push_back({device, TextOfSpec(device->spec())});
  }

  void Seed(uint64_t seed) {
    for (const std::shared_ptr<Device>& device : Alive()) device->SetRandSeed(seed);
    const std::lock_guard lock(mutex_);
    seed_ = seed;
  }

  std::vector<std::shared_ptr<Device>> Alive() {
    std::vector<std::shared_ptr<Device>> devices;
    const std::lock_guard lock(mutex_);
    for (const Opened& known : alive_) {
      if (auto device = known.device.lock()) devices.push_back(std::move(device));
    }
    return devices;
  }

  // Without the defaults that opening fills in, which would replace a job's seed and memory limit.
  std::string GivenSpec(const std::shared_ptr<Device>& device) {
    const std::lock_guard lock(mutex_);
    for (const Opened& known : alive_) {
      if (known.device.lock() == device) return known.given_spec;
    }
    return TextOfSpec(device->spec());
  }

  bool HasShortName(const std::shared_ptr<Device>& device) {
    const std::lock_guard lock(mutex_);
    const auto named = named_.find(NameOf(*device));
    return named != named_.end() && named->second == device;
  }

  static std::string NameOf(const Device& device) {
    return device.id() < 0 ? "cpu" : "opencl:" + std::to_string(device.id());
  }

 private:
  struct Opened {
    std::weak_ptr<Device> device;
    std::string given_spec;
  };

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Device>> named_;
  std::vector<Opened> alive_;
  std::optional<uint64_t> seed_;
};

std::shared_ptr<Device> DeviceFor(nb::handle spec) {
  if (nb::isinstance<DeviceObject>(spec)) return nb::cast<DeviceObject&>(spec).device;
  std::string text;
  if (nb::isinstance<DeviceInfo>(spec)) {
    text = nb::cast<DeviceInfo&>(spec).spec;
  } else if (!spec.is_none()) {
    const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(spec));
    text.assign(encoded.c_str(), encoded.size());
  }
  const WithoutGil released;
  return OpenDevices::All().Open(text);
}

// A class of read-only fields, which its repr lists.
template <typename T>
class Record {
 public:
  Record(nb::module_& module, const char* name, const char* doc) : class_(module, name, doc) {
    class_.def("__repr__", [name, fields = fields_](nb::handle self) {
      nb::list parts;
      for (const char* field : *fields) {
        parts.append(nb::str("{}={!r}").format(field, self.attr(field)));
      }
      return nb::str("{}({})").format(name, nb::str(", ").attr("join")(parts));
    });
  }

  template <typename Value>
  Record& Field(const char* name, Value T::*member, const char* doc) {
    fields_->push_back(name);
    class_.def_ro(name, member, doc);
    return *this;
  }

 private:
  nb::class_<T> class_;
  std::shared_ptr<std::vector<const char*>> fields_ = std::make_shared<std::vector<const char*>>();
};

void BindRecords(nb::module_& module) {
  Record<DeviceInfo>(module, "DeviceInfo", "What a device is and can do.")
      .Field("spec", &DeviceInfo::spec, "The short name that opens it.")
      .Field("name", &DeviceInfo::name, "The maker's name for it.")
      .Field("type", &DeviceInfo::type, "`CPU`, `GPU` or `ACCELERATOR`.")
      .Field("platform", &DeviceInfo::platform, "The OpenCL platform; empty for `cpu`.")
      .Field("driver", &DeviceInfo::driver, "The driver's version.")
      .Field("memory_bytes", &DeviceInfo::memory_bytes, "All of its memory.")
      .Field("max_buffer_bytes", &DeviceInfo::max_buffer_bytes, "The most for one tensor.")
      .Field("max_work_group_size", &DeviceInfo::max_work_group_size, "In work-items; 0 for `cpu`.")
      .Field("local_memory_bytes", &DeviceInfo::local_memory_bytes,
             "For one work-group; 0 for `cpu`.")
      .Field("subgroup_sizes", &DeviceInfo::subgroup_sizes,
             "Ascending; empty for `cpu`, or if the driver does not say.")
      .Field("compute_units", &DeviceInfo::compute_units, "For `cpu`, its threads.")
      .Field("precisions", &DeviceInfo::precisions, "Of `f64`, `f32`, `tf32`, `f16` and `bf16`.")
      .Field("gemm_providers", &DeviceInfo::gemm_providers, "Those that work, the best first.")
      .Field("notes", &DeviceInfo::notes, "Why something is missing.");
  Record<MemoryStats>(module, "MemoryStats", "A device's memory, in bytes.")
      .Field("in_use", &MemoryStats::in_use, "Behind live tensors, scratch included.")
      .Field("cached", &MemoryStats::cached, "Kept for reuse.")
      .Field("peak", &MemoryStats::peak, "The most that has been in use.")
      .Field("limit", &MemoryStats::limit, "The most that may be in use and cached.")
      .Field("driver_calls", &MemoryStats::driver_calls, "Allocations that missed the cache.");
  Record<ProfileRecord>(module, "ProfileRecord", "One run of an op, a copy or a kernel.")
      .Field("name", &ProfileRecord::name, "The function, or those that were fused.")
      .Field("kind", &ProfileRecord::kind, "`gemm`, `map`, `copy`, `kernel`, ...")
      .Field("stream", &ProfileRecord::stream, "0 is the default stream.")
      .Field("start_ns", &ProfileRecord::start_ns, "On the device's clock.")
      .Field("end_ns", &ProfileRecord::end_ns, "On the device's clock.")
      .Field("bytes", &ProfileRecord::bytes, "Read plus written; 0 if unknown.")
      .Field("operations", &ProfileRecord::operations, "Floating-point, for matmuls.");
}

std::string SpecOf(const DeviceObject& self) { return TextOfSpec(self.device->spec()); }

std::optional<uintptr_t> ContextOf(const DeviceObject& self) {
  const auto* opencl = dynamic_cast<const OpenclDevice*>(self.device.get());
  if (opencl == nullptr) return std::nullopt;
  return reinterpret_cast<uintptr_t>(opencl->context());
}

uintptr_t IdentityOf(const DeviceObject& self) {
  return reinterpret_cast<uintptr_t>(self.device.get());
}

nb::tuple Reduce(const DeviceObject& self) {
  const bool has_short_name = [&] {
    const WithoutGil released;
    return OpenDevices::All().HasShortName(self.device);
  }();
  if (has_short_name) {
    return nb::make_tuple(nb::type<DeviceObject>(),
                          nb::make_tuple(OpenDevices::NameOf(*self.device)));
  }
  return nb::make_tuple(nb::module_::import_("cleat._devices").attr("unpickled"),
                        nb::make_tuple(SpecOf(self), IdentityOf(self)));
}

std::vector<DeviceObject> ListOpenDevices() {
  std::vector<DeviceObject> objects;
  for (const auto& device : OpenDevices::All().Alive()) objects.push_back({device});
  return objects;
}

}  // namespace

void FinishDevices() {
  for (const std::shared_ptr<Device>& device : OpenDevices::All().Alive()) {
    try {
      device->Sync();
    } catch (const Error&) {
      // Nobody is left to read the results.
    }
  }
}

void BindDevices(nb::module_& module) {
  using Self = const DeviceObject&;
  BindRecords(module);
  nb::class_<DeviceObject>(
      module, "Device",
      "A processor and its memory. `spec` is `cpu`, `gpu`, `opencl`, `opencl:N`, `auto`, a spec "
      "file or spec text; without one, it is `CLEAT_DEVICE`, or else `auto`. Short names for one "
      "processor give one device. A file or text opens a new one each time.")
      .def(
          "__init__",
          [](DeviceObject* self, nb::handle spec) { new (self) DeviceObject{DeviceFor(spec)}; },
          "spec"_a = nb::none(),
          nb::sig("def __init__(self, spec: Device | DeviceInfo | str | os.PathLike[str] | None = "
                  "None) -> None"))
      .def_prop_ro(
          "id", [](Self self) { return self.device->id(); }, "-1 for `cpu`, N for `opencl:N`.")
      .def_prop_ro(
          "type", [](Self self) { return self.device->id() < 0 ? "cpu" : "opencl"; },
          "`cpu` or `opencl`.")
      .def_prop_ro("spec", SpecOf, "Its spec as text, with the defaults filled in.")
      .def_prop_ro("opencl_context", ContextOf, "The address of its `cl_context`, if it has one.")
      .def(
          "info", [](Self self) { return self.device->info(); }, kWithoutGil,
          "What it is and can do.")
      .def(
          "synchronize", [](Self self) { self.device->Sync(); }, kWithoutGil,
          "Waits for the work on all of its streams. Reading a tensor needs no such wait.")
      .def(
          "mark",
          [](Self self, bool timing) {
            return MarkCurrentStream(*self.device, timing ? Timing::kOn : Timing::kOff);
          },
          nb::kw_only(), "timing"_a.sig("False") = false, kWithoutGil,
          "As `Stream.mark`, for the stream that this thread's work goes to: the default one, "
          "outside any `with stream:`.")
      .def(
          "manual_seed", [](Self self, uint64_t seed) { self.device->SetRandSeed(seed); }, "seed"_a,
          kWithoutGil, "Restarts its random numbers.")
      .def(
          "get_rng_state",
          [](Self self) {
            const RandState state = self.device->rand_state();
            return std::pair(state.seed, state.draws);
          },
          kWithoutGil, "Where its random numbers stand, as two integers.")
      .def(
          "set_rng_state",
          [](Self self, std::pair<uint64_t, uint64_t> state) {
            self.device->SetRandState({state.first, state.second});
          },
          "state"_a, kWithoutGil, "Resumes its random numbers from such a state, of any device.")
      .def(
          "memory_stats", [](Self self) { return self.device->memory_stats(); }, kWithoutGil,
          "How much of its memory is in use.")
      .def(
          "trim_memory", [](Self self) { self.device->TrimMemory(); }, kWithoutGil,
          "Gives cached memory back to the driver.")
      .def(
          "take_profile", [](Self self) { return self.device->TakeProfile(); }, kWithoutGil,
          "Waits, then returns and forgets what has run. Needs `profiling: true` in the spec.")
      .def(
          "__eq__", [](Self self, Self other) { return self.device == other.device; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](Self self) { return self.device->id(); })
      .def("__deepcopy__", [](Self self, nb::handle /*memo*/) { return self; })
      .def("__reduce__", Reduce)
      .def(
          "_given_spec", [](Self self) { return OpenDevices::All().GivenSpec(self.device); },
          kWithoutGil)
      .def_prop_ro("_identity", IdentityOf)
      .def("__str__", [](Self self) { return OpenDevices::NameOf(*self.device); })
      .def("__repr__",
           [](Self self) { return "Device('" + OpenDevices::NameOf(*self.device) + "')"; });

  // For cleat.torch, whose C++ cannot make Python's objects.
  module.def(
      "address_of", [](const TensorObject& x) { return reinterpret_cast<uintptr_t>(&x.tensor()); },
      nb::sig("def address_of(x: cleat.Tensor, /) -> int"));
  module.def(
      "adopt_tensor",
      [](uintptr_t address) {
        const std::unique_ptr<Tensor> given(
            reinterpret_cast<Tensor*>(address));  // NOLINT(performance-no-int-to-ptr)
        OpenDevices::All().Adopt(given->device());
        return *given;
      },
      kWithoutGil);
  module.def("open_devices", ListOpenDevices, kWithoutGil);
  module.def("devices", ListDevices, kWithoutGil,
             "The CPU, then the OpenCL devices, discrete GPUs first. Each serves as a `device`.");
  module.def(
      "manual_seed", [](uint64_t seed) { OpenDevices::All().Seed(seed); }, "seed"_a, kWithoutGil,
      "Restarts the random numbers of every open device, and of those that short names open "
      "later.");
}

}  // namespace cleat::python
