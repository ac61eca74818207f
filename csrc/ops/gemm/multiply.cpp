#include "ops/gemm/multiply.h"

#include <algorithm>
#include <limits>

#include "common/numbers.h"
#include "common/parallel.h"
#include "ops/gemm/blocks.h"

namespace gt {
namespace {

// A thread is worth waking for this many multiply-adds. A problem counts as having at least 8 rows,
// because with fewer the time goes into reading b.
constexpr double kLeastWork = 1 << 16;
constexpr Index kDepthUnit = 64;
// Splitting k keeps a partial output for each part, which only pays while the output is small.
constexpr Index kLargestPartial = 1 << 18;

// Threads share n in multiples of this. A tile of `dot` is narrower than a cache line of d.
Index column_unit(const MicroKernel& kernel) {
  return reads_along_k(kernel.method) ? std::max(kernel.cols, 16) : kernel.cols;
}

const MicroKernel& without_pairs(const Isa& isa, Plan plan, const Gemm& gemm) {
  plan.method = Method::packed;
  plan.pairs = false;
  return nearest_kernel(isa, gemm, plan);
}

Index scratch_for_each_part(const Isa& isa, const MicroKernel& kernel, const Plan& plan,
                            const Gemm& gemm, const Grid& grid) {
  const Index bytes = part_scratch_bytes(isa, kernel, plan, gemm);
  if (grid.k == 1) return bytes;
  Gemm last = gemm;  // which may be too shallow for `dot`
  last.k -= share_start(gemm.k, kDepthUnit, grid.k, grid.k - 1);
  return std::max(bytes, scratch_bytes(fitting(isa, kernel, plan, last), plan, last));
}

// Shares m and n so that the largest part, with the rows and columns it must pack, is least.
void share_both(Grid& grid, const Gemm& gemm, Index rows, Index cols, Index threads) {
  constexpr Index kPackingCost = 8;  // of one element, in multiply-adds
  Index least = std::numeric_limits<Index>::max();
  for (Index down = 1; down <= std::min(threads, ceil_div(gemm.m, rows)); ++down) {
    const Index across = std::min(threads / down, ceil_div(gemm.n, cols));
    const Index m = round_up(ceil_div(gemm.m, down), rows);
    const Index n = round_up(ceil_div(gemm.n, across), cols);
    if (const Index cost = m * n + kPackingCost * (m + n); cost < least) {
      least = cost;
      grid.m = down;
      grid.n = across;
    }
  }
}

// Adds up the partial outputs, each [batch, m, n], and writes the result.
void reduce(const MicroKernel& kernel, const Gemm& gemm, void* partials, Index parts, int threads) {
  const Index rows = gemm.batch * gemm.m;
  const Index tasks = rows * gemm.n * parts > 1 << 16 ? std::min<Index>(threads, rows) : 1;
  const auto add_up = [&](auto type) {
    parallel(tasks, threads, [&](Index task) {
      for (Index row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) {
        auto* sums = static_cast<Acc<decltype(type)>*>(partials) + row * gemm.n;
        for (Index part = 1; part < parts; ++part) {
          const auto* more = sums + part * rows * gemm.n;
          for (Index j = 0; j < gemm.n; ++j) sums[j] += more[j];
        }
        Gemm one = gemm;
        one.c = gemm.c.from(gemm.dtype, row / gemm.m, row % gemm.m, 0);
        one.d = gemm.d.from(gemm.d_dtype(), row / gemm.m, row % gemm.m, 0);
        kernel.finish(target_of(one), sums, gemm.n, 1, gemm.n);
      }
    });
  };
  is_integer(gemm.dtype) ? add_up(Int32{}) : with_type(kernel.accumulator, add_up);
}

}  // namespace

const MicroKernel* exact_kernel(const Isa& isa, const Gemm& gemm, const Plan& plan) {
  const bool in_ordered_pairs = plan.pairs && gemm.keeps_order();
  for (const MicroKernel* each = isa.kernels; each != isa.kernels + isa.kernel_count; ++each) {
    if (each->operand == gemm.dtype && each->method == plan.method && each->width == plan.width &&
        each->weights == gemm.weights && each->pairs == plan.pairs &&
        (each->keeps_order != nullptr) == in_ordered_pairs) {
      return each;
    }
  }
  return isa.extends != nullptr ? exact_kernel(*isa.extends, gemm, plan) : nullptr;
}

const MicroKernel& nearest_kernel(const Isa& isa, const Gemm& gemm, Plan plan) {
  if (gemm.keeps_order()) {
    if (reads_along_k(plan.method)) plan.method = Method::transposed;
    if (plan.method == Method::transposed) plan.width = kTransposedWidth;
  } else if (plan.method == Method::transposed) {
    plan.method = Method::dot;
  }
  if (const MicroKernel* found = exact_kernel(isa, gemm, plan)) return *found;
  plan.pairs = false;
  if (const MicroKernel* found = exact_kernel(isa, gemm, plan)) return *found;
  plan.width = plan.method == Method::quad ? kQuadWidth : kCommonWidth;
  if (const MicroKernel* found = exact_kernel(isa, gemm, plan)) return *found;
  plan.method = Method::packed;
  plan.width = kCommonWidth;
  return *exact_kernel(isa, gemm, plan);
}

void finish(const Isa& isa, const Gemm& gemm, const void* sums, Index stride) {
  isa.conversions_for(gemm.dtype).finish(target_of(gemm), sums, stride, gemm.m, gemm.n);
}

const MicroKernel& fitting(const Isa& isa, const MicroKernel& planned, Plan plan,
                           const Gemm& gemm) {
  plan.method = Method::packed;
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): records are constants
  return can_read(planned, gemm) ? planned : nearest_kernel(isa, gemm, plan);
}

