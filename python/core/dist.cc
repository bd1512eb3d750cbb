#include "cleat/dist.h"

#include "objects.h"

namespace cleat::python {

void BindDist(nb::module_& module) {
  nb::enum_<dist::Combine>(module, "Combine")
      .value("sum", dist::Combine::kSum)
      .value("avg", dist::Combine::kMean)
      .value("max", dist::Combine::kMax)
      .value("min", dist::Combine::kMin);
  module.def("rank", dist::Rank, kWithoutGil);
  module.def("world_size", dist::WorldSize, kWithoutGil);
  module.def("local_rank", dist::LocalRank, kWithoutGil);
  module.def("all_reduce", Writing(dist::AllReduce), kWithoutGil);
  module.def("broadcast", Writing(dist::Broadcast), kWithoutGil);
  module.def("all_gather", dist::AllGather, kWithoutGil);
  module.def("barrier", dist::Barrier, kWithoutGil);
}

}  // namespace cleat::python
