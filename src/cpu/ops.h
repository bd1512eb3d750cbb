// How the CPU does each op but Gemm. Each function is in the file that has its op's name.
#pragma once

#include "device/plan.h"

namespace cleat::internal::cpu {

void Prepare(const Copy& op, int threads, Plan& plan);
void Prepare(Map op, int threads, Plan& plan);
void Prepare(const MapBatch& op, int threads, Plan& plan);
void Prepare(Random op, int threads, Plan& plan);
void Prepare(Reduce op, int threads, Plan& plan);
void Prepare(Index op, int threads, Plan& plan);
void Prepare(Softmax op, int threads, Plan& plan);
void Prepare(const CrossEntropy& op, int threads, Plan& plan);
void Prepare(const Conv& op, int threads, Plan& plan);
void Prepare(Pooling op, int threads, Plan& plan);
void Prepare(ChannelSums op, int threads, Plan& plan);
void Prepare(const Norm& op, int threads, Plan& plan);
void Prepare(const Attention& op, int threads, Plan& plan);

}  // namespace cleat::internal::cpu
