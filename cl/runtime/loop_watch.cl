// Tells the host whether llvmpipe has cut a work-item's loops short.
// src/opencl/runtime/loop_watch.cc puts this before a program, and has its kernel call it wherever
// that returns. The names are long so that a user's program has none of them.
//
// llvmpipe counts the turns of all loops together, and once they reach its limit, it ends every
// loop after one turn. So a last loop shows whether that has happened. The compiler cannot see how
// many turns it has.

typedef volatile __global int* cleat_words;  // How many turns to take, and then the alarm.

static inline __attribute__((always_inline)) void cleat_take_last_turns(cleat_words cleat_watch) {
  int cleat_turns = 0;
  while (cleat_turns < cleat_watch[0]) ++cleat_turns;
  if (cleat_turns != CLEAT_LAST_TURNS) cleat_watch[1] = 1;
}
