#include "ops/gemm/planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "ops/gemm/blocks.h"
#include "ops/gemm/estimate.h"
#include "simd/topology.h"

// On Zen 5 these made no measurable difference, so no plan offers them: other block sizes,
// non-temporal or paired prefetches, prefetching small matrices, a tile that loops over
// the batch, and `quad` tiles that widen or take 32 rows.
namespace gt {
namespace {

constexpr std::size_t kMostPlans = 32;
constexpr int kPieces = 4;
constexpr double kHopeless = 1.8;  // times the best estimate
// Each further plan of one method, width and team counts as this much slower, to keep the list
// varied.
constexpr double kRepeatPenalty = 1.04;
constexpr int kMostRows = 1024;  // of a block, whose sums must fit a thread's working memory

double real(Index value) { return static_cast<double>(value); }

struct Blocks {
  int mc, nc, kc, nb, prefetch;
};

// Block sizes that suit each method. They are upper limits, not fitted to the problem, so that a
// plan that won on one shape also makes sense for similar ones.
std::vector<Blocks> blocks_for(const MicroKernel& kernel, const Gemm& gemm) {
  const Method method = kernel.method;
  const int panel = kernel.cols;
  if (method == Method::dot && gemm.weights == Weights::int4) {
    return {{64, 4096, 8192, 4096, 0}, {64, 1024, 8192, panel, 0}};
  }
  if (method == Method::transposed) {
    return {{64, 1024, 1024, panel, 1},
            {64, 1024, 4096, panel, 1},
            {64, 1024, 1024, panel, 2},
            {64, 1024, 256, panel, 1},
            {64, 4096, 4096, 4096, 0}};
  }
  if (method == Method::stream && gemm.keeps_order()) {  // a block is at least a segment deep
    return {{64, 4096, 32, 4096, 1},
            {64, 4096, 32, 384, 1},
            {64, 4096, 32, 4096, 0},
            {256, 1024, 256, 96, 1}};
  }
  if (method == Method::quad) return {{64, 4096, 4096, 4096, 0}, {64, 4096, 1024, 4096, 0}};
  if (method == Method::dot) {
    return {{64, 4096, 4096, 4096, 0},
            {64, 1024, 4096, 12, 1},
            {64, 1024, 4096, 24, 1},
            {64, 1024, 4096, 48, 1},
            {64, 256, 1024, 12, 1}};
  }
  if (method == Method::stream) {
    return {{64, 4096, 8, 4096, 0},
            {64, 4096, 16, 4096, 0},
            {64, 4096, 16, 4096, 1},
            {64, 4096, 32, 4096, 1},
            {256, 1024, 256, 96, 1}};
  }
  std::vector<Blocks> blocks{{128, 1024, 768, 48, 1}, {256, 1024, 512, 48, 1},
                             {256, 1024, 256, 48, 1}, {128, 1024, 768, panel, 1},
                             {256, 1024, 768, 96, 1}, {256, 1024, 256, 96, 0}};
  if (gemm.b.col == 1) {  // wide blocks read longer pieces of b's rows
    blocks = {{256, 1024, 256, 96, 1}, {128, 2048, 128, 96, 1},  {128, 1024, 512, 48, 1},
              {256, 1024, 512, 96, 1}, {128, 2048, 128, 192, 1}, {64, 4096, 32, 768, 1},
              {256, 1024, 256, 96, 0}};
  }
  // One tile's rows of a stay in the level 1 cache, and a whole block of it in level 2.
  const Topology& caches = topology();
  const Index size = size_of(kernel.packed);
  const auto fitting = [](Index room, Index unit) {
    return static_cast<int>(std::clamp<Index>(room / unit * unit, unit, 4096));
  };
  const int kc = fitting(caches.level1 * 3 / 5 / kernel.rows / size, 128);
  const int mc = std::min(fitting(caches.level2 * 3 / 4 / kc / size, 64), kMostRows / 2);
  blocks.insert(blocks.end(), {{mc, 1024, kc, 48, 1}, {2 * mc, 1024, kc / 2, 48, 1}});
  if (gemm.n <= 512 && real(gemm.n) * real(gemm.k) <= kResident) {  // all of b as one block
    blocks.insert(blocks.begin(), {{24, 1024, 4096, 512, 1}, {48, 1024, 4096, 512, 0}});
  }
  return blocks;
}

using Ranked = std::vector<std::pair<double, Plan>>;

void sort(Ranked& ranked) {
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
}

// With and without pieces and sharing, where those change anything. These plans differ little, so
// only the best goes on, or they would crowd all others out of a race.
void add_teamwork(const MicroKernel& kernel, Plan plan, const Gemm& gemm, int threads,
                  bool exhaustive, Ranked& ranked) {
  Ranked ways;
  for (const int pieces : {1, kPieces}) {
    for (const bool shares : {false, true}) {
      plan.pieces = pieces;
      plan.shares = shares;
      const Parts parts(kernel, plan, gemm, threads);
      if (pieces > 1 && parts.grid().parts() == parts.grid().workers) continue;
      if (shares && parts.sharing_of_a(kernel).copies() + parts.sharing_of_b(kernel).copies() == 0)
        continue;
      ways.emplace_back(estimate(kernel, plan, gemm, threads), plan);
    }
  }
  sort(ways);
  ranked.insert(ranked.end(), ways.begin(), exhaustive ? ways.end() : ways.begin() + 1);
}

void add_splits(const MicroKernel& kernel, Plan plan, const Gemm& gemm, int threads,
                bool exhaustive, Ranked& ranked) {
  std::set<std::tuple<Index, Index, Index, Index>> grids;
  for (int team = threads; team > 0; team /= 2) {
    plan.threads = team < threads ? team : 0;
    for (const Split split : {Split::batch, Split::n, Split::m, Split::k, Split::grid}) {
      if (split == Split::batch && gemm.batch == 1) continue;
      plan.split = split;
      const Grid grid = grid_for(kernel, plan, gemm, threads);
      if (grids.emplace(grid.batch, grid.m, grid.n, grid.k).second) {
        add_teamwork(kernel, plan, gemm, threads, exhaustive, ranked);
      }
    }
  }
}

void add_blocks(const MicroKernel& kernel, Plan plan, const Gemm& gemm, int threads,
                bool exhaustive, Ranked& ranked) {
  std::set<std::tuple<Index, Index, Index, Index, int>> seen;
  for (const Blocks& blocks : blocks_for(kernel, gemm)) {
    const auto& [mc, nc, kc, nb, prefetch] = blocks;
    const auto fit = [](Index block, Index size) { return std::min(block, size); };
    if (seen.emplace(fit(mc, gemm.m), fit(nc, gemm.n), fit(kc, gemm.k), fit(nb, gemm.n), prefetch)
            .second) {
      std::tie(plan.mc, plan.nc, plan.kc, plan.nb, plan.prefetch) =
          std::tie(mc, nc, kc, nb, prefetch);
      add_splits(kernel, plan, gemm, threads, exhaustive, ranked);
    }
  }
}

void add_plans(const Isa& isa, const Gemm& gemm, bool swap, int threads, bool exhaustive,
               Ranked& ranked) {
  for (const Method method :
       {Method::dot, Method::quad, Method::transposed, Method::stream, Method::packed}) {
    for (int width = kMinWidth; width <= kQuadWidth; ++width) {
      for (const bool pairs : {true, false}) {
        Plan plan{method, width};
        plan.swap = swap;
        plan.pairs = pairs;
        const MicroKernel* kernel = exact_kernel(isa, gemm, plan);
        if (kernel != &nearest_kernel(isa, gemm, plan))
          continue;  // it is absent, or has another order
        if (can_read(*kernel, gemm)) add_blocks(*kernel, plan, gemm, threads, exhaustive, ranked);
      }
    }
  }
}

}  // namespace

std::vector<Plan> plans_for(const Isa& isa, const Gemm& gemm, int threads, bool exhaustive) {
  if (std::min({gemm.batch, gemm.m, gemm.n, gemm.k}) == 0) return {Plan{}};
  Ranked ranked;
  add_plans(isa, simplified(gemm), false, threads, exhaustive, ranked);
  if (!gemm.is_quantized())
    add_plans(isa, simplified(gemm.swapped()), true, threads, exhaustive, ranked);
  sort(ranked);
  if (!exhaustive) {
    const double limit = ranked.front().first * kHopeless;
    while (ranked.back().first > limit) ranked.pop_back();
  }
  std::map<std::tuple<Method, int, bool, bool, int>, int> repeats;
  for (auto& [cycles, plan] : ranked) {
    cycles *= std::pow(kRepeatPenalty,
                       repeats[{plan.method, plan.width, plan.swap, plan.pairs, plan.threads}]++);
  }
  sort(ranked);
  if (!exhaustive && ranked.size() > kMostPlans) ranked.resize(kMostPlans);
  std::vector<Plan> plans;
  plans.reserve(ranked.size());
  for (const auto& entry : ranked) plans.push_back(entry.second);
  return plans;
}

}  // namespace gt
