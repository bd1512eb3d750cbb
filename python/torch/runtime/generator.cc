#include "runtime/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <random>

#include "runtime/devices.h"

namespace cleat::glue {
namespace {

class CountingGenerator final : public c10::GeneratorImpl {
 public:
  explicit CountingGenerator(c10::DeviceIndex index, RandState start = {c10::default_rng_seed_val})
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        state_(start) {}

  static c10::DeviceType device_type() { return kDeviceType; }

  RandState TakeDraws(uint64_t count) {
    const std::lock_guard lock(mutex_);
    return {state_.seed, std::exchange(state_.draws, state_.draws + count)};
  }

  void set_current_seed(uint64_t seed) override { state_ = {seed}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.draws = offset; }
  uint64_t get_offset() const override { return state_.draws; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof state_, "the state of a cleat generator has ",
                sizeof state_, " bytes, got ", state.numel());
    std::memcpy(&state_, state.data(), sizeof state_);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({int64_t{sizeof state_}}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }

 private:
  CountingGenerator* clone_impl() const override {
    return new CountingGenerator(device().index(), state_);
  }

  RandState state_;
};

struct DefaultGenerators {
  std::mutex mutex;
  uint64_t seed = c10::detail::getNonDeterministicRandom();
  std::map<c10::DeviceIndex, at::Generator> by_device;
};
DefaultGenerators& defaults = *new DefaultGenerators;  // Python may hold them until its very end.

RandState TakeDraws(const std::optional<at::Generator>& generator, uint64_t count) {
  return at::get_generator_or_default<CountingGenerator>(generator, DefaultGenerator(-1))
      ->TakeDraws(count);
}

}  // namespace

at::Generator NewGenerator(c10::DeviceIndex index) {
  return at::make_generator<CountingGenerator>(IndexOrCurrent(index));
}

const at::Generator& DefaultGenerator(c10::DeviceIndex index) {
  const std::lock_guard lock(defaults.mutex);
  at::Generator& generator = defaults.by_device[IndexOrCurrent(index)];
  if (!generator.defined()) {
    generator = NewGenerator(index);
    generator.set_current_seed(defaults.seed);
  }
  return generator;
}

void SeedDefaultGenerators(uint64_t seed) {
  const std::lock_guard lock(defaults.mutex);
  defaults.seed = seed;
  for (auto& [index, generator] : defaults.by_device) {
    const std::lock_guard own(generator.mutex());
    generator.set_current_seed(seed);
  }
}

DrawingFrom::DrawingFrom(const std::optional<at::Generator>& generator, uint64_t draws) {
  ThreadContext::Current().rand_state = TakeDraws(generator, draws);
}

DrawingFrom::~DrawingFrom() { ThreadContext::Current().rand_state.reset(); }

at::Generator HostGeneratorFrom(const std::optional<at::Generator>& generator) {
  const auto [seed, draws] = TakeDraws(generator, 1);
  std::seed_seq mixer{seed, seed >> 32, draws, draws >> 32};
  std::array<uint32_t, 2> words{};
  mixer.generate(words.begin(), words.end());
  return at::detail::createCPUGenerator(uint64_t{words[0]} << 32 | words[1]);
}

}  // namespace cleat::glue
