#include "ops/conv/convolve.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/parallel.h"
#include "ops/conv/patches.h"
#include "ops/gemm/blocks.h"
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
};

}  // namespace

std::string name_of(const Plan& plan) {
  return "conv" + std::to_string(plan.pixels) + "_" + name_of(plan.multiply);
}

std::optional<Plan> plan_named(const std::string& name) {
  const auto multiply = gt::plan_named(name.substr(name.find('_') + 1));
  if (!multiply) return std::nullopt;
  const Plan plan{NameReader(name).number("conv"), *multiply};
  return plan.pixels > 0 && name_of(plan) == name ? std::optional(plan) : std::nullopt;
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
  const Index for_patches =
      round_up(largest.a.extent(1, largest.m, largest.k) * size_of(call.dtype), kCacheLine);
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
    Gemm slab = largest;
    slab.a.data = own;
    Index copied = -1;
    tasks.work_as(worker, [&](Index task, bool /*is_last*/) {
      const Index part = task % slabs.parts;
      const Index place = task / slabs.parts % slabs.count;
      const Index matrix = task / slabs.parts / slabs.count;
      const Index i = share_start(whole.m, kUnit, slabs.count, place);
      const Index j = share_start(whole.n, kUnit, slabs.parts, part);
      slab.m = share_start(whole.m, kUnit, slabs.count, place + 1) - i;
      slab.n = share_start(whole.n, kUnit, slabs.parts, part + 1) - j;
      if (std::exchange(copied, task / slabs.parts) != task / slabs.parts) {
        copy_patches(call, matrix * whole.m + i, slab.m, slab.a);
      }
      slab.b = whole.b.from(call.dtype, 0, 0, j);
      slab.c = whole.c.from(call.dtype, 0, 0, j);
      slab.d = whole.d.from(call.dtype, matrix, i, j);
      Shared shared;
      (each.swap ? shared.a : shared.b) = weight.of(part);
      multiply_part(isa, kernel, each, oriented(slab), false, own + for_patches, shared);
      return true;
    });
  });
}

}  // namespace gt::conv
