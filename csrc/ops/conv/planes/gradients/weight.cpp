// A weight's gradient. A task has a block of it, and sums that over a range of boxes:
//
//   for each box:   copy the block's channels of both sides to planes, and take their dot products
#include <cstring>

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/cutting.h"
#include "ops/conv/planes/gradients/partial_sums.h"

namespace gt::conv {
namespace {

constexpr Index kFilters = 96;  // the most in a block
constexpr Index kFewFilters = 16;
constexpr Index kMostFloats = 1 << 18;  // of a task's planes
constexpr Index kTermsAtOnce = 36;      // whose planes stay in the level 1 cache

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
  bool write(Index index, float* sums) const;
};

struct Block {
  Index group, groups, filter, filters, channel, channels;

  Block(const Work& work, Index index) {
    const Pass& pass = work.pass;
    next_range(index, pass.fine.channels, work.channels, channel, channels);
    next_range(index, pass.coarse.channels, work.filters, filter, filters);
    next_range(index, pass.groups, work.groups, group, groups);
  }
};

bool Work::write(Index index, float* sums) const {
  const Block block(*this, index);
  const auto store = steps.typed[static_cast<int>(pass.dtype)].store;
  char* const first =
      element_of(pass.weight, pass.dtype, pass.weight_at(block.group, block.filter, block.channel));
  const Index filters = block.groups * block.filters;
  if (pass.tap_step() == 1) {
    return store({first, pass.weight.batch, 0, 1, nullptr, sums, sums_row(), 0, filters, 1,
                  block.channels * pass.taps()});
  }
  return store({first, 1, pass.weight.batch, pass.tap_step(), nullptr, sums, pass.taps(),
                sums_row(), block.channels, filters, pass.taps()});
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
    return work_.parts > 1 || work_.write(task, sums);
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
  cut_into_parts(work, workers);
  while (work.blocks() * work.parts < workers && work.groups == 1 && work.filters > kFewFilters)
    work.filters = ceil_div(work.filters, 2);
  return sum_in_parts<Summer>(work, workers, team);
}

}  // namespace gt::conv
