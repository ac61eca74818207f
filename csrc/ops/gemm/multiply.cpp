#include "ops/gemm/multiply.h"

#include <algorithm>
#include <limits>

#include "common/numbers.h"
#include "common/parallel.h"
#include "ops/gemm/blocks.h"

namespace gt {
namespace {

// In multiply-adds: what a thread is worth waking for, and what a piece is worth cutting off.
constexpr double kLeastWork = 1 << 16;
constexpr double kLeastWorkOfPiece = 1 << 19;
constexpr Index kDepthUnit = 64;
// Splitting k keeps a partial output for each part, which only pays while the output is small.
constexpr Index kLargestPartial = 1 << 18;

// A problem counts as having at least 8 rows, because with fewer the time goes into reading b.
double work_of(const Gemm& gemm) {
  return gemm.flops() / 2 * std::max(1.0, 8 / static_cast<double>(gemm.m));
}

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

// Cuts the parts further, along the dimension in which that repeats the least packing. Pieces that
// are small, or of very different sizes, would cost more than they even out.
void cut_into_pieces(Grid& grid, Index most, const Gemm& gemm, Index rows, Index cols) {
  const auto is_cut = [&](Index& parts, Index units) {
    const double work = work_of(gemm) / static_cast<double>(grid.workers);
    auto pieces = static_cast<Index>(std::min<double>(most, work / kLeastWorkOfPiece));
    while (pieces > 1 && units % (parts * pieces) != 0 && units < 3 * parts * pieces) --pieces;
    parts *= std::max<Index>(pieces, 1);
    return pieces > 1;
  };
  if (is_cut(grid.batch, gemm.batch)) return;
  if (gemm.n / grid.n >= gemm.m / grid.m) {
    is_cut(grid.n, ceil_div(gemm.n, cols));
  } else {
    is_cut(grid.m, ceil_div(gemm.m, rows));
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
                   bool partial, void* scratch, const Shared& shared) {
  const bool suits =
      kernel.keeps_order == nullptr || (kernel.keeps_order(part.a, part.batch, part.m, part.k) &&
                                        kernel.keeps_order(part.b, part.batch, part.k, part.n));
  multiply_blocks(suits ? kernel : without_pairs(isa, plan, part), plan, part, partial, scratch,
                  shared);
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
  if (plan.threads > 0) threads = std::min(threads, plan.threads);
  const auto wanted =
      static_cast<Index>(std::clamp<double>(work_of(gemm) / kLeastWork, 1, threads));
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
  grid.workers = grid.parts();
  if (grid.workers > 1 && grid.k == 1) cut_into_pieces(grid, plan.pieces, gemm, rows, cols);
  return grid;
}

Parts::Parts(const MicroKernel& planned, const Plan& plan, const Gemm& gemm, int threads)
    : planned_(planned), plan_(plan), gemm_(gemm), grid_(grid_for(planned, plan, gemm, threads)) {}

Parts::Place Parts::place_of(Index task) const {
  const Index column = task / grid_.k;
  return {column / grid_.n / grid_.m, column / grid_.n % grid_.m, column % grid_.n, task % grid_.k};
}

Gemm Parts::at(const Place& place, const View& partials) const {
  Gemm part = gemm_;
  const auto cut = [](Index& size, Index unit, Index parts, Index which) {
    const Index start = share_start(size, unit, parts, which);
    size = share_start(size, unit, parts, which + 1) - start;
    return start;
  };
  const Index p = cut(part.k, kDepthUnit, grid_.k, place.k);
  const Index j = cut(part.n, column_unit(planned_), grid_.n, place.n);
  const Index i = cut(part.m, planned_.rows, grid_.m, place.m);
  const Index batch = cut(part.batch, 1, grid_.batch, place.batch);
  part.a = gemm_.a.from(gemm_.dtype, batch, i, p);
  part.b = gemm_.b.from(gemm_.b_dtype(), batch, p, j);
  part.int4 = gemm_.int4.from(p, j);
  if (partials.data != nullptr) {
    part.d = partials.from(planned_.accumulator, place.k * gemm_.batch + batch, i, j);
    part.alpha = 1;
    part.beta = 0;
    part.c = {};
  } else {
    part.c = gemm_.c.from(gemm_.dtype, batch, i, j);
    part.d = gemm_.d.from(gemm_.d_dtype(), batch, i, j);
  }
  return part;
}

Gemm Parts::largest() const {
  const auto most = [](Index size, Index unit, Index parts) {
    return std::min(size, ceil_div(ceil_div(size, unit), parts) * unit);
  };
  Gemm part = gemm_;
  part.m = most(gemm_.m, planned_.rows, grid_.m);
  part.n = most(gemm_.n, column_unit(planned_), grid_.n);
  return part;
}

Sharing Parts::sharing_of_a(const MicroKernel& kernel) const {
  if (!plan_.shares || grid_.k > 1 || grid_.n == 1) return {};
  return {size_to_share_a(kernel, plan_, largest()), grid_.m, grid_.workers};
}

Sharing Parts::sharing_of_b(const MicroKernel& kernel) const {
  if (!plan_.shares || grid_.k > 1 || grid_.m == 1) return {};
  return {size_to_share_b(kernel, plan_, largest()), grid_.n, grid_.workers};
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
  const Parts parts(planned, plan, gemm, threads);
  const Grid& grid = parts.grid();
  const Index bytes = scratch_for_each_part(isa, kernel, plan, parts.largest(), grid);
  Sharing of_a = parts.sharing_of_a(kernel);
  Sharing of_b = parts.sharing_of_b(kernel);
  const Index first_own = Tasks::bytes_for(grid.workers) + of_a.bytes() + of_b.bytes();
  auto* const memory = static_cast<char*>(scratch.take(first_own + bytes * grid.workers));
  View partials{nullptr, gemm.m * gemm.n, gemm.n, 1};
  if (grid.k > 1) {
    partials.data =
        scratch.take(grid.k * gemm.batch * partials.batch * size_of(kernel.accumulator));
  }
  const Tasks tasks(memory, grid.parts(), grid.workers);
  of_a.begin(memory + Tasks::bytes_for(grid.workers));
  of_b.begin(memory + first_own - of_b.bytes());

  parallel(grid.workers, threads, [&](Index worker) {
    tasks.work_as(worker, [&](Index task, bool /*is_last*/) {
      const Parts::Place place = parts.place_of(task);
      const Gemm part = parts.at(place, partials);
      multiply_part(isa, fitting(isa, kernel, plan, part), plan, part, grid.k > 1,
                    memory + first_own + worker * bytes, {of_a.of(place.m), of_b.of(place.n)});
      return true;
    });
  });
  if (grid.k > 1) reduce(kernel, gemm, partials.data, grid.k, threads);
}

}  // namespace gt
