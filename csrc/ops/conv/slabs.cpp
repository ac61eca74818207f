#include "ops/conv/slabs.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/parallel.h"
#include "ops/conv/patches.h"
#include "ops/gemm/blocks.h"
#include "ops/gemm/int16/multiply.h"
#include "ops/gemm/int16/part.h"
#include "ops/gemm/multiply.h"
#include "ops/name_reader.h"

namespace gt::conv {
namespace {

constexpr Index kUnit = 16;                     // of pixels and of channels
constexpr Index kLargestSlab = Index{4} << 20;  // bytes, unless a unit of pixels takes more
constexpr double kLeastFlops = 1 << 18;         // that are worth a thread

// How the output is cut into tasks: matrices, then slabs, then parts of the channels.
struct Slabs {
  Gemm whole;  // its batch is 1 if the output's pixels are evenly spaced through all images
  Index workers, count, parts;

  Slabs(const Plan& plan, const Conv& call, int threads) : whole(call.as_multiply()) {
    if (whole.d.batch == whole.m * whole.d.row) whole.m *= std::exchange(whole.batch, 1);
    if (plan.multiply.threads > 0) threads = std::min(threads, plan.multiply.threads);
    workers = static_cast<Index>(std::clamp<double>(whole.flops() / kLeastFlops, 1, threads));
    const Index fitting =
        std::min<Index>(plan.pixels, kLargestSlab / (whole.k * size_of(whole.dtype)));
    const Index units = ceil_div(whole.m, kUnit);
    count = ceil_div(units, std::max<Index>(fitting / kUnit, 1));
    if (plan.multiply.split != Split::n) {
      count = std::min(round_up(count, workers / std::gcd(workers, whole.batch)), units);
    }
    const Index slabs = whole.batch * count;
    parts = slabs < 4 * workers ? workers / std::gcd(workers, slabs) : 1;
    parts = std::min(parts, ceil_div(whole.n, kUnit));
    workers = std::min(workers, tasks());
  }

  [[nodiscard]] Index tasks() const { return whole.batch * count * parts; }

  [[nodiscard]] Gemm largest(const Conv& call) const {
    Gemm slab = whole;
    slab.batch = 1;
    slab.m = std::min(whole.m, ceil_div(ceil_div(whole.m, kUnit), count) * kUnit);
    slab.n = std::min(whole.n, ceil_div(ceil_div(whole.n, kUnit), parts) * kUnit);
    slab.a = patch_matrix(call, slab.m);
    return slab;
  }

