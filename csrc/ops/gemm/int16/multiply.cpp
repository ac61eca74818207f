#include "ops/gemm/int16/multiply.h"

#include <atomic>

#include "common/parallel.h"
#include "ops/gemm/int16/part.h"

namespace gt::int16 {
namespace {

constexpr double kLeastFlops = 1 << 19;              // that are worth a thread
constexpr Index kMostSharedBytes = Index{48} << 20;  // of each operand
constexpr Index kLinesInAPiece = 48;  // of a shared operand. Every tile and panel divides it.

// One side of the output, cut into parts that are whole tiles or panels.
struct Side {
  Index size, unit, parts;

  Side(Index all, Index its_unit, Index most)
      : size(all), unit(its_unit), parts(ceil_div(units(), std::max<Index>(most / unit, 1))) {}

  [[nodiscard]] Index units() const { return ceil_div(size, unit); }
  [[nodiscard]] Index start(Index part) const { return share_start(size, unit, parts, part); }
  [[nodiscard]] Index largest() const { return std::min(size, ceil_div(units(), parts) * unit); }
};

struct Cutting {
  const Gemm& whole;
  Side rows, cols;
  bool shares_a, shares_b;
  Index workers;

  Cutting(const Kernel& kernel, const Plan& plan, const Gemm& gemm, int threads)
      : whole(gemm), rows(gemm.m, kernel.rows, plan.rows), cols(gemm.n, kernel.cols, plan.cols) {
    const Index depth = block_depth(gemm.k);
    const auto fits = [&](Index block_bytes) {
      return gemm.batch == 1 && block_bytes <= kMostSharedBytes / ceil_div(gemm.k, depth);
    };
    shares_a = plan.shares_a && fits(rows.units() * tile_bytes(kernel, depth));
    shares_b = plan.shares_b && fits(cols.units() * panel_bytes(kernel, depth));
    if (plan.threads > 0) threads = std::min(threads, plan.threads);
    workers = static_cast<Index>(std::clamp<double>(gemm.flops() / kLeastFlops, 1, threads));
    // Cutting a side repeats the packing of the other operand, unless that is shared.
    while (tasks() < 6 * workers && tasks() % workers != 0) {
      const bool prefers_rows = shares_a == shares_b ? rows.largest() > cols.largest() : shares_b;
      Side& first = prefers_rows ? rows : cols;
      Side& side = first.parts < first.units() ? first : prefers_rows ? cols : rows;
      if (side.parts == side.units() || (&side != &first && tasks() > workers)) break;
      ++side.parts;
    }
    workers = std::min(workers, tasks());
  }

  [[nodiscard]] Index tasks() const { return whole.batch * rows.parts * cols.parts; }

  // Neighbouring tasks read the same part of a shared operand.
  [[nodiscard]] std::pair<Index, Index> place_of(Index task) const {
    if (shares_b && !shares_a) return {task % rows.parts, task / rows.parts % cols.parts};
    return {task / cols.parts % rows.parts, task % cols.parts};
  }

  [[nodiscard]] Gemm part(Index batch, Index i, Index m, Index j, Index n) const {
    Gemm gemm = whole;
    gemm.batch = 1;
    gemm.m = m;
    gemm.n = n;
    gemm.a = whole.a.from(whole.dtype, batch, i, 0);
    gemm.b = whole.b.from(whole.dtype, batch, 0, j);
    gemm.c = whole.c.from(whole.dtype, batch, i, j);
    gemm.d = whole.d.from(whole.dtype, batch, i, j);
    return gemm;
  }

  [[nodiscard]] Gemm part(Index task) const {
    const auto [down, across] = place_of(task);
    const Index i = rows.start(down);
    const Index j = cols.start(across);
    return part(task / (rows.parts * cols.parts), i, rows.start(down + 1) - i, j,
                cols.start(across + 1) - j);
  }
};

// A whole operand, packed for all tasks.
struct Shared {
  const Side& side;
  Index unit_bytes;
  Index blocks;  // 0 if it is not shared
  char* memory = nullptr;

