#include "ops/attention/layout.h"

#include <algorithm>
#include <numeric>

#include "ops/order.h"

namespace gt::attention {
namespace {

constexpr double kCyclesForAThread = 8000;  // a few times what it takes to wake one
constexpr double kBytesPerCycle = 8;
constexpr Index kTasksForEachWorker = 4;  // with this many, an uneven share matters little

// The size of the fewest equal blocks, of about `most` at most and a multiple of `unit`.
Index even_block(Index total, Index most, Index unit) {
  return round_up(ceil_div(total, ceil_div(total, round_up(most, unit))), unit);
}

// A query's lane then goes through the same steps, whatever the other lanes hold.
Plan in_order(Plan plan) {
  plan.by_lanes = true;
  plan.split = 0;
  plan.pairs = false;
  return plan;
}

Plan fitted_to(const int16::Kernel& kernel, Plan plan) {
  plan.by_lanes = true;
  plan.pairs = false;
  plan.width = kernel.cols / kernel.lanes;
  plan.keys = std::min<int>(plan.keys, int16::kMostKeys);
  return plan;
}

}  // namespace

float* take_partials(Scratch& scratch, Index count) {
  return static_cast<float*>(scratch.take(round_up(count * Index{sizeof(float)}, kCacheLine)));
}

void add_parts(const Layout& layout, const float* weights, const float* first, Index apart,
               Floats to) {
  const Product sum{weights, 0, 1, first, apart, to, 1, to.stride / layout.lanes, layout.parts};
  Prefetcher none{};
  layout.on(DType::float32).product(sum, kMaxWidth, none);
}

Index workers_for(double cycles, int threads) {
  return static_cast<Index>(std::clamp(cycles / kCyclesForAThread, 1.0, 1.0 * threads));
}

Layout::Layout(const Isa& isa, const Plan& given, const Attention& call, int threads)
    : call(call),
      steps(isa.attention_steps()),
      in_int16(given.in_int16 && can_use_int16(isa, call) ? isa.int16_kernel(given.crossed)
                                                          : nullptr),
      plan(call.reproducible     ? in_order(given)
           : in_int16 != nullptr ? fitted_to(*in_int16, given)
                                 : given),
      pairs(plan.pairs && plan.by_lanes && call.dtype == DType::bfloat16 ? isa.attention_in_pairs
                                                                         : nullptr),
      lanes(steps.lanes),
      padded(round_up(call.head_size, lanes)),
      groups(call.batch * call.kv_heads),
      rows(call.queries * call.group_size()),
      keys(call.causal ? std::min(call.queries, call.keys) : call.keys),
      block_keys(call.reproducible
                     ? kKeysInOrder
                     : even_block(keys, plan.keys, in_int16 != nullptr ? 2 * lanes : lanes)) {
  const auto bytes = static_cast<double>(groups * call.head_size) *
                     static_cast<double>(2 * (rows + keys) * size_of(call.dtype));
  if (plan.threads > 0) threads = std::min(threads, plan.threads);
  workers =
      workers_for(call.flops() / static_cast<double>(3 * lanes) + bytes / kBytesPerCycle, threads);
  const Index wanted = workers > 1 ? kTasksForEachWorker * workers : 1;
  const Index unit = plan.by_lanes || call.backward ? plan.width * lanes : 1;
  // Few queries share one pass over the keys, however many threads that leaves to a split.
  const Index enough = plan.by_lanes ? ceil_div(rows, ceil_div(wanted, groups)) : rows;
  block_rows = std::min(even_block(rows, std::min<Index>(plan.queries, enough), unit), rows);
  row_blocks = ceil_div(rows, block_rows);

  const Index tasks = call.backward ? groups : groups * row_blocks;
  if (plan.split == 0 || tasks >= wanted) return;
  const Index most = call.backward ? std::min(row_blocks, rows / plan.split)
                                   : std::min(keys / lanes, keys / plan.split);
  const Index floats =
      call.backward ? 2 * call.keys * padded : block_rows * (padded + 2);  // a part's
  const Index fitting = kMostPartialBytes / Index{sizeof(float)} / floats / tasks;
  parts = std::max<Index>(
      std::min({workers / std::gcd(tasks, workers), ceil_div(wanted, tasks), most, fitting}), 1);
}

}  // namespace gt::attention
