#include "job/digest.h"

#include <xxhash.h>
#include <zlib.h>

#include "cleat/functions.h"
#include "job/reports/progress.h"
#include "job/samples.h"

namespace cleat::internal::job {
namespace {

class Hasher {
 public:
  Hasher() {
    if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
  }

  void Add(const void* bytes, size_t size) { XXH3_64bits_update(state_.get(), bytes, size); }
  std::string Digest() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

}  // namespace

uint32_t DigestOf(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string DigestOfValues(const TensorFile& file, const std::string& name,
                           const TrainCallbacks& callbacks) {
  Hasher hasher;
  const Stopwatch since_start;
  Stopwatch since_report;
  const auto count = static_cast<double>(file.shape().count());
  ReadValues(file, [&](int64_t first, std::span<double> values) {
    if (IsFloating(file.dtype())) {
      for (double& value : values) value += 0.0;  // Integers have no -0.
    }
    hasher.Add(values.data(), values.size_bytes());
    if (callbacks.on_reading && since_report.seconds() >= callbacks.progress_seconds) {
      since_report.Restart();
      const double done = static_cast<double>(first + values.size()) / count;
      callbacks.on_reading(name, done, since_start.seconds() * (1 - done) / done);
    }
    return true;
  });
  return hasher.Digest();
}

std::string DigestOfWeights(const std::map<std::string, Tensor>& weights) {
  Hasher hasher;
  for (const auto& [name, stored] : weights) {
    // The digests in checkpoints take these two as i32.
    const bool is_narrow = stored.dtype() == DType::kI8 || stored.dtype() == DType::kI16;
    const Tensor tensor = is_narrow ? Cast(stored, DType::kI32) : stored;
    const std::string title = fmt::format("{} {}{}", name, tensor.dtype(), tensor.shape());
    hasher.Add(title.data(), title.size());
    hasher.Add(tensor.block()->data(), tensor.count() * SizeOf(tensor.dtype()));
  }
  return hasher.Digest();
}

}  // namespace cleat::internal::job
