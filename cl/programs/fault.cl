// How a kernel tells the host of a wrong value in its data. Mirrors FaultBuffer::Contents.

#define FAULT_LABEL 1
#define FAULT_ROW_INDEX 2
#define FAULT_INDEX 3

typedef struct {
  uint count;  // Of all so far, which optimizers watch.
  uint unused;
  int kind;
  long position;
  long value;
  long limit;
} Fault;

// Of several faults, one is kept.
INLINE void report_fault(__global Fault* fault, int kind, long position, long value, long limit) {
  atomic_inc(&fault->count);
  if (atomic_cmpxchg(&fault->kind, 0, kind) != 0) return;
  fault->position = position;
  fault->value = value;
  fault->limit = limit;
}