Index part_scratch_bytes(const Isa& isa, const MicroKernel& kernel, const Plan& plan,
                         const Gemm& part) {
  const Index bytes = scratch_bytes(kernel, plan, part);
  if (kernel.keeps_order == nullptr) return bytes;
  return std::max(bytes, scratch_bytes(without_pairs(isa, plan, part), plan, part));
}

void multiply_part(const Isa& isa, const MicroKernel& kernel, const Plan& plan, const Gemm& part,
                   bool partial, void* scratch) {
  const bool suits =
      kernel.keeps_order == nullptr || (kernel.keeps_order(part.a, part.batch, part.m, part.k) &&
                                        kernel.keeps_order(part.b, part.batch, part.k, part.n));
  multiply_blocks(suits ? kernel : without_pairs(isa, plan, part), plan, part, partial, scratch);
}

Gemm simplified(Gemm gemm) {
  if (!gemm.reads_c()) gemm.c = {};
  if (gemm.k == 1) gemm.a.col = gemm.b.row = 1;
  if (gemm.n == 1) gemm.b.col = gemm.c.col = gemm.d.col = 1;
  if (gemm.batch > 1 && gemm.b.batch == 0) {
    const auto stacks = [&](const View& view) {
      return gemm.m == 1 || view.batch == gemm.m * view.row;
    };
    if (stacks(gemm.a) && stacks(gemm.c) && stacks(gemm.d)) {
      if (gemm.m == 1) {
        for (View* view : {&gemm.a, &gemm.c, &gemm.d}) view->row = view->batch;
      }
      gemm.m *= gemm.batch;
      gemm.batch = 1;
    }
  }
  return gemm;
}

