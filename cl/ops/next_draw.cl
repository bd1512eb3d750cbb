// Ends a Random op, so that the next one draws other numbers. One work-item.
__kernel void next_draw(__global ulong* random_state) { ++random_state[1]; }
