#include "ir/structure.h"

#include <bit>
#include <type_traits>

namespace cleat::internal {
namespace {

template <typename T, typename... Others>
constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);

template <typename T>
concept Leaf = std::is_arithmetic_v<T> || std::is_enum_v<T> ||
    kIsAnyOf<T, View, Shape, Node, Scalar, std::string_view>;

// A structured binding has to name every field, so a new one cannot be forgotten here.
#define CLEAT_FIELDS(Type, ...)  \
  void Walk(Type& value) {       \
    auto& [__VA_ARGS__] = value; \
    WalkAll(__VA_ARGS__);        \
  }

// Visits each leaf of an op, and the length of each list.
template <typename Visitor>
struct FieldWalk {
  void WalkAll(auto&... fields) { (Walk(fields), ...); }

  void Walk(Leaf auto& leaf) { visit(leaf); }

  template <typename T>
  void Walk(std::optional<T>& value) {
    bool is_given = value.has_value();
    visit(is_given);
    if (value) Walk(*value);
  }

  template <std::ranges::range List>
  requires(!Leaf<List>) void Walk(List& list) {
    size_t length = list.size();
    visit(length);
    for (auto& element : list) Walk(element);
  }

  void Walk(RandState& key) {
    for (uint64_t* word : {&key.seed, &key.draws}) {
      Scalar number(*word);
      visit(number);
      *word = number.integer;
    }
  }

  void Walk(Op& op) {
    size_t kind = op.value.index();
    visit(kind);
    std::visit([&](auto& value) { Walk(value); }, op.value);
  }

  CLEAT_FIELDS(Attention, name, q, k, v, y, log_sums, scale, offset, mask, gradient, drop, dscores)
  CLEAT_FIELDS(Attention::Dropout, probability, seeds)
  CLEAT_FIELDS(Attention::Gradient, dy, dq, dk, dv)
  CLEAT_FIELDS(ChannelSums, name, x, first, second, gradient, sequel)
  CLEAT_FIELDS(ChannelSums::Gradient, dy, mean)
  CLEAT_FIELDS(Conv, name, finds, x, w, y, window, groups, sums, epilogue, channel_sums)
  CLEAT_FIELDS(Copy, name, destination, source, gather, scatter)
  CLEAT_FIELDS(CrossEntropy, name, x, labels, losses, gradient, weights, ignored, scale, is_even)
  CLEAT_FIELDS(Formula, name, arithmetic, domain, nodes, inputs, scalars, uniforms, is_pending)
  CLEAT_FIELDS(Gemm, name, a, b, c, alpha, beta, sums, epilogue, row_sums, im2col)
  CLEAT_FIELDS(GemmBatch, name, gemms)
  CLEAT_FIELDS(Im2col, images, window, positions, is_b)
  CLEAT_FIELDS(Index, name, scatters, axis, table, indices, values, fault)
  CLEAT_FIELDS(Magnitudes, name, kind, members, y)
  CLEAT_FIELDS(Map, formula, outputs)
  CLEAT_FIELDS(Map::Output, view, node)
  CLEAT_FIELDS(MapBatch, name, maps)
  CLEAT_FIELDS(MapBundle, name, maps)
  CLEAT_FIELDS(Norm, name, epsilon, x, mean, rstd, epilogue, gradient, addends)
  CLEAT_FIELDS(Norm::Gradient, dy, weight, by_weight, by_bias)
  CLEAT_FIELDS(Pooling, name, kind, backward, x, y, window, arithmetic, winners, epilogue)
  CLEAT_FIELDS(Random, map, state, key)
  CLEAT_FIELDS(Reduce, kind, formula, output, divisor, across)
  CLEAT_FIELDS(Resample, name, axis, x, y, firsts, weights)
  CLEAT_FIELDS(Scan, name, how, x, y, reverses)
  CLEAT_FIELDS(Sliding, taps, stride, padding, dilation)
  CLEAT_FIELDS(Softmax, name, x, y, arithmetic, logarithm)
  CLEAT_FIELDS(Sort, name, x, values, indices, descends)

  const Visitor& visit;
};

#undef CLEAT_FIELDS

template <typename Visitor>
void VisitFields(const Op& op, const Visitor& visit) {
  FieldWalk<Visitor>{visit}.Walk(const_cast<Op&>(op));
}

}  // namespace

void AppendStructure(const Op& op, std::vector<uint64_t>& words, std::vector<Scalar>& numbers) {
  const auto add_shape = [&](const Shape& shape, uint64_t more = 0) {
    words.push_back(more << 8 | shape.rank());
    for (const int64_t size : shape) words.push_back(size);
  };
  VisitFields(op, [&]<typename T>(const T& field) {
    if constexpr (std::is_same_v<T, View>) {
      add_shape(field.shape, static_cast<uint64_t>(field.dtype));
      for (const int64_t stride : field.strides) words.push_back(stride);
      words.push_back(field.offset);
    } else if constexpr (std::is_same_v<T, Shape>) {
      add_shape(field);
    } else if constexpr (std::is_same_v<T, Node>) {
      words.push_back(field.Code());
    } else if constexpr (std::is_same_v<T, Scalar>) {
      numbers.push_back(field);
    } else if constexpr (std::is_same_v<T, double>) {
      words.push_back(std::bit_cast<uint64_t>(field));
    } else if constexpr (!std::is_same_v<T, std::string_view>) {
      words.push_back(static_cast<uint64_t>(field));
    }
  });
}

void VisitNumbers(Op& op, const std::function<void(Scalar&)>& visit) {
  VisitFields(op, [&]<typename T>(T& field) {
    if constexpr (std::is_same_v<T, Scalar>) visit(field);
  });
}

void Rename(Op& op, std::string_view name) {
  VisitFields(op, [&]<typename T>(T& field) {
    if constexpr (std::is_same_v<T, std::string_view>) field = name;
  });
}

bool UsesType(const Op& op, DType dtype) {
  bool uses = false;
  VisitFields(op, [&]<typename T>(const T& field) {
    if constexpr (std::is_same_v<T, View>) uses |= field.dtype == dtype;
    if constexpr (std::is_same_v<T, Node>) uses |= field.type == dtype || field.via == dtype;
    if constexpr (std::is_same_v<T, DType>) uses |= field == dtype;
  });
  return uses;
}

}  // namespace cleat::internal
