// MAP_FOUR computes and stores four elements of a formula, a work-group apart, as work-group
// `group` of those that share `count` elements. Follows formula.cl, with a WIDTH of 1.

// Nested, these put every load ahead of every store. Past the end, the last element is dropped.
#define MAP_AROUND(which, others)                                                     \
  {                                                                                   \
    const index_t wanted = (group * 4 + which) * get_local_size(0) + get_local_id(0); \
    const index_t element = min(wanted, (index_t)(count - 1));                        \
    index_t at[OPERANDS];                                                             \
    locate_origin(&arguments, at);                                                    \
    locate(&arguments, 0, RANK, element, at);                                         \
    COMPUTE                                                                           \
    others;                                                                           \
    if (wanted == element) {                                                          \
      STORE_OUTPUTS                                                                   \
    }                                                                                 \
  }

#define MAP_FOUR MAP_AROUND(0, MAP_AROUND(1, MAP_AROUND(2, MAP_AROUND(3, ))))