Grid grid_for(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, int threads) {
  const double work = gemm.flops() / 2 * std::max(1.0, 8 / static_cast<double>(gemm.m));
  if (plan.threads > 0) threads = std::min(threads, plan.threads);
  const auto wanted = static_cast<Index>(std::clamp<double>(work / kLeastWork, 1, threads));
  const Index rows = kernel.rows;
  const Index cols = column_unit(kernel);

  Grid grid;
  const auto share = [&](Index& parts, Index units) {
    parts = std::clamp<Index>(wanted / (grid.parts() / parts), 1, units);
  };
  if (plan.split == Split::batch) share(grid.batch, gemm.batch);
  if (plan.split == Split::m) share(grid.m, ceil_div(gemm.m, rows));
  if (plan.split == Split::k && !gemm.keeps_order() &&
      gemm.batch * gemm.m * gemm.n <= kLargestPartial) {
    share(grid.k, ceil_div(gemm.k, kDepthUnit));
  }
  if (plan.split == Split::grid || plan.split == Split::batch) {
    share_both(grid, gemm, rows, cols, wanted / grid.batch);
  }
  // Threads that the preferred dimension cannot occupy go to the others.
  share(grid.n, ceil_div(gemm.n, cols));
  share(grid.batch, gemm.batch);
  share(grid.m, ceil_div(gemm.m, rows));
  return grid;
}

void multiply(const Isa& isa, const Plan& plan, const Gemm& given, int threads, Scratch& scratch) {
  if (given.batch == 0 || given.m == 0 || given.n == 0) return;
  const Gemm gemm = simplified(plan.swap && !given.is_quantized() ? given.swapped() : given);
  if (gemm.k == 0) {
    void* zeros = std::memset(scratch.take(gemm.n * 8), 0, gemm.n * 8);
    for (Index batch = 0; batch < gemm.batch; ++batch) {
      Gemm one = gemm;
      one.c = gemm.c.from(gemm.dtype, batch, 0, 0);
      one.d = gemm.d.from(gemm.dtype, batch, 0, 0);
      finish(isa, one, zeros, 0);
    }
    return;
  }

  const MicroKernel& planned = nearest_kernel(isa, gemm, plan);
  const MicroKernel& kernel = fitting(isa, planned, plan, gemm);
  const DType sum_type = kernel.accumulator;
  const Grid grid = grid_for(planned, plan, gemm, threads);
  const Index bytes = scratch_for_each_part(isa, kernel, plan, gemm, grid);
  auto* const memory = static_cast<char*>(scratch.take(bytes * grid.parts()));
  View partials{nullptr, gemm.m * gemm.n, gemm.n, 1};
  if (grid.k > 1)
    partials.data = scratch.take(grid.k * gemm.batch * partials.batch * size_of(sum_type));

  parallel(grid.parts(), threads, [&](Index task) {
    Gemm part = gemm;
    Index rest = task;
    const auto cut = [&](Index& size, Index unit, Index parts) {
      const Index start = share_start(size, unit, parts, rest % parts);
      size = share_start(size, unit, parts, rest % parts + 1) - start;
      rest /= parts;
      return start;
    };
    const Index p = cut(part.k, kDepthUnit, grid.k);
    const Index j = cut(part.n, column_unit(planned), grid.n);
    const Index i = cut(part.m, planned.rows, grid.m);
    const Index batch = cut(part.batch, 1, grid.batch);
    part.a = gemm.a.from(gemm.dtype, batch, i, p);
    part.b = gemm.b.from(gemm.b_dtype(), batch, p, j);
    part.int4 = gemm.int4.from(p, j);
    if (grid.k > 1) {
      part.d = partials.from(sum_type, task % grid.k * gemm.batch + batch, i, j);
      part.alpha = 1;
      part.beta = 0;
      part.c = {};
    } else {
      part.c = gemm.c.from(gemm.dtype, batch, i, j);
      part.d = gemm.d.from(gemm.d_dtype(), batch, i, j);
    }
    multiply_part(isa, fitting(isa, kernel, plan, part), plan, part, grid.k > 1,
                  memory + task * bytes);
  });
  if (grid.k > 1) reduce(kernel, gemm, partials.data, grid.k, threads);
}

}  // namespace gt
