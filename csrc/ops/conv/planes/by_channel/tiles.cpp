#include "ops/conv/planes/by_channel/tiles.h"

#include "ops/conv/planes/team.h"

namespace gt::conv {

TileBoxes::TileBoxes(const Pass& pass, const Side& outputs, Index tile, Index tiles)
    : TileBoxes({pass.batch, ceil_div(outputs.sizes[1], tile), ceil_div(outputs.sizes[2], tile)},
                tiles, tile) {}

TileBoxes::TileBoxes(const Triple& all, Index tiles, Index tile) : tile_(tile), all_(all) {
  for (int axis = 2; axis >= 0; --axis) {
    parts_[axis] = ceil_div(all_[axis], tiles);
    most_[axis] = ceil_div(all_[axis], parts_[axis]);
    tiles /= most_[axis];
  }
}

Box TileBoxes::at(Index index) const {
  Triple first{};
  Triple count{};
  for (int axis = 2; axis >= 0; index /= parts_[axis--]) {
    first[axis] = index % parts_[axis] * most_[axis];
    count[axis] = std::min(most_[axis], all_[axis] - first[axis]);
  }
  return {first[0], count[0], first[1], count[1], first[2], count[2]};
}

Index count_tasks(const TileBoxes& boxes, const Pass& pass, Index channels) {
  return pass.groups * ceil_div(pass.to().channels, channels) * boxes.count();
}

Task task_at(Index index, const TileBoxes& boxes, const Pass& pass, Index channels) {
  const Index outs = pass.to().channels;
  const Index blocks = ceil_div(outs, channels);
  const Index block = index / boxes.count();
  const Index first = block % blocks * channels;
  return {boxes.at(index % boxes.count()), block / blocks, 1, first,
          std::min(channels, outs - first)};
}

Index channels_in_task(const Pass& pass, const TileBoxes& boxes, Index most, Index lanes,
                       Index workers) {
  constexpr Index kMostChannels = 256;
  const Index outs = pass.to().channels;
  Index channels = even_piece(outs, std::min(most, kMostChannels), lanes);
  while (!is_balanced(count_tasks(boxes, pass, channels), workers) && channels > lanes * 2)
    channels = even_piece(outs, channels - lanes, lanes);
  return channels;
}

Tiles::Tiles(const Steps& steps, const Pass& pass, const Side& side, const TileShape& shape,
             const TileBoxes& boxes, Index channels, Arena& arena)
    : shape_(shape),
      lanes_(steps.lanes),
      tile_(boxes.tile()),
      pixels_(steps, pass, side, tile_ * (boxes.most()[1] - 1) + shape.side,
              tile_ * (boxes.most()[2] - 1) + shape.side, channels, arena),
      part_(spread_out(volume_of(boxes.most()) * row())),
      data_(arena.take<float>(boxes.transformed_parts() * part_)) {
  for (Index at = 0; at < shape.side * shape.side; ++at)
    places_[at] = term_at(0, at / shape.side * pixels_.row + at % shape.side * pixels_.col);
}

void Tiles::fill(const Box& box, Index first_channel, Index channels) {
  const Rectangle part{tile_ * box.row + shape_.top, tile_ * box.col + shape_.left,
                       tile_ * (box.rows - 1) + shape_.side, tile_ * (box.cols - 1) + shape_.side};
  float* to = data_;
  for (Index image = box.sheet; image < box.sheet + box.sheets; ++image) {
    pixels_.fill(image, first_channel, channels, part);
    for (Index line = 0; line < box.rows; ++line, to += box.cols * row()) {
      shape_.transform({pixels_.data() + tile_ * line * pixels_.row, tile_ * pixels_.col,
                        places_.data(), to, row(), part_, box.cols, ceil_div(channels, lanes_)});
    }
  }
}

}  // namespace gt::conv
