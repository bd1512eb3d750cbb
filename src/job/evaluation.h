// Scores a model on the samples that are held out of training.
#pragma once

#include "cleat/nn/data.h"
#include "job/model.h"
#include "job/ranks.h"

namespace cleat::internal::job {

// Sets the epoch's test_loss, and for a classifier its test_accuracy. Every rank calls it, with its
// share of the samples. If the run stops meanwhile, the scores mean nothing.
void Evaluate(const Config& config, Model& model, nn::Loader& loader, Coordinator& coordinator,
              Epoch& epoch);

}  // namespace cleat::internal::job
