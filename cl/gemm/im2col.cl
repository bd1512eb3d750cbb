// Finds the elements of a matrix that is never stored (Im2col, in src/ir/gemm.h). Its rows are
// called pixels, and its columns terms. Follows programs/divisor.cl.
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
} Im2col;

typedef struct {
  uint at, row, column;
} Place;

// A row that is outside the image, whatever is added to it.
#define NOWHERE (1u << 30)

INLINE Place place_of(Im2col im2col, uint at, uint row, uint column, bool exists) {
  return (Place){at + row * im2col.down.step + column * im2col.across.step, exists ? row : NOWHERE,
                 column};
}

INLINE Place pixel_place(Im2col im2col, uint pixel, uint pixels) {
  const bool exists = pixel < pixels;
  const uint across = split_off(&pixel, im2col.positions_across);
  const uint down = split_off(&pixel, im2col.positions_down);
  return place_of(im2col, pixel * im2col.image_step,
                  down * im2col.down.stride - im2col.down.padding,
                  across * im2col.across.stride - im2col.across.padding, exists);
}

INLINE Place term_place(Im2col im2col, uint term, uint terms) {
  const bool exists = term < terms;
  const uint channel = split_off(&term, im2col.channels);
  const uint across = split_off(&term, im2col.taps_across);
  return place_of(im2col, channel, term * im2col.down.dilation, across * im2col.across.dilation,
                  exists);
}

// The element's offset, or -1 if it is a 0 from outside the images or the matrix.
INLINE int find_element(Im2col im2col, uint pixel, uint pixels, uint term, uint terms) {
  const Place start = pixel_place(im2col, pixel, pixels);
  const Place tap = term_place(im2col, term, terms);
  const bool is_inside =
      (start.row + tap.row < im2col.down.size) & (start.column + tap.column < im2col.across.size);
  return is_inside ? start.at + tap.at : -1;
}
