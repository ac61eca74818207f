#include "ops/conv/planes/outputs.h"

namespace gt::conv {

void load_bias(const Steps& steps, const Pass& pass, Index first, Index count, float* to) {
  if (pass.bias == nullptr) {
    std::fill_n(to, count, 0);
    return;
  }
  const Images bias{const_cast<void*>(pass.bias)};
  steps.typed[static_cast<int>(pass.dtype)].load(
      {element_of(bias, pass.dtype, first), 0, 0, 1,
       element_of(bias, pass.dtype, pass.groups * pass.to().channels), to, 0, 0, 1, 1, count});
}

Outputs::Outputs(const Cutting& cutting, Arena& arena)
    : cutting_(cutting),
      stride_(spread_out(cutting.out_phases() * cutting.boxes.floats_in(cutting.boxes.largest()) +
                         cutting.steps.lanes)),
      sums_(arena.take<float>(cutting.groups * cutting.channels * stride_)),
      bias_(arena.take<float>(cutting.groups * cutting.channels + cutting.steps.lanes)) {}

bool Outputs::write(const Task& task) const {
  const Pass& pass = cutting_.pass;
  const auto& [through, down, across] = cutting_.reaches;
  const auto& [out, sizes, outs] = pass.to();
  const Box& box = task.box;
  const Index first = task.group * outs + task.first;
  const Index count = task.groups * task.channels;
  const Index floats = cutting_.boxes.floats_in(box);
  const Index left = box.col * across.out_phases;
  load_bias(cutting_.steps, pass, first, count, bias_);
  Copy copy{nullptr,
            out.channel,
            out.row * down.out_phases,
            out.col,
            nullptr,
            nullptr,
            stride_,
            cutting_.boxes.pitch(),
            count,
            0,
            std::min(box.cols * across.out_phases, sizes[2] - left),
            bias_,
            across.out_phases,
            floats};
  bool is_finite = true;
  for (Index sheet = 0; sheet < box.sheets; ++sheet) {
    const Index image = (box.sheet + sheet) / through.units;
    for (Index phase = 0; phase < through.out_phases * down.out_phases; ++phase) {
      const Index frame =
          (box.sheet + sheet) % through.units * through.out_phases + phase / down.out_phases;
      const Index top = box.row * down.out_phases + phase % down.out_phases;
      if (frame >= sizes[0] || top >= sizes[1]) continue;
      copy.tensor = element_of(out, pass.dtype, out.offset(image, first, {frame, top, left}));
      copy.planes = sums_ + phase * across.out_phases * floats + sheet * (floats / box.sheets);
      copy.rows = std::min(box.rows, ceil_div(sizes[1] - top, down.out_phases));
      is_finite &= cutting_.steps.typed[static_cast<int>(pass.dtype)].store(copy);
    }
  }
  return is_finite;
}

}  // namespace gt::conv