  // Calls body(slab, part) for each task that this worker takes, with its patches in `room`.
  template <class Body>
  void work_as(const Conv& call, const Tasks& tasks, Index worker, void* room,
               const Body& body) const {
    Gemm slab = largest(call);
    slab.a.data = room;
    Index copied = -1;
    tasks.work_as(worker, [&](Index task, bool /*is_last*/) {
      const Index part = task % parts;
      const Index place = task / parts % count;
      const Index matrix = task / parts / count;
      const Index i = share_start(whole.m, kUnit, count, place);
      const Index j = share_start(whole.n, kUnit, parts, part);
      slab.m = share_start(whole.m, kUnit, count, place + 1) - i;
      slab.n = share_start(whole.n, kUnit, parts, part + 1) - j;
      if (std::exchange(copied, task / parts) != task / parts)
        copy_patches(call, matrix * whole.m + i, slab.m, slab.a);
      slab.b = whole.b.from(call.dtype, 0, 0, j);
      slab.c = whole.c.from(call.dtype, 0, 0, j);
      slab.d = whole.d.from(call.dtype, matrix, i, j);
      body(slab, part);
      return true;
    });
  }
};

Index patch_bytes(const Gemm& slab) {
  return round_up(slab.a.extent(1, slab.m, slab.k) * size_of(slab.dtype), kCacheLine);
}

template <class Own, class Multiply>
std::optional<Own> named(const std::string& name, const std::optional<Multiply>& multiply) {
  if (!multiply) return std::nullopt;
  const Own plan{NameReader(name).number("conv"), *multiply};
  return plan.pixels > 0 && name_of(plan) == name ? std::optional(plan) : std::nullopt;
}

}  // namespace

std::string name_of(const Plan& plan) {
  return "conv" + std::to_string(plan.pixels) + "_" + name_of(plan.multiply);
}

std::string name_of(const Int16Plan& plan) {
  return "conv" + std::to_string(plan.pixels) + "_" + name_of(plan.multiply);
}

std::optional<Plan> plan_named(const std::string& name) {
  return named<Plan>(name, gt::plan_named(name.substr(name.find('_') + 1)));
}

std::optional<Int16Plan> int16_plan_named(const std::string& name) {
  return named<Int16Plan>(name, int16::plan_named(name.substr(name.find('_') + 1)));
}

std::optional<Gemm> as_pointwise(const Conv& call) {
  const Images& in = call.input;
  const bool evenly_spaced = call.width == 1 || call.height == 1 || in.row == call.width * in.col;
  if (!call.down.is_pointwise() || !call.across.is_pointwise() || !evenly_spaced)
    return std::nullopt;
  Gemm gemm = call.as_multiply();
  gemm.a = {in.data, in.batch, call.width == 1 ? in.row : in.col, in.channel};
  return gemm;
}

Gemm first_slab(const Plan& plan, const Conv& call, int threads) {
  return Slabs(plan, call, threads).largest(call);
}

void convolve(const Isa& isa, const Plan& plan, const Conv& call, int threads, Scratch& scratch) {
  const gt::Plan& each = plan.multiply;
  if (const auto gemm = as_pointwise(call)) return multiply(isa, each, *gemm, threads, scratch);

  const auto oriented = [&](const Gemm& gemm) { return each.swap ? gemm.swapped() : gemm; };
  const Slabs slabs(plan, call, threads);
  const Gemm& whole = slabs.whole;
  const Gemm largest = slabs.largest(call);
  const MicroKernel& kernel =
      fitting(isa, nearest_kernel(isa, whole, each), each, oriented(largest));
  const Index for_patches = patch_bytes(largest);
  const Index bytes = for_patches + part_scratch_bytes(isa, kernel, each, oriented(largest));
  // The weight is packed once for all slabs.
  Sharing weight;
  if (each.shares && slabs.tasks() > slabs.parts) {
    const auto size_to_share = each.swap ? size_to_share_a : size_to_share_b;
    weight = {size_to_share(kernel, each, oriented(largest)), slabs.parts, slabs.workers};
  }
  const Index room = most_scratch_bytes(threads) - weight.bytes() - Tasks::bytes_for(threads);
  const Index workers = std::clamp<Index>(room / bytes, 1, slabs.workers);
  const Index first_own = Tasks::bytes_for(workers) + weight.bytes();
  auto* const memory = static_cast<char*>(scratch.take(first_own + bytes * workers));
  const Tasks tasks(memory, slabs.tasks(), workers);
  weight.begin(memory + Tasks::bytes_for(workers));

  parallel(workers, threads, [&](Index worker) {
    char* const own = memory + first_own + worker * bytes;
    slabs.work_as(call, tasks, worker, own, [&](const Gemm& slab, Index part) {
      Shared shared;
      (each.swap ? shared.a : shared.b) = weight.of(part);
      multiply_part(isa, kernel, each, oriented(slab), false, own + for_patches, shared);
    });
  });
}

// Each slab packs the weight for itself, a range of channels at a time.
void convolve(const Isa& isa, const Int16Plan& plan, const Conv& call, int threads,
              Scratch& scratch) {
  constexpr Index kMostChannels = 512;
  if (const auto gemm = as_pointwise(call))
    return int16::multiply(isa, plan.multiply, by_rows(*gemm), threads, scratch);

  Plan cut{plan.pixels, {}};
  cut.multiply.split = call.batch * call.pixels() > call.out_channels ? Split::m : Split::n;
  cut.multiply.threads = plan.multiply.threads;
  const Slabs slabs(cut, call, threads);
  Gemm largest = slabs.largest(call);
  largest.n = std::min(largest.n, kMostChannels);
  const auto multiplier_in = [&](Arena& arena) {
    return int16::Multiplier(isa, *isa.int16_kernel(plan.multiply.crossed), by_rows(largest), true,
                             true, arena);
  };
  Arena own;
  own.take<char>(patch_bytes(largest));
  multiplier_in(own);
  const Index room = most_scratch_bytes(threads) - Tasks::bytes_for(threads);
  const Index workers = std::clamp<Index>(room / own.bytes(), 1, slabs.workers);
  auto* const memory =
      static_cast<char*>(scratch.take(Tasks::bytes_for(workers) + workers * own.bytes()));
  const Tasks tasks(memory, slabs.tasks(), workers);
  parallel(workers, threads, [&](Index worker) {
    Arena arena(memory + Tasks::bytes_for(workers) + worker * own.bytes());
    char* const patches = arena.take<char>(patch_bytes(largest));
    int16::Multiplier multiplier = multiplier_in(arena);
    slabs.work_as(call, tasks, worker, patches, [&](Gemm slab, Index /*part*/) {
      for (Index left = slab.n; left > 0; left -= kMostChannels) {
        slab.n = std::min(left, kMostChannels);
        multiplier.run(by_rows(slab));
        if (left <= kMostChannels) break;
        for (View* view : {&slab.b, &slab.c, &slab.d}) *view = view->from(call.dtype, 0, 0, slab.n);
      }
    });
  });
}

}  // namespace gt::conv
