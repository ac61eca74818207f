// A weight's gradient. A task has a block of it, and sums that over a range of boxes:
//
//   for each box:   copy the block's channels of both sides to planes, and take their dot products
//
// Where there are too few blocks for the threads, the boxes are cut into parts, whose sums are then
// added in their order.
#include <cstring>

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/cutting.h"
#include "ops/conv/planes/team.h"

namespace gt::conv {
namespace {

constexpr Index kFilters = 96;  // the most in a block
constexpr Index kFewFilters = 16;
constexpr Index kMostFloats = 1 << 18;         // of a task's planes
constexpr Index kMostPartialFloats = 8 << 20;  // of all parts together
constexpr Index kTermsAtOnce = 36;             // whose planes stay in the level 1 cache

struct Work {
  const Steps& steps;
  const Pass& pass;
  Reaches fine, coarse;
  Boxes boxes;
  Index channels, filters, groups = 1;  // the most in a block
  Index parts = 1;
  float* partials = nullptr;

  [[nodiscard]] Index blocks() const {
    return ceil_div(pass.groups, groups) * ceil_div(pass.coarse.channels, filters) *
           ceil_div(pass.fine.channels, channels);
  }
  [[nodiscard]] Index sums_row() const {
    return spread_out(channels * pass.taps() + 2 * kSpareTerms);
  }
  [[nodiscard]] Index block_floats() const { return groups * filters * sums_row(); }
};

struct Block {
  Index group, groups, filter, filters, channel, channels;

  Block(const Work& work, Index index) {
    const Pass& pass = work.pass;
    const auto next = [&](Index all, Index most, Index& first, Index& count) {
      first = index % ceil_div(all, most) * most;
      count = std::min(most, all - first);
      index /= ceil_div(all, most);
    };
    next(pass.fine.channels, work.channels, channel, channels);
    next(pass.coarse.channels, work.filters, filter, filters);
    next(pass.groups, work.groups, group, groups);
  }
};

bool write(const Work& work, const Block& block, float* sums) {
  const Pass& pass = work.pass;
  const auto store = work.steps.typed[static_cast<int>(pass.dtype)].store;
  char* const first =
      element_of(pass.weight, pass.dtype, pass.weight_at(block.group, block.filter, block.channel));
  const Index filters = block.groups * block.filters;
  if (pass.tap_step() == 1) {
    return store({first, pass.weight.batch, 0, 1, nullptr, sums, work.sums_row(), 0, filters, 1,
                  block.channels * pass.taps()});
  }
  return store({first, 1, pass.weight.batch, pass.tap_step(), nullptr, sums, pass.taps(),
                work.sums_row(), block.channels, filters, pass.taps()});
}

class Summer {
 public:
  Summer(const Work& work, Arena& arena)
      : work_(work),
        pass_(work.pass),
        fine_(work.steps, pass_, pass_.fine, work.fine, work.boxes, work.groups * work.channels,
              arena),
        coarse_(work.steps, pass_, pass_.coarse, work.coarse, work.boxes,
                work.groups * work.filters, arena),
        sums_(arena.take<float>(work.parts == 1 ? work.block_floats() : 0)),
        terms_(arena.take<Term>(work.channels * pass_.taps() + kSpareTerms)) {
    if (terms_ == nullptr) return;
    const Index taps = pass_.taps();
    each_tap(pass_.kernel(), [&](Index index, const Triple& tap) {
      const Index offset = fine_.offset_of(tap);
      for (Index in = 0; in < work.channels; ++in)
        terms_[in * taps + index] = {
            0, static_cast<std::int32_t>(offset + in * fine_.sizes().channel)};
    });
    std::fill_n(terms_ + work.channels * taps, kSpareTerms, Term{});
  }

  bool run(Index task) {
    const Index part = task / work_.blocks();
    const Block block(work_, task % work_.blocks());
    float* const sums = work_.parts == 1 ? sums_ : work_.partials + task * work_.block_floats();
    std::memset(sums, 0, work_.block_floats() * sizeof(float));
    const Index boxes = work_.boxes.count();
    for (Index box = boxes * part / work_.parts; box < boxes * (part + 1) / work_.parts; ++box)
      add(block, work_.boxes.at(box), sums);
    return work_.parts > 1 || write(work_, block, sums);
  }

