// Streams, sequences and kernels.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "cleat/kernel.h"
#include "cleat/sequence.h"
#include "objects.h"

namespace cleat::python {
namespace {

struct StreamObject {
  std::shared_ptr<Stream> stream;
};

struct SequenceObject {
  std::shared_ptr<Sequence> sequence;
  std::shared_ptr<MovedTensors> moved = std::make_shared<MovedTensors>();
  bool is_in_use = false;

  void RequireUnmoved() const {
    if (moved->empty()) return;
    throw InvalidArgument("Sequence: a tensor of shape " +
                          ToString(moved->begin()->second.shape()) +
                          " has been given other memory since it was recorded, as `.data =` and "
                          "`Module.to` do. Give it the old back, or record a new sequence");
  }

  template <typename Fn>
  auto Use(const Fn& fn) {
    const ExclusiveUse use(is_in_use, "Sequence");
    const WithoutGil released;
    return fn(*sequence);
  }
};

// C++'s scopes belong to a thread and end in order, which `with` blocks in generators need not. So
// each thread keeps its own, with what they point at.
template <typename Target, typename Scope>
class Entered {
 public:
  static void Push(const std::shared_ptr<Target>& target) {
    innermost = new Entered(target, innermost);
  }

  static std::unique_ptr<Entered> Pop(const std::shared_ptr<Target>& target) {
    if (innermost == nullptr || innermost->target_ != target) {
      throw InvalidArgument(
          "`with` blocks of streams and sequences must end on their own thread, innermost first");
    }
    return std::unique_ptr<Entered>(std::exchange(innermost, innermost->outer_));
  }

  Scope& scope() { return scope_; }

 private:
  Entered(const std::shared_ptr<Target>& target, Entered* outer)
      : target_(target), scope_(*target), outer_(outer) {}

  static inline thread_local Entered* innermost = nullptr;

