// A task has a box of tiles, and some of the output's channels:
//
//   for a block of the input's channels:   transform those tiles
//     for a block of the output's:         transform those weights, and add each part's products
//   transform the products, and write them
#include <utility>

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/tiles.h"
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/team.h"
#include "ops/conv/planes/weight_lines.h"

namespace gt::conv {
namespace {

constexpr Index kInsInBlock = 64;
constexpr Index kOutsInBlock = 48;
constexpr Index kTaps = 9;

struct Work {
  const Steps& steps;
  const Pass& pass;
  TileBoxes boxes;
  Index channels;  // of the output, that a task has at most

  [[nodiscard]] const Winograd& transforms() const { return steps.winograd[boxes.tile() / 4]; }
  [[nodiscard]] Index blocks() const { return ceil_div(pass.to().channels, channels); }
  [[nodiscard]] Index tasks() const { return pass.groups * blocks() * boxes.count(); }
};

TileShape inputs_of(const Work& work) {
  const auto first = [&](int axis) {
    const Index padding = work.pass.windows[axis].padding;
    return work.pass.scatters ? padding - 2 : -padding;
  };
  return {work.boxes.tile() + 2, first(1), first(2), work.transforms().inputs};
}

class Worker {
 public:
  Worker(const Work& work, Arena& arena)
      : work_(work),
        pass_(work.pass),
        steps_(work.steps),
        tile_(work.boxes.tile()),
        parts_(work.boxes.transformed_parts()),
        ins_(even_piece(pass_.from().channels, kInsInBlock, steps_.lanes)),
        outs_(std::min(kOutsInBlock, work.channels)),
        weight_part_(spread_out(ins_ * outs_)),
        product_part_(spread_out(volume_of(work.boxes.most()) * work.channels)),
        inputs_(steps_, pass_, pass_.from(), inputs_of(work), work.boxes, ins_, arena),
        lines_(pass_, outs_, ins_, arena),
        taps_(arena.take<float>(kTaps * ins_ * outs_)),
        weights_(arena.take<float>(parts_ * weight_part_)),
        products_(arena.take<float>(parts_ * product_part_)),
        pixels_(
            arena.take<float>(tile_ * tile_ * work.boxes.most()[2] * work.channels + steps_.lanes)),
        bias_(arena.take<float>(work.channels + steps_.lanes)) {
    if (bias_ == nullptr) return;
    for (Index in = 0; in < ins_; ++in) terms_[in] = term_at(in, in * outs_);
    // Scattering is gathering with the kernel turned around.
    for (Index tap = 0; tap < kTaps; ++tap)
      of_taps_[tap] = term_at(0, (pass_.scatters ? kTaps - 1 - tap : tap) * outs_);
    for (Index part = 0; part < parts_; ++part)
      of_products_[part] = term_at(0, part * product_part_);
    std::fill_n(taps_, kTaps * ins_ * outs_, 0);
  }

  bool run(Index index) {
    const Index block = index / work_.boxes.count();
    Task task{};
    task.box = work_.boxes.at(index % work_.boxes.count());
    task.group = block / work_.blocks();
    task.first = block % work_.blocks() * work_.channels;
    task.channels = std::min(work_.channels, pass_.to().channels - task.first);
    const Index all_ins = pass_.from().channels;
    for (Index in = 0; in < all_ins; in += ins_) {
      const Index ins = std::min(ins_, all_ins - in);
      inputs_.fill(task.box, task.group * all_ins + in, ins);
      for (Index out = 0; out < task.channels; out += outs_) multiply(task, out, in, ins);
    }
    if (pass_.bias != nullptr) add_bias(task);
    return write(task);
  }

 private:
  // To [input channel][tap][output channel]. What is contiguous in the weight goes first.
  void load_weights(Index first, Index outs, Index ins) const {
    Copy copy{element_of(pass_.weight, pass_.dtype, first),
              pass_.tap_step(),
              pass_.weight_at(0, 0, 1),
              pass_.weight_at(0, 1, 0),
              end_of_weight(pass_),
              taps_,
              outs_,
              kTaps * outs_,
              kTaps,
              ins,
              outs};
    if (copy.row == 1) {
      std::swap(copy.channel, copy.row);
      std::swap(copy.plane_channel, copy.plane_row);
      std::swap(copy.channels, copy.rows);
    } else if (copy.row == kTaps * copy.channel) {
      copy.channels *= std::exchange(copy.rows, 1);
    }
    steps_.typed[static_cast<int>(pass_.dtype)].load(copy);
  }

