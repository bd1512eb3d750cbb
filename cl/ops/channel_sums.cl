// ChannelSums. Launched by src/opencl/ops/channel_sums.cc; follows programs/storage.cl.
//
// Layout: x and dy are [rows, channels], packed. The results are [segments, channels].
//
// Work split: a work-group takes one segment of the rows for a band of channels, WIDTH for each
// work-item, with `lanes` work-items on each. With several segments, `merge_segments` follows.
//
// Parameters: X, its storage type. DY, likewise, if there is a gradient. The work-group's size and
// `lanes` are powers of two, at most MAX_GROUP_SIZE. With a sequel, which `merge_segments` runs,
// this follows programs/formula.cl.

typedef JOIN(REAL, VEC) vector;

// The op's two results, for `count` rows.
typedef struct {
  vector first, second;
  real count;
} Partial;

typedef struct {
  uint rows, channels, segment_length, lanes;
} ChannelSizes;

typedef struct {
  uint channel, lane, segment;
} Share;

#define RESULTS \
  __global real *firsts, long firsts_offset, __global real *seconds, long seconds_offset
#define VECTOR_AT(array, at) (*(__global vector*)((array) + (at)))

INLINE Share share_of(ChannelSizes sizes) {
  const uint band = (uint)get_local_size(0) / sizes.lanes, item = get_local_id(0);
  const uint bands = (sizes.channels / WIDTH + band - 1) / band, group = get_group_id(0);
  return (Share){(group % bands * band + item % band) * WIDTH, item / band, group / bands};
}

INLINE Partial merge(Partial a, Partial b) {
  const real count = a.count + b.count;
#ifdef DY
  return (Partial){a.first + b.first, a.second + b.second, count};
#else
  // Chan, Golub and LeVeque, 1979.
  const real part = b.count / fmax(count, 1);
  const vector apart = b.first - a.first;
  return (Partial){a.first + apart * part,
                   a.second + (b.second - a.second) * part + apart * part * (apart * (1 - part)),
                   count};
#endif
}

// Returns whether this work-item stored results.
INLINE bool finish(Partial own, ChannelSizes sizes, Share share, __local Partial* shared,
                   __global real* firsts, __global real* seconds) {
  const uint item = get_local_id(0), band = (uint)get_local_size(0) / sizes.lanes;
  for (uint apart = sizes.lanes / 2; apart > 0; apart /= 2) {
    if (share.lane >= apart && share.lane < 2 * apart) shared[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (share.lane < apart) own = merge(own, shared[item + apart * band]);
  }
  if (share.lane > 0 || share.channel >= sizes.channels) return false;
  const size_t at = (size_t)share.segment * sizes.channels + share.channel;
  VECTOR_AT(firsts, at) = own.first;
  VECTOR_AT(seconds, at) = own.second;
  return true;
}

#ifndef COMPUTE
#define SEQUEL_PARAMETERS

__kernel void channel_sums(ChannelSizes sizes, RESULTS, const __global void* x, long x_offset,
                           const __global void* dy, long dy_offset, __global real* means,
                           long means_offset) {
  __local Partial shared[MAX_GROUP_SIZE];
  const Share share = share_of(sizes);
  const uint begin = share.segment * sizes.segment_length + share.lane;
  const uint end = min((share.segment + 1) * sizes.segment_length, sizes.rows);
  Partial own = {0, 0, 0};
  if (share.channel < sizes.channels && begin < end) {
    const uint turns = (end - begin + sizes.lanes - 1) / sizes.lanes;
    size_t at = (size_t)begin * sizes.channels + share.channel;
#ifdef DY
    const vector centre = VECTOR_AT(means, means_offset + share.channel);
#else
    // Measured from one of the values, squares do not cancel however large the mean is.
    const vector centre = LOAD(X, REAL, VEC, x, x_offset + at);
    const vector origin = LOAD(X, REAL, VEC, x, x_offset + share.channel);
#endif
#pragma unroll 8
    for (uint turn = 0; turn < turns; ++turn, at += (size_t)sizes.lanes * sizes.channels) {
      const vector deviation = LOAD(X, REAL, VEC, x, x_offset + at) - centre;
#ifdef DY
      const vector factor = LOAD(DY, REAL, VEC, dy, dy_offset + at);
#else
      const vector factor = deviation;
#endif
      own.first += factor;
      own.second = fma(factor, deviation, own.second);
    }
    own.count = turns;
#ifndef DY
    const vector mean = own.first / own.count;
    own.first = (centre - origin) + mean;
    own.second = own.second / own.count - mean * mean;
#endif
  }
  finish(own, sizes, share, shared, firsts + firsts_offset, seconds + seconds_offset);
}

#else
#define SEQUEL_PARAMETERS BUFFERS const Arguments arguments,
#endif

// `partials` is [2, segments, channels].
__kernel void merge_segments(SEQUEL_PARAMETERS ChannelSizes sizes, RESULTS, __global real* partials,
                             uint segments) {
  __local Partial shared[MAX_GROUP_SIZE];
  const Share share = share_of(sizes);
  Partial own = {0, 0, 0};
#pragma unroll 4
  for (uint i = share.lane; i < (share.channel < sizes.channels ? segments : 0); i += sizes.lanes) {
    const size_t at = (size_t)i * sizes.channels + share.channel;
    own = merge(own, (Partial){VECTOR_AT(partials, at),
                               VECTOR_AT(partials, at + (size_t)segments * sizes.channels),
                               min(sizes.segment_length, sizes.rows - i * sizes.segment_length)});
  }
  if (!finish(own, sizes, share, shared, firsts + firsts_offset, seconds + seconds_offset)) return;
#ifdef COMPUTE
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, 1, share.channel, at);
  COMPUTE
  STORE_OUTPUTS
#endif
}
