#include "simd/topology.h"

#include <sched.h>

#include <atomic>

namespace gt {
namespace {

std::atomic<const Topology*> known{nullptr};  // never freed: a call may still be reading it

}  // namespace

const Topology& topology() {
  static const auto& assumed = *new Topology;
  const Topology* const described = known.load(std::memory_order_acquire);
  return described != nullptr ? *described : assumed;
}

void describe_topology(const Topology& described) { known = new Topology(described); }

int current_domain() {
  const std::vector<int>& domains = topology().domain_of_cpu;
  const auto cpu = static_cast<std::size_t>(sched_getcpu());
  return cpu < domains.size() ? domains[cpu] : 0;
}

}  // namespace gt
