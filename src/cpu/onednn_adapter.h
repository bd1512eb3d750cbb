// The one place that knows how oneDNN 2 and 3 differ.
#pragma once

#include <dnnl.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "ir/view.h"

namespace cleat::internal::cpu {

inline const dnnl::engine& TheEngine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

inline dnnl::memory::data_type OneDnnType(DType dtype) {
  return dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

// Empty if oneDNN has only its reference loop, or nothing. A backward primitive takes the forward
// one's description as its `hint`.
template <typename Primitive, typename Settings, typename... Hint>
typename Primitive::primitive_desc DescribePrimitive(const Settings& settings,
                                                     dnnl::primitive_attr attributes,
                                                     const Hint&... hint) {
  using Description = typename Primitive::primitive_desc;
  // With a scratchpad of its own, a primitive could run only on the thread that made it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto make = [&](const auto&... each) {
#if DNNL_VERSION_MAJOR >= 3
    return Description(TheEngine(), each..., hint..., attributes, /*allow_empty=*/true);
#else
    return Description(typename Primitive::desc(each...), attributes, TheEngine(), hint...,
                       /*allow_empty=*/true);
#endif
  };
  Description description = std::apply(make, settings);
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return {};
  return description;
}

// make(), once for each key: a new primitive takes up to a millisecond.
template <typename Made, typename Make>
std::shared_ptr<const Made> Remembered(const std::vector<int64_t>& key, const Make& make) {
  constexpr size_t kMostPrimitives = 1024;
  static std::mutex mutex;
  static auto* known = new std::map<std::vector<int64_t>, std::shared_ptr<const Made>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  if (known->size() >= kMostPrimitives) known->clear();
  std::shared_ptr<const Made> made = make();
  return (*known)[key] = std::move(made);
}

// call(), with oneDNN's errors turned into ours.
template <typename Call>
auto Translating(std::string_view op, const Call& call) {
  try {
    return call();
  } catch (const dnnl::error& error) {
    Require<OutOfMemory>(error.status != dnnl_out_of_memory, "{}: oneDNN is out of memory", op);
    Fail<DeviceFailure>("{}: oneDNN failed: {}", op, error.what());
  }
}

}  // namespace cleat::internal::cpu
