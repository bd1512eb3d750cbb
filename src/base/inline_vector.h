#pragma once

#include <array>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace cleat::internal {

// A growing array that stays off the heap up to kCapacity elements. An eager op makes a dozen short
// lists, and allocating them would cost a tenth of a launch.
template <typename T, size_t kCapacity>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  void push_back(const T& value) {
    if (size_ >= kCapacity) return Spill({&value, 1});
    inline_[size_++] = value;
  }

  void append(std::span<const T> values) {
    if (size_ + values.size() > kCapacity) return Spill(values);
    std::memcpy(inline_.data() + size_, values.data(), values.size_bytes());
    size_ += values.size();
  }

  size_t size() const { return size_; }
  const T* begin() const { return size_ <= kCapacity ? inline_.data() : spilled_.data(); }
  const T* end() const { return begin() + size_; }
  const T& operator[](size_t index) const { return begin()[index]; }
  T& operator[](size_t index) { return size_ <= kCapacity ? inline_[index] : spilled_[index]; }

 private:
  void Spill(std::span<const T> values) {
    if (spilled_.empty()) spilled_.assign(inline_.begin(), inline_.begin() + size_);
    spilled_.insert(spilled_.end(), values.begin(), values.end());
    size_ = spilled_.size();
  }

  std::array<T, kCapacity> inline_;
  std::vector<T> spilled_;
  size_t size_ = 0;
};

}  // namespace cleat::internal
