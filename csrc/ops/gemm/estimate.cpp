#include "ops/gemm/estimate.h"

#include <algorithm>
#include <cmath>

#include "ops/gemm/blocks.h"
#include "simd/topology.h"

namespace gt {
namespace {

// In bytes a cycle, from memory. The first was measured. The others are those of a usual server: a
// link to a group of cores, and the memory channels of a node.
constexpr double kToACore = 5;
constexpr double kToADomain = 20;
constexpr double kFromANode = 60;
// In cycles. Any call on more than one thread wakes and joins all of torch's (common/parallel.h).
constexpr double kToWakeTheTeam = 2200;
constexpr double kToWakeEach = 300;
constexpr double kToStartAPart = 400;
// How much longer than the mean the slower of two equal parts takes. It grows with the team.
constexpr double kUnevenness = 0.04;

double real(Index value) { return static_cast<double>(value); }

// Of the packing that a part needs, the share that it does itself.
struct Packs {
  double a = 1, b = 1;
};

// Fetching a block that another core has packed costs a part of packing it.
double share_of_packing(const Sharing& sharing, Index readers) {
  return sharing.copies() == 0 ? 1 : std::min(1.0, real(sharing.copies()) / real(readers)) + 0.25;
}

// On a core of its own, assuming two multiply-adds and two loads a cycle.
double cycles_of_part(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm,
                      const Grid& grid, const Packs& packs) {
  const double batch = real(ceil_div(gemm.batch, grid.batch));
  const double m = real(ceil_div(gemm.m, grid.m));
  const double n = real(ceil_div(gemm.n, grid.n));
  const double k = real(ceil_div(gemm.k, grid.k));
  const double size = real(size_of(gemm.dtype));
  const double b_size = gemm.weights == Weights::int4 ? 0.5 : real(size_of(gemm.b_dtype()));
  const double lanes = kernel.lanes;
  const bool across_lanes = plan.method == Method::dot && gemm.weights != Weights::int4;
  const bool is_quad = plan.method == Method::quad;
  const bool packed = plan.method == Method::packed;

  const double tiles = std::ceil(m / kernel.rows);
  const double height = std::ceil(m / kernel.row_unit) / tiles;  // in vectors of a
  const double panels = std::ceil(n / kernel.cols);
  const double sums = height * plan.width;
  // For each vector of b.
  double converts = b_size < real(size_of(kernel.packed)) ? 0.4 : 0;
  if (gemm.weights != Weights::floats) converts = 1;
  if (plan.method == Method::transposed) converts = lanes / 6;
  const double step = std::max(4.0, sums * kernel.cost / 2 + 0.15 * (height + plan.width) +
                                        (packed ? 0 : converts * plan.width));
  const double per_block = 10 + sums * (across_lanes ? 2.5 + lanes / 8 : is_quad ? 5 : 1.5);
  const double blocks = std::ceil(k / plan.kc);
  const double steps = (across_lanes || is_quad ? k * kernel.row_unit / lanes : k) / kernel.steps;
  double cycles = tiles * panels * (steps * step + blocks * per_block);

  const auto packing = [&](const View& view) {  // of one element
    if (view.col == 1) return 1.5 / lanes;
    return view.row == 1 ? 3 / lanes / kernel.steps : 2.0;
  };
  // A b that is one block is packed once, and then stays in the cache while a streams past it.
  const bool resident = packed && blocks == 1 && n <= plan.nb && k * n <= kResident;
  const double passes = resident ? 1 : std::ceil(m / plan.mc);
  if (packed)
    cycles += (packs.b == 1 ? passes : packs.b + 0.25 * (passes - 1)) * k * n * packing(gemm.b);
  if (kernel.b_packed.a_in_place == nullptr || panels > kMostPanelsInPlace || gemm.a.col != 1)
    cycles += m * k * packing(gemm.a) * packs.a * (blocks > 1 ? std::ceil(n / plan.nc) : 1);
  if (gemm.d.col != 1) cycles += m * n * (gemm.d.row == 1 && n >= lanes ? 8 / lanes : 3);
  // Blocks that crowd the level 2 cache push each other out.
  const double held = (std::min<double>(m, plan.mc) + 2 * std::min<double>(n, plan.nb)) *
                      std::min<double>(k, plan.kc);
  if (packed && !resident && held * real(size_of(kernel.packed)) > real(topology().level2))
    cycles *= 1.06;
  if (grid.k > 1) cycles += 4 * m * n / lanes;

  // What several parts read comes from memory once, and then from a cache.
  const auto from_memory = [&](Index readers) {
    return std::min(1.0, 0.55 + 0.9 / real(std::min(readers, grid.workers)));
  };
  const double memory = (passes * k * n * b_size * from_memory(grid.m) +
                         (m * k * from_memory(grid.n) + m * n) * size) /
                        kToACore;
  double hidden = 0.7;  // the share of the shorter of the two that overlaps the longer
  if (plan.prefetch == 0) hidden = tiles == 1 && !packed ? 1 : 0.5;
  // Each column of a `dot` tile is a stream, and memory is slower with only two.
  const double few_streams = across_lanes && plan.width < 3 ? 1.05 : 1;
  // Threads that share b's contiguous dimension each read short pieces of it.
  const double scattered = (gemm.b.col == 1 ? grid.n : grid.k) > 1 ? 1.4 : 1;
  cycles =
      std::max(cycles, memory * scattered * few_streams) + (1 - hidden) * std::min(cycles, memory);
  return batch * cycles;
}

double bandwidth_for(Index workers) {
  const Topology& machine = topology();
  const double of_nodes = kFromANode * real(std::min<Index>(machine.nodes, workers));
  if (machine.domains <= machine.nodes) return of_nodes;
  return std::min(of_nodes, kToADomain * real(std::min<Index>(machine.domains, workers)));
}

// Of the slowest worker and of the mean one, as a share of one thread's speed alone on a fast core.
std::pair<double, double> speeds_of(Index workers) {
  const Topology& machine = topology();
  const double team = real(workers);
  const double cores = std::min(team, real(machine.cores));
  const double fast = std::min(cores, real(machine.fast_cores));
  const double slowest = (cores > fast ? machine.slow_speed : 1) / std::ceil(team / cores);
  return {slowest, (fast + (cores - fast) * machine.slow_speed) / team};
}

}  // namespace

double estimate(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, int threads) {
  const Parts parts(kernel, plan, gemm, threads);
  const Grid& grid = parts.grid();
  const Packs packs{share_of_packing(parts.sharing_of_a(kernel), grid.n),
                    share_of_packing(parts.sharing_of_b(kernel), grid.m)};
  const double one = cycles_of_part(kernel, plan, gemm, grid, packs);
  if (grid.workers == 1) return one;

  const auto [slowest, mean] = speeds_of(grid.workers);
  const double each = one + kToStartAPart;
  const double rounds = real(grid.parts()) / real(grid.workers);
  const double last = each / slowest * (1 + kUnevenness * std::log2(real(grid.workers)));
  const double working = (rounds - 1) * each / mean + last;
  const double b_size = gemm.weights == Weights::int4 ? 0.5 : real(size_of(gemm.b_dtype()));
  const double bytes =
      real(gemm.batch * gemm.k) * (real(gemm.n) * b_size + real(gemm.m * size_of(gemm.dtype)));
  const double reading = bytes / bandwidth_for(grid.workers);
  const double waking = (kToWakeTheTeam + kToWakeEach * threads) * (grid.k > 1 ? 2 : 1);
  // Where memory is the limit, more threads only wait for it, so the work of all of them counts.
  const double overlap = 0.1 * std::min(working * real(grid.workers) / threads, reading);
  return std::max(working, reading) + overlap + waking;
}

Load load_of(const Isa& isa, const Plan& plan, const Gemm& given, int threads) {
  const Gemm gemm = simplified(plan.swap ? given.swapped() : given);
  const MicroKernel& kernel = nearest_kernel(isa, gemm, plan);
  const Parts parts(kernel, plan, gemm, threads);
  const Grid& grid = parts.grid();
  Load load{grid.workers};
  const auto count = [&](Index elements, double passes, bool is_packed, const Sharing& sharing,
                         Index readers) {
    const bool is_shared = sharing.copies() > 0;
    const double packs = is_shared ? std::min(1.0, real(sharing.copies()) / real(readers)) : passes;
    const double size = real(size_of(gemm.dtype));
    const double packed_size = real(size_of(kernel.packed));
    load.packed_bytes += is_packed ? real(elements) * packs * packed_size : 0;
    load.read_bytes += real(elements) * (packs * size + (is_shared ? passes * packed_size : 0));
  };
  for (Index task = 0; task < grid.parts(); ++task) {
    const Gemm part = parts.at(parts.place_of(task));
    load.multiply_adds.push_back(part.batch * part.m * part.n * part.k);
    const Index passes_of_a = part.k > plan.kc ? ceil_div(part.n, plan.nc) : 1;
    const bool is_one_block = part.k <= plan.kc && part.n <= plan.nb;
    count(part.batch * part.m * part.k, real(passes_of_a), !reads_a_in_place(kernel, part, part.m),
          parts.sharing_of_a(kernel), grid.n);
    count(part.batch * part.k * part.n, real(is_one_block ? 1 : ceil_div(part.m, plan.mc)),
          kernel.method == Method::packed, parts.sharing_of_b(kernel), grid.m);
  }
  return load;
}

}  // namespace gt
