// Training and predicting from a job file. python/cleat/job.py gives these their names.
#include "cleat/job.h"

#include <nanobind/stl/tuple.h>

#include <chrono>

#include "objects.h"

namespace cleat::python {
namespace {

// Paths need not be UTF-8.
std::string TextOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Lets Ctrl-C in between steps, which on the CPU never wait. Another thread may be slow to give up
// the GIL, so it asks only now and then.
class SignalCheck {
 public:
  void operator()() {
    if (Clock::now() < next_) return;
    const WithGil held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next_ = Clock::now() + std::chrono::milliseconds(50);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point next_;
};

nb::tuple FieldsOf(const job::Epoch& epoch) {
  return nb::make_tuple(epoch.number, epoch.step, epoch.loss, epoch.test_loss, epoch.test_accuracy,
                        epoch.seconds, epoch.samples_per_second);
}

// `listener` has the methods of job.py's _Listener.
job::TrainCallbacks CallbacksFor(nb::handle listener, SignalCheck& check_signals) {
  const auto call = [listener](const char* method, const nb::object& argument) {
    return CallPython(nb::getattr(listener, method), argument);
  };
  job::TrainCallbacks callbacks;
  callbacks.on_epoch = [call](const job::Epoch& epoch) {
    const WithGil held;
    call("epoch", FieldsOf(epoch));
  };
  callbacks.on_message = [call](std::string_view text) {
    const WithGil held;
    call("message", nb::bytes(text.data(), text.size()));
  };
  callbacks.on_reading = [&](std::string_view, double, double) { check_signals(); };
  if (!listener.attr("on_progress").is_none()) {
    callbacks.on_progress = [call](const job::Progress& now) {
      const WithGil held;
      call("progress", nb::make_tuple(now.epoch, now.fraction, now.loss, now.samples_per_second,
                                      now.seconds_left));
    };
  }
  callbacks.should_stop = [call, &check_signals, asks = !listener.attr("should_stop").is_none()] {
    check_signals();
    if (!asks) return false;
    const WithGil held;
    return nb::cast<bool>(call("stops", nb::none()));
  };
  return callbacks;
}

nb::tuple Train(const job::JobFile& file, const nb::bytes& weights, bool resume,
                const nb::bytes& save, const nb::bytes& metrics, const nb::bytes& plot,
                const nb::bytes& profile, double progress_seconds, nb::handle listener) {
  const job::TrainOptions options{TextOf(weights), resume,       TextOf(save),
                                  TextOf(metrics), TextOf(plot), TextOf(profile)};
  SignalCheck check_signals;
  job::TrainCallbacks callbacks = CallbacksFor(listener, check_signals);
  callbacks.progress_seconds = progress_seconds;
  const job::TrainResult result = [&] {
    const WithoutGil released;
    return job::Train(file, options, callbacks);
  }();
  nb::list epochs;
  for (const job::Epoch& epoch : result.epochs) epochs.append(FieldsOf(epoch));
  nb::list curve;
  for (const job::CurvePoint& point : result.curve)
    curve.append(nb::make_tuple(point.step, point.loss, point.learning_rate));
  return nb::make_tuple(result.finished, result.steps, result.seconds, epochs, curve);
}

// The job has devices of its own, so the outputs are copied to one that Python knows.
std::tuple<Tensor, int64_t, std::optional<int64_t>> Predict(const job::JobFile& file,
                                                            const nb::bytes& weights,
                                                            const nb::bytes& input,
                                                            const DeviceObject& to) {
  const job::PredictOptions options{TextOf(weights), TextOf(input)};
  const WithoutGil released;
  SignalCheck check_signals;
  const job::Predictions result =
      job::Predict(file, options, [&](int64_t, const Tensor&) { check_signals(); });
  const Tensor& outputs = result.outputs;
  return {Copy(Tensor(to.device, outputs.shape(), outputs.dtype()), outputs), result.non_finite,
          result.first_non_finite};
}

std::vector<int64_t> Generate(const job::JobFile& file, const nb::bytes& weights,
                              const nb::bytes& input, const nb::bytes& prompt, int64_t length,
                              double temperature) {
  const job::GenerateOptions options{TextOf(weights), TextOf(input), TextOf(prompt), length,
                                     temperature};
  const WithoutGil released;
  SignalCheck check_signals;
  return job::Generate(file, options, [&](int64_t, bool) { check_signals(); });
}

}  // namespace

void BindJob(nb::module_& module) {
  nb::class_<job::JobFile>(module, "JobFile")
      .def(
          "__init__",
          [](job::JobFile* self, const nb::bytes& path, const nb::bytes& device,
             const std::string& precision, const nb::bytes& data, const nb::bytes& checkpoint,
             std::optional<int64_t> epochs) {
            const std::string name = TextOf(path);
            const job::Overrides overrides{TextOf(device), precision, TextOf(data),
                                           TextOf(checkpoint), epochs};
            const WithoutGil released;
            new (self) job::JobFile(name, overrides);
          },
          "path"_a, "device"_a, "precision"_a, "data"_a, "checkpoint"_a, "epochs"_a.none())
      .def("train", Train)
      .def("predict", Predict)
      .def("generate", Generate);
}

}  // namespace cleat::python
