// Collectives over MPI, among the processes that mpirun or srun started: the ranks. A program that
// was started by itself is the only rank. The first call here starts MPI, unless you have.
//
// Every rank makes the same collective calls in the same order, with tensors of one shape and type,
// on any devices. If they do not, each gets InvalidArgument, which says who called what. A
// collective is ordered like any other op, and has no gradient. In a Sequence it sets out as soon
// as its input is complete, and travels while the ops recorded in between run.
//
// A call that is refused for its arguments or for memory has not been made. If a rank fails in the
// middle of one, all of its later ones throw DeviceFailure, and it must exit. Such an exit, or any
// with a status other than 0, ends all ranks. SetInterruptCheck does not reach a wait for a rank.
#pragma once

#include "cleat/group.h"

namespace cleat::dist {

// These throw Unsupported if several processes were started, but cannot reach each other: as when
// cleat was built without MPI.
int Rank();
int WorldSize();
int LocalRank();  // Among those on this machine.
int Machine();    // Identifies this machine, by the lowest rank on it.
Group& World();   // For nn::Trainer.

// kMax and kMin gather every rank's values, so they suit small tensors.
enum class Combine { kSum, kMean, kMax, kMin };

// Makes each element of `x` the combination of all ranks', and returns `x`. Halves are added in
// f32.
Tensor AllReduce(const Tensor& x, Combine combine = Combine::kSum);

// Makes `x` what it is on `root`, and returns it.
Tensor Broadcast(const Tensor& x, int root = 0);

// Every rank's `x`, along a new first axis. That has fewer than 2^31 elements.
Tensor AllGather(const Tensor& x);

// Returns when every rank has called it, and this rank's earlier collectives have ended.
void Barrier();

// Waits for every rank to call it, and ends MPI if cleat started it. No collective may follow.
// Exiting with 0 does the same, so call it only to exit with another status and not end the others.
void Finalize();

}  // namespace cleat::dist
