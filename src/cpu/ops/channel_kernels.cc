// Highway includes this file again for each instruction set.
#include "cpu/ops/channel_kernels.h"

#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/ops/channel_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace cleat::internal::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, typename Step>
HWY_INLINE void ForChannels(int64_t channels, const Step& step) {
  const hn::ScalableTag<T> whole;
  const auto lanes = static_cast<int64_t>(hn::Lanes(whole));
  int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes) step(whole, channel);
  for (; channel < channels; ++channel) step(hn::CappedTag<T, 1>(), channel);
}

template <typename T, typename D>
HWY_INLINE auto LoadWinners(D d, const PooledPixel<T>& pixel, int64_t at) {
  const hn::Rebind<int32_t, D> wide;
  const auto taps =
      pixel.has_wide_winners
          ? hn::LoadU(wide, static_cast<const int32_t*>(pixel.winners) + at)
          : hn::PromoteTo(wide, hn::LoadU(hn::Rebind<uint8_t, D>(),
                                          static_cast<const uint8_t*>(pixel.winners) + at));
  if constexpr (sizeof(T) == sizeof(int32_t)) {
    return hn::ConvertTo(d, taps);
  } else {
    return hn::PromoteTo(d, taps);
  }
}

template <typename T, typename D>
HWY_INLINE void StoreWinners(hn::Vec<D> winners, D /*d*/, const PooledPixel<T>& pixel, int64_t at) {
  const hn::Rebind<int32_t, D> wide;
  const hn::Rebind<uint8_t, D> narrow;
  auto taps = hn::Zero(wide);
  if constexpr (sizeof(T) == sizeof(int32_t)) {
    taps = hn::ConvertTo(wide, winners);
  } else {
    taps = hn::DemoteTo(wide, winners);
  }
  if (pixel.has_wide_winners)
    return hn::StoreU(taps, wide, static_cast<int32_t*>(pixel.winners) + at);
  hn::StoreU(hn::DemoteTo(narrow, taps), narrow, static_cast<uint8_t*>(pixel.winners) + at);
}

template <typename T>
void TakeMax(const PooledPixel<T>& pixel) {
  ForChannels<T>(pixel.channels, [&](auto d, int64_t channel) HWY_ATTR {
    auto best = hn::Set(d, -std::numeric_limits<T>::infinity());
    auto winner = hn::Set(d, static_cast<T>(pixel.links.empty() ? 0 : pixel.links[0].tap));
    for (const Link& link : pixel.links) {
      const auto value = hn::LoadU(d, pixel.source + link.at + channel);
      const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(wins, hn::Set(d, static_cast<T>(link.tap)), winner);
    }
    hn::StoreU(best, d, pixel.result + channel);
    if (pixel.winners != nullptr) StoreWinners(winner, d, pixel, channel);
  });
}

template <typename T>
void PassToWinners(const PooledPixel<T>& pixel) {
  ForChannels<T>(pixel.channels, [&](auto d, int64_t channel) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (const Link& link : pixel.links) {
      const auto won =
          hn::Eq(LoadWinners(d, pixel, link.at + channel), hn::Set(d, static_cast<T>(link.tap)));
      sum = hn::Add(sum, hn::IfThenElseZero(won, hn::LoadU(d, pixel.source + link.at + channel)));
    }
    hn::StoreU(sum, d, pixel.result + channel);
  });
}

template <typename T>
void Average(const PooledPixel<T>& pixel, int64_t divisor) {
  ForChannels<T>(pixel.channels, [&](auto d, int64_t channel) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (const Link& link : pixel.links) {
      auto value = hn::LoadU(d, pixel.source + link.at + channel);
      if (link.divisor > 1) value = hn::Div(value, hn::Set(d, static_cast<T>(link.divisor)));
      sum = hn::Add(sum, value);
    }
    hn::StoreU(hn::Div(sum, hn::Set(d, static_cast<T>(divisor))), d, pixel.result + channel);
  });
}

template <typename T>
void SumProducts(const T* x, const T* factors, const T* centres, int64_t rows, int64_t channels,
                 T* firsts, T* seconds) {
  ForChannels<T>(channels, [&](auto d, int64_t channel) HWY_ATTR {
    const auto centre = hn::LoadU(d, centres + channel);
    auto first = hn::Zero(d);
    auto second = first;
    for (int64_t at = channel; at < rows * channels; at += channels) {
      const auto deviation = hn::Sub(hn::LoadU(d, x + at), centre);
      const auto factor = factors != nullptr ? hn::LoadU(d, factors + at) : deviation;
      first = hn::Add(first, factor);
      second = hn::Add(second, hn::Mul(factor, deviation));
    }
    hn::StoreU(first, d, firsts + channel);
    hn::StoreU(second, d, seconds + channel);
  });
}

template <typename T>
constexpr ChannelKernels<T> kKernels = {TakeMax<T>, PassToWinners<T>, Average<T>, SumProducts<T>};

}  // namespace

const ChannelKernels<float>* FloatChannels() { return &kKernels<float>; }
const ChannelKernels<double>* DoubleChannels() { return &kKernels<double>; }

}  // namespace cleat::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cleat::internal::cpu {

HWY_EXPORT(FloatChannels);
HWY_EXPORT(DoubleChannels);

template <>
const ChannelKernels<float>& Channels() {
  return *HWY_DYNAMIC_DISPATCH(FloatChannels)();
}

template <>
const ChannelKernels<double>& Channels() {
  return *HWY_DYNAMIC_DISPATCH(DoubleChannels)();
}

}  // namespace cleat::internal::cpu
#endif
