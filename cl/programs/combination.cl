// How a scan or a scatter makes one value of two. Parameters: COMBINATION, a number of
// src/ir/combination.h.

#define combine(a, b) JOIN(combine_, COMBINATION)(a, b)
#define combine_0(a, b) (b)
#define combine_1(a, b) ((a) + (b))
#define combine_2(a, b) ((a) * (b))
#define combine_3(a, b) ((a) < (b) || (b) != (b) ? (b) : (a))
#define combine_4(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
