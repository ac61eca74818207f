#include "ops/conv/planes/planes.h"

#include <cstring>

namespace gt::conv {

Index channels_in_block(const Pass& pass) {
  constexpr Index kUsualChain = 288;
  constexpr Index kMostChannels = 128;
  Index taps = 1;  // that reach one output
  Index span = 1;
  for (const Window& each : pass.windows) {
    taps *= pass.scatters ? ceil_div(each.kernel, each.stride) : each.kernel;
    span *= each.span();
  }
  return std::clamp<Index>(std::min(kUsualChain / taps, kLargestSpan / span), 1, kMostChannels);
}

PlaneSizes::PlaneSizes(const Reaches& reaches, const Boxes& boxes, Index lanes)
    : pitch(boxes.pitch()),
      phase((boxes.largest().rows + reaches[1].halo) * pitch),
      frame(reaches[1].phases * reaches[2].phases * phase),
      // A last vector of gradients must end in zeros, and not in the next sheet.
      sheet(round_up(reaches[0].phases * (1 + reaches[0].halo) * frame, lanes)),
      // A last vector reads and writes past the last row, and that row may end in shared padding.
      channel(spread_out(boxes.largest().sheets * sheet + reaches[2].halo + lanes)) {}

Planes::Planes(const Steps& steps, const Pass& pass, const Side& side, const Reaches& reaches,
               const Boxes& boxes, Index channels, Arena& arena)
    : load_(steps.typed[static_cast<int>(pass.dtype)].load),
      side_(side),
      reaches_(reaches),
      size_(size_of(pass.dtype)),
      end_(end_of(pass, side)),
      sizes_(reaches, boxes, steps.lanes),
      floats_(channels * sizes_.channel),
      data_(arena.take<float>(floats_)) {}

Index Planes::offset_of(const Triple& tap) const {
  const Reach::Tap through = reaches_[0].tap(tap[0]);
  const Reach::Tap down = reaches_[1].tap(tap[1]);
  const Reach::Tap across = reaches_[2].tap(tap[2]);
  return (through.phase * (1 + reaches_[0].halo) + through.shift) * sizes_.frame +
         (down.phase * reaches_[2].phases + across.phase) * sizes_.phase +
         down.shift * sizes_.pitch + across.shift;
}

void Planes::clear_for(const Box& box) {
  const auto before = [&](int axis, Index first) {
    return std::min<Index>(first * reaches_[axis].step + reaches_[axis].origin, 0);
  };
  const auto after = [&](int axis, Index end) {
    const Reach& of = reaches_[axis];
    return std::max<Index>((end + of.halo) * of.step + of.origin - of.in_size, 0);
  };
  const Index frames = reaches_[0].units;
  const bool pads_frames = before(0, 0) != 0 || after(0, frames) != 0;
  const decltype(padding_) padding{box.sheets,         pads_frames ? box.sheet % frames : 0,
                                   box.rows,           box.cols,
                                   before(1, box.row), after(1, box.row + box.rows),
                                   before(2, box.col), after(2, box.col + box.cols)};
  if (padding == padding_) return;
  padding_ = padding;
  std::memset(data_, 0, floats_ * sizeof(float));
}

// The phases of the last two axes.
void Planes::fill_frame(const Box& box, Copy whole) const {
  const Images& in = side_.images;
  const Reach& down = reaches_[1];
  const Reach& across = reaches_[2];
  for (Index row_phase = 0; row_phase < down.phases; ++row_phase) {
    const Index top = box.row * down.step + down.origin + down.offset_of(row_phase);
    const Inside rows(top, down.step, box.rows + down.halo, down.in_size);
    for (Index col_phase = 0; col_phase < across.phases;
         ++col_phase, whole.planes += sizes_.phase) {
      const Index left = box.col * across.step + across.origin + across.offset_of(col_phase);
      const Inside cols(left, across.step, box.cols + across.halo, across.in_size);
      if (rows.count() == 0 || cols.count() == 0) continue;
      Copy copy = whole;
      copy.tensor +=
          in.offset(0, 0, top + rows.first * down.step, left + cols.first * across.step) * size_;
      copy.planes += rows.first * sizes_.pitch + cols.first;
      copy.rows = rows.count();
      copy.cols = cols.count();
      load_(copy);
    }
  }
}

// In the order of the planes, since a copy may write zeros past its end.
void Planes::fill(const Box& box, Index first_channel, Index channels) {
  clear_for(box);
  const Images& in = side_.images;
  const Reach& through = reaches_[0];
  Copy copy{nullptr,
            in.channel,
            in.row * reaches_[1].step,
            in.col * reaches_[2].step,
            end_,
            data_,
            sizes_.channel,
            sizes_.pitch,
            channels,
            0,
            0};
  for (Index sheet = box.sheet; sheet < box.sheet + box.sheets; ++sheet) {
    copy.planes = data_ + (sheet - box.sheet) * sizes_.sheet;
    for (Index phase = 0; phase < through.phases; ++phase) {
      for (Index shift = 0; shift <= through.halo; ++shift, copy.planes += sizes_.frame) {
        const Index frame = (sheet % through.units + shift) * through.step + through.origin +
                            through.offset_of(phase);
        if (frame < 0 || frame >= through.in_size) continue;
        copy.tensor = static_cast<char*>(in.data) +
                      in.offset(sheet / through.units, first_channel, {frame, 0, 0}) * size_;
        fill_frame(box, copy);
      }
    }
  }
}

}  // namespace gt::conv
