#include "cleat/nn/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "cleat/functions.h"
#include "require.h"

namespace cleat::nn {
namespace {

constexpr uint64_t kVersion = 1;
constexpr const char* kVersionKey = "cleat_checkpoint";
constexpr const char* kChecksumKey = "crc32";
// No weight's name has a slash.
constexpr std::string_view kOptimizer = "optimizer/";
constexpr std::string_view kExtra = "extra/";

// Of everything but itself. The tensors are row-major, in host memory.
uint64_t ChecksumOf(const Safetensors& contents) {
  uLong sum = 0;
  const auto add = [&](const void* bytes, size_t size) {
    if (size > 0) sum = crc32_z(sum, static_cast<const Bytef*>(bytes), size);
  };
  const auto add_text = [&](const std::string& text) { add(text.c_str(), text.size() + 1); };
  for (const auto& [key, value] : contents.metadata) {
    if (key == kChecksumKey) continue;
    add_text(key);
    add_text(value);
  }
  for (const auto& [name, tensor] : contents.tensors) {
    add_text(name);
    add_text(std::string(ToString(tensor.dtype())));
    add(tensor.shape().begin(), tensor.rank() * sizeof(int64_t));
    add(tensor.block()->data(), tensor.count() * SizeOf(tensor.dtype()));
  }
  return sum;
}

// Moves the entries whose names have this prefix, and drops it.
template <typename Value>
std::map<std::string, Value> Take(std::map<std::string, Value>& all, std::string_view prefix) {
  std::map<std::string, Value> taken;
  std::erase_if(all, [&](const auto& entry) {
    return entry.first.starts_with(prefix) &&
           taken.emplace(entry.first.substr(prefix.size()), entry.second).second;
  });
  return taken;
}

}  // namespace

void SaveCheckpoint(const std::filesystem::path& path, const Layer& model,
                    const Optimizer& optimizer, const Position& position,
                    const Safetensors& extras) {
  const std::map<std::string, Tensor> weights = model.State();
  for (const auto& [name, tensor] : weights) {
    if (!IsFloating(tensor.dtype()) || All(IsFinite(tensor)).Item<bool>()) continue;
    throw Error(fmt::format("{} is not finite after step {}, so {} is left as it was", name,
                            position.step, path.string()));
  }
  Safetensors contents;
  const auto add = [&](std::string_view prefix, const std::map<std::string, Tensor>& tensors) {
    for (const auto& [name, tensor] : tensors) {
      contents.tensors[std::string(prefix) + name] = Copy(
          Tensor(tensor.device(), tensor.shape(), tensor.dtype(), Place::kHost), tensor.Detach());
    }
  };
  const std::map<std::string, Tensor> moments = optimizer.State();
  add("", weights);
  add(kOptimizer, moments);
  add(kExtra, extras.tensors);
  const RandState random = moments.begin()->second.device()->rand_state();
  contents.metadata = {
      {kVersionKey, std::to_string(kVersion)},   {"step", std::to_string(position.step)},
      {"epoch", std::to_string(position.epoch)}, {"batch", std::to_string(position.batch)},
      {"seed", std::to_string(random.seed)},     {"draws", std::to_string(random.draws)}};
  for (const auto& [key, value] : extras.metadata)
    contents.metadata[std::string(kExtra) + key] = value;
  contents.metadata[kChecksumKey] = std::to_string(ChecksumOf(contents));
  SaveSafetensors(path, contents);
}

Checkpoint::Checkpoint(const std::shared_ptr<Device>& device, const std::filesystem::path& path)
    : name_(path.string()) {
  Safetensors contents = LoadSafetensors(device, path, Place::kHost);
  const auto read = [&](const char* key, auto& number) {
    const auto found = contents.metadata.find(key);
    Require(found != contents.metadata.end(), "{}: is damaged: it has no \"{}\"", name_, key);
    const std::string& text = found->second;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    Require(error == std::errc() && end == text.data() + text.size(),
            "{}: is damaged: its \"{}\" is no number", name_, key);
  };
  can_resume_ = contents.metadata.contains(kVersionKey) || contents.metadata.contains("draws");
  if (can_resume_) {
    uint64_t version = 0;
    uint64_t checksum = 0;
    read(kVersionKey, version);
    Require(version <= kVersion,
            "{}: this release reads checkpoints up to version {}, got {}; upgrade cleat", name_,
            kVersion, version);
    read(kChecksumKey, checksum);
    Require(checksum == ChecksumOf(contents),
            "{}: is damaged: its contents do not match their checksum", name_);
    read("step", position_.step);
    read("epoch", position_.epoch);
    read("batch", position_.batch);
    read("seed", random_.seed);
    read("draws", random_.draws);
    optimizer_ = Take(contents.tensors, kOptimizer);
    extras_ = {Take(contents.tensors, kExtra), Take(contents.metadata, kExtra)};
  }
  weights_ = std::move(contents.tensors);
}

void Checkpoint::Restore(Layer& model, Optimizer& optimizer) const {
  Require(can_resume_, "{}: holds only weights, and is no checkpoint", name_);
  const std::map<std::string, Tensor> own = optimizer.State();
  const auto is_alike = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.shape() == b.second.shape();
  };
  const auto fits = [&](const auto& ours, const auto& stored) {
    return std::equal(ours.begin(), ours.end(), stored.begin(), stored.end(), is_alike);
  };
  // If the weights do not fit either, LoadState says how.
  Require(fits(own, optimizer_) || !fits(model.State(), weights_),
          "{}: was saved with another kind of optimizer", name_);
  try {
    model.LoadState(weights_);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("{}: is for other layers: {}", name_, error.what()));
  }
  optimizer.LoadState(optimizer_);
  own.begin()->second.device()->SetRandState(random_);
}

}  // namespace cleat::nn
