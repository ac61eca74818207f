#include "ops/gemm/planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "ops/gemm/blocks.h"
#include "ops/gemm/multiply.h"

// On Zen 5 these made no measurable difference, so no plan offers them: other block sizes, dynamic
// scheduling, non-temporal or paired prefetches, prefetching small matrices, a tile that loops over
// the batch, and `quad` tiles that widen or take 32 rows.
namespace gt {
namespace {

constexpr std::size_t kMostPlans = 32;
constexpr double kHopeless = 1.8;  // times the best estimate
// Each further plan of one method and width counts as this much slower, to keep the list varied.
constexpr double kRepeatPenalty = 1.04;
constexpr double kBytesPerCycle = 5;   // from memory to one core
constexpr double kResident = 1 << 18;  // elements of b that stay in a core's cache
constexpr int kMostRows = 1024;        // of a block, whose sums must fit a thread's working memory
constexpr double kWakeCycles = 3000;   // to start and join the other threads

double real(Index value) { return static_cast<double>(value); }

// Cycles for one thread's share, assuming two multiply-adds and two loads a cycle.
double estimate(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, const Grid& grid) {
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
  if (packed) cycles += passes * k * n * packing(gemm.b);
  if (kernel.b_packed.a_in_place == nullptr || panels > kMostPanelsInPlace || gemm.a.col != 1)
    cycles += m * k * packing(gemm.a) * (blocks > 1 ? std::ceil(n / plan.nc) : 1);
  if (gemm.d.col != 1) cycles += m * n * (gemm.d.row == 1 && n >= lanes ? 8 / lanes : 3);
  // Blocks that crowd the level 2 cache push each other out.
  const double held = (std::min<double>(m, plan.mc) + 2 * std::min<double>(n, plan.nb)) *
                      std::min<double>(k, plan.kc);
  if (packed && !resident && held * real(size_of(kernel.packed)) > real(processor_caches().level2))
    cycles *= 1.06;
  if (grid.k > 1) cycles += 4 * m * n / lanes;

  const double memory = (passes * k * n * b_size + (m * k + m * n) * size) / kBytesPerCycle;
  double hidden = 0.7;  // the share of the shorter of the two that overlaps the longer
  if (plan.prefetch == 0) hidden = tiles == 1 && !packed ? 1 : 0.5;
  // Each column of a `dot` tile is a stream, and memory is slower with only two.
  const double few_streams = across_lanes && plan.width < 3 ? 1.05 : 1;
  // Threads that share b's contiguous dimension each read short pieces of it.
  const double scattered = (gemm.b.col == 1 ? grid.n : grid.k) > 1 ? 1.4 : 1;
  cycles =
      std::max(cycles, memory * scattered * few_streams) + (1 - hidden) * std::min(cycles, memory);
  return batch * cycles + (grid.parts() > 1 ? kWakeCycles : 0) + (grid.k > 1 ? kWakeCycles : 0);
}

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
  const Caches& caches = processor_caches();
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

void add_splits(const MicroKernel& kernel, Plan plan, const Gemm& gemm, int threads,
                Ranked& ranked) {
  std::set<std::tuple<Index, Index, Index, Index>> grids;
  for (const int limit : {0, threads / 2, threads / 4, 1}) {
    plan.threads = limit;
    for (const Split split : {Split::batch, Split::n, Split::m, Split::k, Split::grid}) {
      if (split == Split::batch && gemm.batch == 1) continue;
      plan.split = split;
      const Grid grid = grid_for(kernel, plan, gemm, threads);
      if (grids.emplace(grid.batch, grid.m, grid.n, grid.k).second) {
        ranked.emplace_back(estimate(kernel, plan, gemm, grid), plan);
      }
    }
  }
}

void add_blocks(const MicroKernel& kernel, Plan plan, const Gemm& gemm, int threads,
                Ranked& ranked) {
  std::set<std::tuple<Index, Index, Index, Index, int>> seen;
  for (const Blocks& blocks : blocks_for(kernel, gemm)) {
    const auto& [mc, nc, kc, nb, prefetch] = blocks;
    const auto fit = [](Index block, Index size) { return std::min(block, size); };
    if (seen.emplace(fit(mc, gemm.m), fit(nc, gemm.n), fit(kc, gemm.k), fit(nb, gemm.n), prefetch)
            .second) {
      std::tie(plan.mc, plan.nc, plan.kc, plan.nb, plan.prefetch) =
          std::tie(mc, nc, kc, nb, prefetch);
      add_splits(kernel, plan, gemm, threads, ranked);
    }
  }
}

void add_plans(const Isa& isa, const Gemm& gemm, bool swap, int threads, Ranked& ranked) {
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
        if (can_read(*kernel, gemm)) add_blocks(*kernel, plan, gemm, threads, ranked);
      }
    }
  }
}

void sort(Ranked& ranked) {
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
}

}  // namespace

std::vector<Plan> plans_for(const Isa& isa, const Gemm& gemm, int threads, bool exhaustive) {
  if (std::min({gemm.batch, gemm.m, gemm.n, gemm.k}) == 0) return {Plan{}};
  Ranked ranked;
  add_plans(isa, simplified(gemm), false, threads, ranked);
  if (!gemm.is_quantized()) add_plans(isa, simplified(gemm.swapped()), true, threads, ranked);
  sort(ranked);
  if (!exhaustive) {
    const double limit = ranked.front().first * kHopeless;
    while (ranked.back().first > limit) ranked.pop_back();
  }
  std::map<std::tuple<Method, int, bool, bool>, int> repeats;
  for (auto& [cycles, plan] : ranked) {
    cycles *= std::pow(kRepeatPenalty, repeats[{plan.method, plan.width, plan.swap, plan.pairs}]++);
  }
  sort(ranked);
  if (!exhaustive && ranked.size() > kMostPlans) ranked.resize(kMostPlans);
  std::vector<Plan> plans;
  plans.reserve(ranked.size());
  for (const auto& entry : ranked) plans.push_back(entry.second);
  return plans;
}

}  // namespace gt
