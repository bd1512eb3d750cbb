#pragma once

#include <optional>

#include "ir/map.h"

namespace cleat::internal {

// The two sums that batch norm needs of each channel of x[..., channels], in one pass. x is not
// empty. The vectors are packed, and of the arithmetic type.
struct ChannelSums {
  static constexpr std::string_view kKind = "channel_sums";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  struct Gradient {
    View dy;  // Of x's shape.
    View mean;
  };

  int64_t channels() const { return first.count(); }
  int64_t rows() const { return x.count() / channels(); }

  std::string_view name;
  View x;
  View first;   // The mean less x's first row; with a gradient, the sum of dy.
  View second;  // The mean of (x - mean)^2; with a gradient, the sum of dy * (x - mean).
  std::optional<Gradient> gradient = std::nullopt;
  // A Map over the channels that is run afterwards, which would be all launch by itself. It may
  // read the two results, and writes nothing that the sums touch.
  std::optional<Map> sequel = std::nullopt;
};

}  // namespace cleat::internal
