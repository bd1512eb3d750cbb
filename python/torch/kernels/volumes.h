// Convolution and average pooling over three axes, as ops on images.
#pragma once

#include "kernels/kernel.h"

namespace cleat::glue {

Results ConvolveVolumes(const Call& call);
Results ConvolveVolumesBackward(const Call& call);

}  // namespace cleat::glue
