// Finds the elements of a matrix that is never stored (Unfolding, in src/op/gemm.h). Its rows are
// called pixels, and its columns terms. Follows divisor.cl.
//
// An element's place is the sum of its pixel's and its term's. Loops keep one of the two fixed, and
// the compiler takes that half out of them. Negative numbers wrap round.

typedef struct {
  uint size, step;  // Of the images.
  uint stride, padding, dilation;
} Axis;

typedef struct {
  Divisor positions_down, positions_across, taps_across, channels;
  Axis down, across;
  uint image_step;
} Unfolding;

typedef struct {
  uint at, row, column;
} Place;

// A row that is outside the image, whatever is added to it.
#define NOWHERE (1u << 30)

INLINE Place place_of(Unfolding unfolding, uint at, uint row, uint column, bool exists) {
  return (Place){at + row * unfolding.down.step + column * unfolding.across.step,
                 exists ? row : NOWHERE, column};
}

INLINE Place pixel_place(Unfolding unfolding, uint pixel, uint pixels) {
  const bool exists = pixel < pixels;
  const uint across = split_off(&pixel, unfolding.positions_across);
  const uint down = split_off(&pixel, unfolding.positions_down);
  return place_of(unfolding, pixel * unfolding.image_step,
                  down * unfolding.down.stride - unfolding.down.padding,
                  across * unfolding.across.stride - unfolding.across.padding, exists);
}

INLINE Place term_place(Unfolding unfolding, uint term, uint terms) {
  const bool exists = term < terms;
  const uint channel = split_off(&term, unfolding.channels);
  const uint across = split_off(&term, unfolding.taps_across);
  return place_of(unfolding, channel, term * unfolding.down.dilation,
                  across * unfolding.across.dilation, exists);
}

// The element's offset, or -1 if it is a 0 from outside the images or the matrix.
INLINE int find_element(Unfolding unfolding, uint pixel, uint pixels, uint term, uint terms) {
  const Place start = pixel_place(unfolding, pixel, pixels);
  const Place tap = term_place(unfolding, term, terms);
  const bool is_inside = (start.row + tap.row < unfolding.down.size) &
                         (start.column + tap.column < unfolding.across.size);
  return is_inside ? start.at + tap.at : -1;
}
