#include "networks.h"

#include <cmath>

#include "functions.h"

namespace own {
namespace {

Affine Weights(Arena& arena, const Shape& shape, bool has_bias = true) {
  const int64_t inputs = shape.count() / shape[0];
  return {arena.Add(shape, 0, 1 / std::sqrt(static_cast<double>(inputs))),
          has_bias ? arena.Add({shape[0]}, 0, 0) : nullptr};
}

Affine NormWeights(Arena& arena, int64_t width) {
  return {arena.Add({width}, 1, 0), arena.Add({width}, 0, 0)};
}

struct Block {
  Affine attention_norm, qkv, mix;
  Affine mlp_norm, widen, narrow;
};

}  // namespace

Network ConvNet(Arena& arena, const ConvNetSize& size) {
  const auto [side, channels, classes] = size;
  const Affine first = Weights(arena, {channels, 1, 3, 3}, /*has_bias=*/false);
  const Affine norm = NormWeights(arena, channels);
  const Affine second = Weights(arena, {2 * channels, channels, 3, 3});
  const Affine last = Weights(arena, {classes, 2 * channels * (side / 4) * (side / 4)});
  return [=](Tape& tape, const Array& images) {
    Variable x = std::make_shared<Node>(Node{.value = images, .is_constant = true});
    x = MaxPool2x2(tape, Relu(tape, BatchNorm(tape, Conv3x3(tape, x, first), norm)));
    x = MaxPool2x2(tape, Relu(tape, Conv3x3(tape, x, second)));
    return Linear(tape, Flatten(tape, x), last);
  };
}

Network Transformer(Arena& arena, const TransformerSize& size) {
  const int64_t width = size.width;
  const Variable table = arena.Add({size.vocabulary, width}, 0, 0.02);
  const Variable positions = arena.Add({size.length, width}, 0, 0.02);
  std::vector<Block> blocks(size.blocks);
  for (Block& block : blocks) {
    block = {NormWeights(arena, width),          Weights(arena, {3 * width, width}),
             Weights(arena, {width, width}),     NormWeights(arena, width),
             Weights(arena, {4 * width, width}), Weights(arena, {width, 4 * width})};
  }
  const Affine last_norm = NormWeights(arena, width);
  return [=, heads = size.heads](Tape& tape, const Array& tokens) {
    Variable x = Add(tape, Embed(tape, table, tokens), positions);
    for (const Block& block : blocks) {
      const Variable qkv = Linear(tape, LayerNorm(tape, x, block.attention_norm), block.qkv);
      x = Add(tape, x, Linear(tape, CausalAttention(tape, qkv, heads), block.mix));
      const Variable hidden = Linear(tape, LayerNorm(tape, x, block.mlp_norm), block.widen);
      x = Add(tape, x, Linear(tape, Gelu(tape, hidden), block.narrow));
    }
    return Linear(tape, LayerNorm(tape, x, last_norm), {table, nullptr});
  };
}

}  // namespace own
