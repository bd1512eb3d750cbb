// The device's work in torch.profiler, as a plug-in of its Kineto.
#include <kineto/libkineto.h>
#include <kineto/output_base.h>
#include <kineto/time_since_epoch.h>
#include <torch/csrc/profiler/stubs/base.h>
#include <torch/library.h>

#include <chrono>

#include "cleat/ops.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

using libkineto::ActivityType;

// What to add to the device's times to get the host's. A profile of a tiny op tells.
int64_t ClockOffset(Device& device) {
  const SharedBlock block = device.NewSharedBlock(1);
  ops::Fill(device, ops::View(block.get(), DType::kU8, {1}), 0);
  const std::vector<ProfileRecord> records = device.TakeProfile();
  const int64_t now = libkineto::timeSinceEpoch(std::chrono::system_clock::now());
  return records.empty() ? 0 : now - records.back().end_ns;
}

// Of the device that is current when it is made.
class ProfilerSession final : public libkineto::IActivityProfilerSession {
 public:
  void start() override {
    device_.SetProfiling(true);
    offset_ = ClockOffset(device_);
  }

  void stop() override {
    device_.SetProfiling(false);
    try {
      records_ = device_.TakeProfile();
    } catch (const Error& error) {
      errors_.emplace_back(error.what());
    }
  }

  std::vector<std::string> errors() override { return errors_; }

  void processTrace(libkineto::ActivityLogger& logger) override {
    processTrace(
        logger, [](int32_t) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger& logger,
                    libkineto::getLinkedActivityCallback op_with_id, int64_t /*start*/,
                    int64_t /*end*/) override {
    for (const ProfileRecord& record : records_) {
      const ActivityType type =
          record.kind == "copy" ? ActivityType::GPU_MEMCPY : ActivityType::CONCURRENT_KERNEL;
      buffer_->emplace_activity(buffer_->span, type, "cleat " + record.kind + ": " + record.name);
      libkineto::GenericTraceActivity& activity = *buffer_->activities.back();
      activity.startTime = record.start_ns + offset_;
      activity.endTime = record.end_ns + offset_;
      activity.device = static_cast<uint8_t>(index_);
      activity.resource = record.stream;
      activity.id = static_cast<int32_t>(buffer_->activities.size());
      activity.linked = op_with_id(static_cast<int32_t>(record.tag));
      activity.log(logger);
    }
  }

  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
    return std::move(buffer_);
  }

  // PyTorch's op that is under way on this thread.
  void pushCorrelationId(uint64_t id) override {
    OuterTags().push_back(std::exchange(ThreadContext::Current().profile_tag, id));
  }

  void popCorrelationId() override {
    if (OuterTags().empty()) return;
    ThreadContext::Current().profile_tag = OuterTags().back();
    OuterTags().pop_back();
  }

 private:
  static std::vector<uint64_t>& OuterTags() {
    thread_local std::vector<uint64_t> tags;
    return tags;
  }

  const c10::DeviceIndex index_ = CurrentIndex();
  Device& device_ = DeviceAt(index_);
  int64_t offset_ = 0;
  std::vector<ProfileRecord> records_;
  std::vector<std::string> errors_;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
      std::make_unique<libkineto::CpuTraceBuffer>();
};

class DeviceProfiler final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType>& asked, const libkineto::Config& /*config*/) override {
    const bool is_wanted = asked.contains(ActivityType::PRIVATEUSE1_RUNTIME) &&
                           asked.contains(ActivityType::CONCURRENT_KERNEL);
    return is_wanted ? std::make_unique<ProfilerSession>() : nullptr;
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      int64_t /*start*/, int64_t /*duration*/, const std::set<ActivityType>& asked,
      const libkineto::Config& config) override {
    return configure(asked, config);
  }

 private:
  std::string name_ = "cleat";
  std::set<ActivityType> activities_ = {ActivityType::PRIVATEUSE1_RUNTIME,
                                        ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY};
};

// For the older torch.autograd.profiler, which times each op between two events.
class EventTimer final : public torch::profiler::impl::ProfilerStubs {
 public:
  using Stub = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* index, Stub* event, int64_t* host_ns) const override {
    const OnDevice on(CurrentIndex());
    if (index != nullptr) *index = CurrentIndex();
    if (host_ns != nullptr) *host_ns = libkineto::timeSinceEpoch(std::chrono::system_clock::now());
    *event = std::make_shared<Event>(MarkCurrentStream(on.device(), Timing::kOn));
  }

  float elapsed(const Stub* start, const Stub* end) const override {
    const std::chrono::duration<float, std::micro> time =
        TimeBetween(*static_cast<Event*>(start->get()), *static_cast<Event*>(end->get()));
    return time.count();
  }

  void onEachDevice(std::function<void(int)> work) const override {
    for (c10::DeviceIndex index = 0; index < DeviceCount(); ++index) {
      const OnDevice on(index);
      work(index);
    }
  }

  void synchronize() const override { DeviceAt(CurrentIndex()).Sync(); }
  bool enabled() const override { return true; }

  // These are for a vendor's own tracing tool.
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}
};

TORCH_LIBRARY_FRAGMENT(cleat, unused) {
  static EventTimer timer;
  torch::profiler::impl::registerPrivateUse1Methods(&timer);
  libkineto::api().registerProfilerFactory([] { return std::make_unique<DeviceProfiler>(); });
}

}  // namespace
}  // namespace cleat::glue
