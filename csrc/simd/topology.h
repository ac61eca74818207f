// The machine, as far as plans depend on it. tuned/machine/topology.py reads it, and hands it over.
#pragma once

#include <vector>

#include "common/types.h"

namespace gt {

// Of the cores that this process may use. The defaults serve until it has been described.
struct Topology {
  Index level1 = 32 << 10;  // bytes for data, in one core
  Index level2 = 1 << 20;
  int cores = 1 << 10;  // physical ones
  int fast_cores = 1 << 10;
  double slow_speed = 1;  // of the others, as a share of those
  int nodes = 1;          // each with memory of its own
  int domains = 1;        // groups of cores that share a last-level cache
  std::vector<int> domain_of_cpu{};
};

const Topology& topology();
void describe_topology(const Topology& described);

// Of the calling thread, which may be moved at any time. So only speed may depend on it.
int current_domain();

}  // namespace gt
