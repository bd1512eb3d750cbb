// Makes one op of two. The result has the very bits of running them apart: a value that was stored
// and loaded again is rounded as that did, and no sum changes its order.
//
// The second op is a Map, a Random, a Reduce or a Copy that stays in the device. The first is one
// of those but for a Reduce, or an op with an epilogue, which takes the second into that. A Norm
// can also be the second, after a plain sum, and so can a Softmax, after a conversion that widens.
// A ChannelSums takes a Map of its results as its sequel.
//
// Numbers are only ever copied here, never looked at or made, so the result holds for any others.
#pragma once

#include <functional>
#include <optional>

#include "ir/op.h"

namespace cleat::internal {

// Whether nothing but the two ops in hand ever reads a block, so that it need not be written.
using IsPrivate = std::function<bool(const BlockImpl*)>;

// An op that does `first` and then `second`, if there is one and it saves work.
std::optional<Op> Fuse(const Op& first, const Op& second, const IsPrivate& is_private);

// A Map, or a Copy within the device as one.
std::optional<Map> AsPlainMap(const Op& op);

// Whether it is a Copy with no conversion, which unlike a Map may keep the bits of a NaN.
bool OnlyMoves(const Op& op);

// Whether it is one that does keep them. A strided one runs as a Map, which keeps only those of
// f32 and f64.
bool KeepsBits(const Op& op);

// The Map of such a Copy, or of a slice of it, over integers.
Map MovingBits(const Map& copy);

// Whether it is worth computing more than once to save a pass over memory.
bool IsCheap(const Formula& formula, size_t most_nodes = 8);

// Gives `map` the domain of `seen`, which has some or all of the elements of its own view `pivot`,
// so that this becomes `seen`. Returns false, and changes nothing, if strides cannot express that.
bool MoveOnto(Map& map, View pivot, const View& seen);

// The op as a member of a MapBatch, if it can be one.
std::optional<Map> AsBatchMember(const Op& op);

}  // namespace cleat::internal
