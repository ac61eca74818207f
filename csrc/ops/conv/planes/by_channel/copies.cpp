// To a `Copy` of pixels, our columns are channels and our channels columns.
#include "ops/conv/planes/by_channel/copies.h"

#include <utility>

namespace gt::conv {

PaddedPixels::PaddedPixels(const Steps& steps, const Pass& pass, const Side& side, Index rows,
                           Index cols, Index channels, Arena& arena)
    : col(round_up(channels, steps.lanes)),
      row(cols * col),
      steps_(steps),
      pass_(pass),
      side_(side),
      floats_(rows * row),
      data_(arena.take<float>(floats_)) {}

void PaddedPixels::fill(Index image, Index first_channel, Index channels, const Rectangle& part) {
  const Images& images = side_.images;
  const Inside rows(part.top, 1, part.rows, side_.sizes[1]);
  const Inside cols(part.left, 1, part.cols, side_.sizes[2]);
  const bool is_padded = rows.count() < part.rows || cols.count() < part.cols;
  const std::array padding{rows.first, rows.end, cols.first, cols.end};
  if (is_padded && padding != padding_) std::fill_n(data_, floats_, 0);
  padding_ = is_padded ? padding : decltype(padding_){-1};
  if (rows.count() == 0 || cols.count() == 0) return;
  const Index first =
      images.offset(image, first_channel, part.top + rows.first, part.left + cols.first);
  steps_.typed[static_cast<int>(pass_.dtype)].load(
      {element_of(images, pass_.dtype, first), images.col, images.row, images.channel,
       end_of(pass_, side_), data_ + rows.first * row + cols.first * col, col, row, cols.count(),
       rows.count(), channels});
}

TapBlock::TapBlock(const Steps& steps, const Pass& pass, Index outs, Index ins, Arena& arena)
    : tap(outs),
      channel(pass.taps() * outs),
      steps_(steps),
      pass_(pass),
      data_(arena.take<float>(ins * channel)) {
  if (data_ != nullptr) std::fill_n(data_, ins * channel, 0);
}

// What is contiguous in the weight goes first.
void TapBlock::fill(Index first, Index outs, Index ins) const {
  Copy copy{element_of(pass_.weight, pass_.dtype, first),
            pass_.tap_step(),
            pass_.weight_at(0, 0, 1),
            pass_.weight_at(0, 1, 0),
            end_of_weight(pass_),
            data_,
            tap,
            channel,
            pass_.taps(),
            ins,
            outs};
  if (copy.row == 1) {
    std::swap(copy.channel, copy.row);
    std::swap(copy.plane_channel, copy.plane_row);
    std::swap(copy.channels, copy.rows);
  } else if (copy.row == pass_.taps() * copy.channel) {
    copy.channels *= std::exchange(copy.rows, 1);
  }
  steps_.typed[static_cast<int>(pass_.dtype)].load(copy);
}

bool write_pixels(const Steps& steps, const Pass& pass, const Finished& from, Index image,
                  Index first_channel, const Rectangle& part, Index rows_apart) {
  const auto& [images, sizes, outs] = pass.to();
  const Index rows = Inside(part.top, rows_apart, part.rows, sizes[1]).count();
  if (rows == 0) return true;
  return steps.typed[static_cast<int>(pass.dtype)].store(
      {element_of(images, pass.dtype, images.offset(image, first_channel, part.top, part.left)),
       images.col, images.row * rows_apart, images.channel, nullptr, from.data, from.col, from.row,
       std::min(part.cols, sizes[2] - part.left), rows, from.channels});
}

}  // namespace gt::conv