  void multiply(const Task& task, Index out, Index in, Index ins) const {
    const Index outs = std::min(outs_, task.channels - out);
    const Index vectors = ceil_div(outs, steps_.lanes);
    load_weights(pass_.weight_at(task.group, task.first + out, in), outs, ins);
    work_.transforms().weights(
        {taps_, kTaps * outs_, of_taps_.data(), weights_, outs_, weight_part_, ins, vectors});
    Prefetcher ahead = lines_.after(task, out, in);
    for (Index part = 0; part < parts_; ++part) {
      steps_.apply({inputs_.part(part), inputs_.row(), weights_ + part * weight_part_,
                    terms_.data(), ins, products_ + part * product_part_ + out, work_.channels,
                    tiles_in(task.box), vectors, in == 0},
                   ahead);
    }
  }

  void add_bias(const Task& task) const {
    load_bias(steps_, pass_, task.group * pass_.to().channels + task.first, task.channels, bias_);
    // Each of a tile's outputs has the second part of the second line once.
    float* sums = products_ + (tile_ + 3) * product_part_;
    for (Index tile = 0; tile < tiles_in(task.box); ++tile, sums += work_.channels) {
      for (Index out = 0; out < task.channels; ++out) sums[out] += bias_[out];
    }
  }

  [[nodiscard]] bool write(const Task& task) const {
    const auto& [images, sizes, outs] = pass_.to();
    const Box& box = task.box;
    const Index row = work_.channels;
    const Index cols = std::min(tile_ * box.cols, sizes[2] - tile_ * box.col);
    const float* from = products_;
    bool is_finite = true;
    for (Index image = box.sheet; image < box.sheet + box.sheets; ++image) {
      for (Index top = tile_ * box.row; top < tile_ * (box.row + box.rows); top += tile_) {
        Transform of{from,
                     row,
                     of_products_.data(),
                     pixels_,
                     tile_ * row,
                     row,
                     box.cols,
                     ceil_div(task.channels, steps_.lanes)};
        of.to_line = tile_ * (box.cols - 1) * row;
        work_.transforms().outputs(of);
        from += box.cols * row;
        const Index first =
            images.offset(image, task.group * outs + task.first, top, tile_ * box.col);
        // To the copy, our columns are channels and our channels columns.
        is_finite &= steps_.typed[static_cast<int>(pass_.dtype)].store(
            {element_of(images, pass_.dtype, first), images.col, images.row, images.channel,
             nullptr, pixels_, row, tile_ * box.cols * row, cols, std::min(tile_, sizes[1] - top),
             task.channels});
      }
    }
    return is_finite;
  }

  const Work& work_;
  const Pass& pass_;
  const Steps& steps_;
  Index tile_, parts_, ins_, outs_, weight_part_, product_part_;
  Tiles inputs_;
  WeightLines lines_;
  float *taps_, *weights_, *products_, *pixels_, *bias_;
  std::array<Term, kInsInBlock> terms_{};
  std::array<Term, kMostParts> of_taps_{}, of_products_{};
};

}  // namespace

bool convolve_by_channel(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  constexpr Index kMostTiles = 256;
  constexpr Index kMostChannels = 256;
  const Index lanes = team.steps.lanes;
  const Index outs = pass.to().channels;
  Work work{
      team.steps, pass,
      TileBoxes(pass, pass.to(), tile_of(plan.algorithm), std::min<Index>(plan.units, kMostTiles)),
      even_piece(outs, std::min<Index>(plan.channels, kMostChannels), lanes)};
  const Index elements = pass.batch * pass.groups * outs * volume_of(pass.to().sizes);
  const Index workers = workers_for(pass.flops(), elements, team.most);
  while (!is_balanced(work.tasks(), workers) && work.channels > lanes * 2)
    work.channels = even_piece(outs, work.channels - lanes, lanes);
  return run_tasks<Worker>(work, work.tasks(), workers, team.threads, team.scratch);
}

}  // namespace gt::conv
