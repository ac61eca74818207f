#include "ops/conv/planes/by_channel/tiles.h"

namespace gt::conv {

TileBoxes::TileBoxes(const Pass& pass, const Side& outputs, Index tile, Index tiles)
    : tile_(tile),
      all_{pass.batch, ceil_div(outputs.sizes[1], tile), ceil_div(outputs.sizes[2], tile)} {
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

Tiles::Tiles(const Steps& steps, const Pass& pass, const Side& side, const TileShape& shape,
             const TileBoxes& boxes, Index channels, Arena& arena)
    : steps_(steps),
      pass_(pass),
      side_(side),
      shape_(shape),
      tile_(boxes.tile()),
      row_(round_up(channels, steps.lanes)),
      pitch_((tile_ * (boxes.most()[2] - 1) + shape.side) * row_),
      part_(spread_out(volume_of(boxes.most()) * row_)),
      pixel_floats_((tile_ * (boxes.most()[1] - 1) + shape.side) * pitch_),
      pixels_(arena.take<float>(pixel_floats_)),
      data_(arena.take<float>(boxes.transformed_parts() * part_)) {
  for (Index at = 0; at < shape.side * shape.side; ++at)
    places_[at] = term_at(0, at / shape.side * pitch_ + at % shape.side * row_);
}

void Tiles::fill(const Box& box, Index first_channel, Index channels) {
  const Images& images = side_.images;
  const Index top = tile_ * box.row + shape_.top;
  const Index left = tile_ * box.col + shape_.left;
  const Inside rows(top, 1, tile_ * (box.rows - 1) + shape_.side, side_.sizes[1]);
  const Inside cols(left, 1, tile_ * (box.cols - 1) + shape_.side, side_.sizes[2]);
  if (const std::array padding{rows.first, rows.end, cols.first, cols.end}; padding != padding_) {
    std::fill_n(pixels_, pixel_floats_, 0);
    padding_ = padding;
  }
  float* to = data_;
  for (Index image = box.sheet; image < box.sheet + box.sheets; ++image) {
    if (rows.count() > 0 && cols.count() > 0) {
      const Index first = images.offset(image, first_channel, top + rows.first, left + cols.first);
      // To the copy, our columns are channels and our channels columns.
      const Copy copy{element_of(images, pass_.dtype, first),
                      images.col,
                      images.row,
                      images.channel,
                      end_of(pass_, side_),
                      pixels_ + rows.first * pitch_ + cols.first * row_,
                      row_,
                      pitch_,
                      cols.count(),
                      rows.count(),
                      channels};
      steps_.typed[static_cast<int>(pass_.dtype)].load(copy);
    }
    for (Index row = 0; row < box.rows; ++row, to += box.cols * row_) {
      shape_.transform({pixels_ + tile_ * row * pitch_, tile_ * row_, places_.data(), to, row_,
                        part_, box.cols, ceil_div(channels, steps_.lanes)});
    }
  }
}

}  // namespace gt::conv
