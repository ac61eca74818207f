//   for a block of the input's channels:   copy them to planes
//     for a block of the output's:         find those weights as float32
//       for each output phase:             the tiles
#include <numeric>

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/team.h"
#include "ops/conv/planes/weight_lines.h"

namespace gt::conv {
namespace {

constexpr Index kOutsInBlock = 48;

// A block of the weight in float32, in the weight's own order. It is read in place, unless it has
// another type or its pieces lie so far apart that they would push each other out of the cache.
class WeightBlock {
 public:
  WeightBlock(const Cutting& cutting, Index outs, Arena& arena)
      : pass_(cutting.pass), load_(cutting.steps.typed[static_cast<int>(pass_.dtype)].load) {
    constexpr Index kSmallFilter = 64;
    const bool is_last = pass_.tap_step() > 1;
    filter = pass_.weight.batch;
    channel = pass_.weight.channel;
    tap = pass_.tap_step();
    if (pass_.dtype == DType::float32 && (filter <= kSmallFilter || !(is_last || pass_.scatters)))
      return;
    const Index channels = pass_.scatters ? outs : cutting.block;
    if (is_last) tap = round_up(channels, cutting.steps.lanes);
    filter = spread_out(round_up((is_last ? tap : channels) * pass_.taps(), cutting.steps.lanes));
    is_copied_ = true;
    copy_ = arena.take<float>(cutting.groups * (pass_.scatters ? cutting.block : outs) * filter);
  }

  [[nodiscard]] const float* load(const Task& task, Index out, Index outs, Index in,
                                  Index ins) const {
    char* const first =
        element_of(pass_.weight, pass_.dtype, pass_.weight_at(task.group, task.first + out, in));
    if (!is_copied_) return reinterpret_cast<const float*>(first);
    const Index rows = tap > 1 ? pass_.taps() : 1;
    load_({first, pass_.weight.batch, pass_.tap_step(), 1, end_of_weight(pass_), copy_, filter, tap,
           task.groups * (pass_.scatters ? ins : outs), rows,
           (pass_.scatters ? outs : ins) * pass_.taps() / rows});
    return copy_;
  }

  Index filter, channel, tap;  // its strides

 private:
  const Pass& pass_;
  void (*load_)(const Copy&);
  bool is_copied_ = false;
  float* copy_ = nullptr;
};

class Direct {
 public:
  Direct(const Cutting& cutting, Arena& arena)
      : cutting_(cutting),
        pass_(cutting.pass),
        outs_(std::min(kOutsInBlock, cutting.channels)),
        planes_(cutting.steps, pass_, pass_.from(), cutting.reaches, cutting.boxes,
                cutting.groups * cutting.block, arena),
        outputs_(cutting, arena),
        weights_(cutting, outs_, arena),
        lines_(cutting, outs_, arena),
        terms_(arena.take<Term>(cutting.block * pass_.taps())),
        starts_(arena.take<Index>(cutting.out_phases() + 2)) {
    if (terms_ != nullptr) list_terms();
  }

  bool run(Index index) {
    const Task task = cutting_.task(index);
    const Index all_ins = pass_.from().channels;
    for (Index in = 0; in < all_ins; in += cutting_.block) {
      const Index ins = std::min(cutting_.block, all_ins - in);
      planes_.fill(task.box, task.group * all_ins + in, task.groups * ins);
      for (Index out = 0; out < task.channels; out += outs_) multiply(task, out, in, ins);
    }
    return outputs_.write(task);
  }

 private:
  [[nodiscard]] Index out_phase_of(const Triple& tap) const {
    Index phase = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const Reach& along = cutting_.reaches[axis];
      phase = phase * along.out_phases + along.tap(tap[axis]).out_phase;
    }
    return phase;
  }

  // By output phase, then by channel, and then by tap. Phase p has the taps from starts_[p].
  void list_terms() {
    const Index phases = cutting_.out_phases();
    const Index block = cutting_.block;
    std::fill_n(starts_, phases + 2, 0);
    each_tap(pass_.kernel(),
             [&](Index /*index*/, const Triple& tap) { ++starts_[out_phase_of(tap) + 2]; });
    std::partial_sum(starts_, starts_ + phases + 2, starts_);
    // Each count now stands one place late, and moves to its own as its phase fills up. Until then
    // the first channel's terms lie at the front.
    each_tap(pass_.kernel(), [&](Index index, const Triple& tap) {
      terms_[starts_[out_phase_of(tap) + 1]++] = {
          static_cast<std::int32_t>(index * weights_.tap),
          static_cast<std::int32_t>(planes_.offset_of(tap))};
    });
    const Index in_step = pass_.scatters ? weights_.filter : weights_.channel;
    for (Index phase = phases - 1; phase >= 0; --phase) {
      const Index taps = starts_[phase + 1] - starts_[phase];
      for (Index in = block - 1; in >= 0; --in) {
        for (Index tap = taps - 1; tap >= 0; --tap) {
          const Term first = terms_[starts_[phase] + tap];
          terms_[starts_[phase] * block + in * taps + tap] = {
              static_cast<std::int32_t>(first.weight + in * in_step),
              static_cast<std::int32_t>(first.plane + in * planes_.sizes().channel)};
        }
      }
    }
  }

  void multiply(const Task& task, Index out, Index in, Index ins) const {
    const Index outs = std::min(outs_, task.channels - out);
    const Box& box = task.box;
    const PlaneSizes& sizes = planes_.sizes();
    const Index vectors = cutting_.boxes.vectors_in(box);
    const Index floats = vectors * cutting_.steps.lanes;
    Stencil stencil{weights_.load(task, out, outs, in, ins),
                    pass_.scatters ? weights_.channel : weights_.filter,
                    nullptr,
                    nullptr,
                    0,
                    nullptr,
                    outputs_.stride(),
                    outs,
                    vectors,
                    false,
                    {box.sheets, 0, sizes.sheet, floats}};
    if (task.groups > 1) {
      stencil.repeats = {task.groups, pass_.coarse.channels * weights_.filter, ins * sizes.channel,
                         outs * outputs_.stride()};
    }
    Prefetcher ahead = lines_.after(task, out, in);
    for (Index sheet = 0; sheet < (task.groups > 1 ? box.sheets : 1); ++sheet) {
      stencil.planes = planes_.data() + sheet * sizes.sheet;
      for (Index phase = 0, phases = cutting_.out_phases(); phase < phases; ++phase) {
        stencil.sums = outputs_.sums_of(out) + (phase * box.sheets + sheet) * floats;
        const Index count = (starts_[phase + 1] - starts_[phase]) * ins;
        for (Index done = 0; done < count || (done == 0 && in == 0); done += kLongestChain) {
          stencil.terms = terms_ + starts_[phase] * cutting_.block + done;
          stencil.depth = std::min(kLongestChain, count - done);
          stencil.first = in == 0 && done == 0;
          cutting_.steps.apply(stencil, ahead);
        }
      }
    }
  }

  const Cutting& cutting_;
  const Pass& pass_;
  Index outs_;
  Planes planes_;
  Outputs outputs_;
  WeightBlock weights_;
  WeightLines lines_;
  Term* terms_;
  Index* starts_;
};

}  // namespace

bool convolve_directly(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  const Cutting cutting(team.steps, plan, pass, reaches_of(pass), channels_in_block(pass), true,
                        team.most);
  return run_tasks<Direct>(cutting, cutting.tasks(), cutting.workers, team.threads, team.scratch);
}

}  // namespace gt::conv