 private:
  void add(const Block& block, const Box& box, float* sums) {
    fine_.fill(box, block.group * pass_.fine.channels + block.channel,
               block.groups * block.channels);
    coarse_.fill(box, block.group * pass_.coarse.channels + block.filter,
                 block.groups * block.filters);
    const PlaneSizes& grads = coarse_.sizes();
    const Index taps = pass_.taps();
    const Index all = block.channels * taps;
    const Index at_once = block.filters == 1 ? all : taps < 3 ? kTermsAtOnce / 3 : kTermsAtOnce;
    for (Index first = 0; first < all; first += at_once) {
      work_.steps.dots(
          {coarse_.data(),
           grads.channel,
           grads.sheet,
           fine_.data(),
           fine_.sizes().sheet,
           terms_ + first,
           std::min(at_once, all - first),
           sums + first,
           work_.sums_row(),
           block.filters,
           work_.boxes.vectors_in(box),
           box.sheets,
           {block.groups, block.filters * grads.channel, block.channels * fine_.sizes().channel,
            block.filters * work_.sums_row()}});
    }
  }

  const Work& work_;
  const Pass& pass_;
  Planes fine_, coarse_;
  float* sums_;
  Term* terms_;
};

class Joiner {
 public:
  Joiner(const Work& work, Arena& /*arena*/) : work_(work) {}

  [[nodiscard]] bool run(Index index) const {
    const Index floats = work_.block_floats();
    float* const sums = work_.partials + index * floats;
    for (Index part = 1; part < work_.parts; ++part) {
      const float* const more = sums + part * work_.blocks() * floats;
      for (Index at = 0; at < floats; ++at) sums[at] += more[at];
    }
    return write(work_, Block(work_, index), sums);
  }

 private:
  const Work& work_;
};

}  // namespace

bool find_weights_gradient(const Team& team, const Pass& pass) {
  const Index lanes = team.steps.lanes;
  const Triple& sizes = pass.coarse.sizes;
  const auto same = [&](int axis) { return Reach({}, false, sizes[axis], sizes[axis]); };
  const Reaches fine = reaches_of(pass);
  const Index channels = std::min(channels_in_block(pass), pass.fine.channels);
  const Index all_filters = pass.coarse.channels;
  const bool has_small_groups = channels == pass.fine.channels && all_filters <= kFewFilters;
  Index units = has_small_groups ? 2048 : 448;
  Work work{team.steps,
            pass,
            fine,
            {same(0), same(1), same(2)},
            Boxes(fine, pass.batch, units, lanes),
            channels,
            ceil_div(all_filters, ceil_div(all_filters, kFilters))};
  const auto planes = [&] { return channels * PlaneSizes(fine, work.boxes, lanes).channel; };
  while (planes() > kMostFloats && units > lanes)
    work.boxes = Boxes(fine, pass.batch, units /= 2, lanes);

  const Index elements = pass.batch * pass.groups * all_filters * volume_of(sizes);
  const Index workers = workers_for(pass.flops(), elements, team.most);
  if (has_small_groups) {
    const Index floats = planes() + all_filters * work.boxes.floats_in(work.boxes.largest());
    work.groups = groups_at_once(pass, floats, 1, workers);
  }
  const Index most_parts =
      std::min(work.boxes.count(), kMostPartialFloats / work.blocks() / work.block_floats());
  while (!is_balanced(work.blocks() * work.parts, workers) && work.parts < most_parts) ++work.parts;
  while (work.blocks() * work.parts < workers && work.groups == 1 && work.filters > kFewFilters)
    work.filters = ceil_div(work.filters, 2);

  const Index tasks = work.blocks() * work.parts;
  if (work.parts > 1) {
    work.partials = static_cast<float*>(team.scratch.take(
        round_up(tasks * work.block_floats() * Index{sizeof(float)}, kCacheLine)));
  }
  return run_tasks<Summer>(work, tasks, workers, team.threads, team.scratch) &&
         (work.parts == 1 ||
          run_tasks<Joiner>(work, work.blocks(), workers, team.threads, team.scratch));
}

}  // namespace gt::conv
