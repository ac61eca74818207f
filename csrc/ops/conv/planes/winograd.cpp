// Winograd's algorithm on the last two axes. The taps of the first are summed like channels.
//
//   for a block of the input's channels:   copy them to planes, and transform those
//     for a block of the output's:         transform those weights, multiply each part of the
//                                          transforms, and add the transformed products to the sums
//
// Nothing that is transformed leaves the cache, or outlives its task.
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/team.h"
#include "ops/conv/planes/weight_lines.h"

namespace gt::conv {
namespace {

constexpr Index kOutsInBlock = 24;

class ByWinograd {
 public:
  ByWinograd(const Cutting& cutting, Arena& arena)
      : cutting_(cutting),
        pass_(cutting.pass),
        steps_(cutting.steps),
        side_(cutting.reaches[2].window.kernel),
        transforms_(steps_.winograd[side_ == 4 ? 0 : 1]),
        outs_(std::min(kOutsInBlock, cutting.channels)),
        ins_(round_up(cutting.block, steps_.lanes)),
        row_(cutting.boxes.floats_in(cutting.boxes.largest())),
        input_part_(spread_out(cutting.block * row_)),
        weight_part_(spread_out(outs_ * ins_)),
        product_part_(spread_out(outs_ * row_)),
        planes_(steps_, pass_, pass_.from(), cutting.reaches, cutting.boxes, cutting.block, arena),
        outputs_(cutting, arena),
        lines_(cutting, outs_, arena),
        inputs_(arena.take<float>(side_ * side_ * input_part_)),
        taps_(arena.take<float>(kTaps * weight_part_)),
        weights_(arena.take<float>(side_ * side_ * weight_part_)),
        products_(arena.take<float>(side_ * side_ * product_part_)),
        terms_(arena.take<Term>(cutting.block)) {
    if (terms_ == nullptr) return;
    const auto at = [](Index offset) { return Term{0, static_cast<std::int32_t>(offset)}; };
    for (Index in = 0; in < cutting.block; ++in)
      terms_[in] = {static_cast<std::int32_t>(in), at(in * row_).plane};
    for (Index part = 0; part < side_ * side_; ++part) {
      of_planes_[part] = at(planes_.offset_of({0, part / side_, part % side_}));
      of_products_[part] = at(part * product_part_);
    }
    // Scattering is gathering with the kernel turned around.
    for (Index tap = 0; tap < kTaps; ++tap)
      of_taps_[tap] = at((pass_.scatters ? kTaps - 1 - tap : tap) * weight_part_);
    std::fill_n(taps_, kTaps * weight_part_, 0);
  }

  bool run(Index index) {
    const Task task = cutting_.task(index);
    const Index all_ins = pass_.from().channels;
    for (Index in = 0; in < all_ins; in += cutting_.block) {
      const Index ins = std::min(cutting_.block, all_ins - in);
      planes_.fill(task.box, task.group * all_ins + in, ins);
      for (Index frame = 0; frame < pass_.windows[0].kernel; ++frame) {
        transform_inputs(task.box, frame, ins);
        for (Index out = 0; out < task.channels; out += outs_) multiply(task, frame, out, in, ins);
      }
    }
    return outputs_.write(task);
  }

 private:
  void transform_inputs(const Box& box, Index frame, Index ins) const {
    const PlaneSizes& sizes = planes_.sizes();
    const Index vectors = cutting_.boxes.vectors_in(box);
    const float* const first =
        planes_.data() + planes_.offset_of({frame, 0, 0}) - of_planes_[0].plane;
    for (Index sheet = 0; sheet < box.sheets; ++sheet) {
      transforms_.inputs({first + sheet * sizes.sheet, sizes.channel, of_planes_.data(),
                          inputs_ + sheet * vectors * steps_.lanes, row_, input_part_, ins,
                          vectors});
    }
  }

  void transform_weights(const Task& task, Index frame, Index out, Index outs, Index in,
                         Index ins) const {
    const Index first =
        pass_.weight_at(task.group, task.first + out, in) + frame * kTaps * pass_.tap_step();
    steps_.typed[static_cast<int>(pass_.dtype)].load(
        {element_of(pass_.weight, pass_.dtype, first), pass_.tap_step(), pass_.weight_at(0, 1, 0),
         pass_.weight_at(0, 0, 1), end_of_weight(pass_), taps_, weight_part_, ins_, kTaps, outs,
         ins});
    transforms_.weights({taps_, ins_, of_taps_.data(), weights_, ins_, weight_part_, outs,
                         ceil_div(ins, steps_.lanes)});
  }

  void multiply(const Task& task, Index frame, Index out, Index in, Index ins) const {
    const Index outs = std::min(outs_, task.channels - out);
    const Index floats = cutting_.boxes.floats_in(task.box);
    const Index vectors = floats / steps_.lanes;
    transform_weights(task, frame, out, outs, in, ins);
    Prefetcher ahead = lines_.after(task, out, in);
    for (Index part = 0; part < side_ * side_; ++part) {
      steps_.apply({weights_ + part * weight_part_, ins_, inputs_ + part * input_part_, terms_, ins,
                    products_ + part * product_part_, row_, outs, vectors, true},
                   ahead);
    }
    transforms_.outputs({products_, row_, of_products_.data(), outputs_.sums_of(out),
                         outputs_.stride(), floats, outs, vectors, in > 0 || frame > 0});
  }

  const Cutting& cutting_;
  const Pass& pass_;
  const Steps& steps_;
  Index side_;  // of a tile of the input
  const Winograd& transforms_;
  Index outs_, ins_, row_;
  Index input_part_, weight_part_, product_part_;
  Planes planes_;
  Outputs outputs_;
  WeightLines lines_;
  float *inputs_, *taps_, *weights_, *products_;
  Term* terms_;
  std::array<Term, kMostParts> of_planes_{}, of_products_{}, of_taps_{};
};

}  // namespace

bool convolve_by_winograd(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  // One part of the transformed inputs stays in the level 1 cache.
  constexpr Index kInLevel1 = 6 << 10;
  const Index ins = pass.from().channels;
  const Index most = std::clamp<Index>(kInLevel1 / plan.units, 32, kLongestWinogradChain);
  const Index block = round_up(ceil_div(ins, ceil_div(ins, most)), 8);
  const Cutting cutting(team.steps, plan, pass, reaches_in_tiles(pass, tile_of(plan.algorithm)),
                        block, false, team.most);
  return run_tasks<ByWinograd>(cutting, cutting.tasks(), cutting.workers, team.threads,
                               team.scratch);
}

}  // namespace gt::conv