  [[nodiscard]] Index bytes() const { return blocks * side.units() * unit_bytes; }
  [[nodiscard]] Index pieces() const { return blocks * ceil_div(side.size, kLinesInAPiece); }
  [[nodiscard]] Packed from(Index line) const {
    if (blocks == 0) return {};
    return {memory + line / side.unit * unit_bytes, side.units() * unit_bytes};
  }
};

bool pack_piece(const Multiplier& multiplier, const Cutting& cutting, const Shared& shared,
                Index piece) {
  const Index block = piece % shared.blocks;
  const Index first = piece / shared.blocks * kLinesInAPiece;
  const Index count = std::min(kLinesInAPiece, shared.side.size - first);
  const Packed place = shared.from(first);
  char* const to = place.first + block * place.block_bytes;
  if (&shared.side == &cutting.rows)
    return multiplier.pack_a(cutting.part(0, first, count, 0, 0), block, to);
  return multiplier.pack_b(cutting.part(0, 0, 0, first, count), block, to);
}

}  // namespace

void multiply(const Isa& isa, const Plan& plan, const Gemm& given, int threads, Scratch& scratch) {
  if (std::min({given.batch, given.m, given.n, given.k}) == 0)
    return gt::multiply(isa, {}, given, threads, scratch);
  const Kernel& kernel = *isa.int16_kernel(plan.crossed);
  const Gemm gemm = simplified(given);
  const Cutting cutting(kernel, plan, gemm, threads);
  const Index depth = block_depth(gemm.k);
  const Index blocks = ceil_div(gemm.k, depth);
  Shared a{cutting.rows, tile_bytes(kernel, depth), cutting.shares_a ? blocks : 0};
  Shared b{cutting.cols, panel_bytes(kernel, depth), cutting.shares_b ? blocks : 0};
  const Gemm largest = cutting.part(0, 0, cutting.rows.largest(), 0, cutting.cols.largest());
  const auto multiplier_in = [&](Arena& arena) {
    return Multiplier(isa, kernel, largest, !cutting.shares_a, !cutting.shares_b, arena);
  };
  Arena own;
  multiplier_in(own);
  const Index workers = cutting.workers;
  const Index for_tasks = Tasks::bytes_for(workers);
  const Index first_own = 2 * for_tasks + a.bytes() + b.bytes();
  auto* const memory = static_cast<char*>(scratch.take(first_own + workers * own.bytes()));
  a.memory = memory + 2 * for_tasks;
  b.memory = a.memory + a.bytes();

  std::atomic<bool> is_scaled{true};
  if (const Index count = a.pieces() + b.pieces(); count > 0) {
    const Tasks pieces(memory + for_tasks, count, workers);
    parallel(workers, threads, [&](Index worker) {
      Arena arena(memory + first_own + worker * own.bytes());
      const Multiplier multiplier = multiplier_in(arena);
      pieces.work_as(worker, [&](Index piece, bool /*is_last*/) {
        const bool is_of_a = piece < a.pieces();
        if (!pack_piece(multiplier, cutting, is_of_a ? a : b, is_of_a ? piece : piece - a.pieces()))
          is_scaled = false;
        return is_scaled.load();
      });
    });
  }
  const Tasks tasks(memory, cutting.tasks(), workers);
  parallel(workers, threads, [&](Index worker) {
    Arena arena(memory + first_own + worker * own.bytes());
    Multiplier multiplier = multiplier_in(arena);
    tasks.work_as(worker, [&](Index task, bool is_last) {
      const Gemm part = cutting.part(task);
      if (!is_scaled) {
        multiplier.run_in_float32(part);
        return true;
      }
      const auto [down, across] = cutting.place_of(task);
      const Gemm next = cutting.part(is_last ? task : task + 1);
      multiplier.run(part, a.from(cutting.rows.start(down)), b.from(cutting.cols.start(across)),
                     is_last ? nullptr : &next);
      return true;
    });
  });
}

}  // namespace gt::int16