  std::shared_ptr<Target> target_;
  Scope scope_;
  Entered* outer_;
};

using EnteredStream = Entered<Stream, StreamScope>;
using EnteredSequence = Entered<Sequence, RecordScope>;

bool WaitFor(const Event& event, std::optional<double> seconds) {
  if (!seconds) return event.Wait(), true;
  const std::chrono::duration<double> timeout(*seconds > 0 ? std::min(*seconds, 1e9) : 0);
  return event.WaitFor(std::chrono::duration_cast<std::chrono::nanoseconds>(timeout));
}

// A value's bytes and NumPy's code for its type, a tensor and whether it is written, or the size
// of local memory.
using Value = std::pair<nb::bytes, std::string>;
using Argument = std::variant<Value, std::pair<Tensor, bool>, size_t>;

template <typename T>
KernelArgument As(std::span<const std::byte> bytes) {
  T value;
  if (bytes.size() != sizeof value) return KernelArgument::FromBytes(bytes);
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

KernelArgument ArgumentOf(const Value& value) {
  using Reader = KernelArgument (*)(std::span<const std::byte>);
  static constexpr auto kReaders =
      std::to_array<std::pair<std::string_view, Reader>>({{"f2", As<uint16_t>},
                                                          {"f4", As<float>},
                                                          {"f8", As<double>},
                                                          {"i1", As<int8_t>},
                                                          {"i2", As<int16_t>},
                                                          {"i4", As<int32_t>},
                                                          {"i8", As<int64_t>},
                                                          {"b1", As<uint8_t>},
                                                          {"u1", As<uint8_t>},
                                                          {"u2", As<uint16_t>},
                                                          {"u4", As<uint32_t>},
                                                          {"u8", As<uint64_t>},
                                                          {"c8", As<std::array<float, 2>>},
                                                          {"c16", As<std::array<double, 2>>}});
  const std::span bytes(static_cast<const std::byte*>(value.first.data()), value.first.size());
  for (const auto& [code, read] : kReaders) {
    if (code == value.second) return read(bytes);
  }
  return KernelArgument::FromBytes(bytes);
}

void RunKernel(const Kernel& kernel, const Shape& global, const std::vector<Argument>& given,
               const Shape& local) {
  std::vector<KernelArgument> arguments;
  for (const Argument& argument : given) {
    if (const auto* value = std::get_if<Value>(&argument)) {
      arguments.push_back(ArgumentOf(*value));
    } else if (const auto* bytes = std::get_if<size_t>(&argument)) {
      arguments.push_back(LocalMemory(*bytes));
    } else {
      const auto& [tensor, is_written] = std::get<1>(argument);
      arguments.push_back(is_written ? Write(tensor) : Read(tensor));
    }
  }
  const WithoutGil released;
  kernel.Run(global, arguments, local);
}

}  // namespace

void BindSubmission(nb::module_& module) {
  nb::class_<Event>(module, "Event", "A point in a stream.")
      .def("wait", WaitFor, "timeout"_a = nb::none(), kWithoutGil,
           "Waits for the work before it. Returns false if `timeout` seconds pass first.")
      .def(
          "seconds_until",
          [](const Event& self, const Event& end) {
            return std::chrono::duration<double>(TimeBetween(self, end)).count();
          },
          "end"_a, kWithoutGil,
          "Waits for both events, and gives the time between them on the device's clock. Both must "
          "have been marked with `timing=True`, on one device.");

  nb::class_<StreamObject>(module, "Stream")
      .def("__init__",
           [](StreamObject* self, const DeviceObject& device) {
             new (self) StreamObject{DroppedWithoutGil(std::make_shared<Stream>(device.device))};
           })
      .def("_enter", [](const StreamObject& self) { EnteredStream::Push(self.stream); })
      .def("_exit", [](const StreamObject& self) { EnteredStream::Pop(self.stream); })
      .def(
          "mark",
          [](const StreamObject& self, bool timing) {
            return self.stream->Mark(timing ? Timing::kOn : Timing::kOff);
          },
          nb::kw_only(), "timing"_a.sig("False") = false, kWithoutGil,
          "The point after everything that it has been given so far. With `timing`, the event "
          "notes when it is reached.")
      .def(
          "synchronize", [](const StreamObject& self) { self.stream->Sync(); }, kWithoutGil,
          "Waits for everything that it has been given so far.");

  nb::class_<SequenceObject>(module, "Sequence")
      .def("__init__",
           [](SequenceObject* self, const DeviceObject& device) {
             new (self)
                 SequenceObject{DroppedWithoutGil(std::make_shared<Sequence>(device.device))};
           })
      .def("_enter",
           [](const SequenceObject& self) {
             self.RequireUnmoved();
             EnteredSequence::Push(self.sequence);
             NoteRecording(self.moved);
           })
      .def("_exit",
           [](SequenceObject& self, bool keeps) {
             const auto entered = EnteredSequence::Pop(self.sequence);
             if (keeps) self.Use([&](Sequence&) { entered->scope().Commit(); });
           })
      .def("_run",
           [](SequenceObject& self) {
             self.RequireUnmoved();
             self.Use([](Sequence& own) { own.Run(); });
           })
      .def("_run_async",
           [](SequenceObject& self) {
             self.RequireUnmoved();
             return self.Use([](Sequence& own) { return own.RunAsync(); });
           })
      .def(
          "describe",
          [](SequenceObject& self) {
            return self.Use([](Sequence& own) { return own.Describe(); });
          },
          "The launches that a run makes, one a line.");
  module.def("is_recording", Sequence::IsRecording);
  module.def("recording_number", RecordingNumber);

  nb::class_<Kernel>(module, "Kernel")
      .def(
          "__init__",
          [](Kernel* self, const DeviceObject& device, const std::string& source,
             const std::string& name, const std::string& options) {
            new (self) Kernel(device.device, source, name, options);
          },
          kWithoutGil)
      .def("_run", RunKernel);
}

}  // namespace cleat::python
