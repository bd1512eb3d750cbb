// The building blocks of ops/attention.cl that are the same wherever operands are loaded as they
// are used.

#define two_to_the exp2
#define hold(which, rows) (rows)
#define weights_of(scores) (scores)
#define statistics_of(shared, tile) ((const __global real*)(tile).statistics)

// Nothing here is asynchronous.
#define fetch(shared, tile, has_statistics)
#define await_tile(tile)
#define await_scores(scores)
#define await_earlier_scores(scores)
#define await_sums(sums)
