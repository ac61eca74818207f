// A task has a box of tiles, and some of the output's channels:
//
//   for a block of the input's channels:   transform those tiles
//     for a block of the output's:         transform those weights, and add each part's products
//   transform the products, and write them
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/tiles.h"
#include "ops/conv/planes/team.h"
#include "ops/conv/planes/weight_lines.h"

namespace gt::conv {
namespace {

struct Work {
  const Steps& steps;
  const Pass& pass;
  TileBoxes boxes;
  Index channels;  // of the output, that a task has at most

  [[nodiscard]] const Winograd& transforms() const { return steps.winograd[boxes.tile() / 4]; }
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
        taps_(steps_, pass_, outs_, ins_, arena),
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
  }

  bool run(Index index) {
    const Task task = task_at(index, work_.boxes, pass_, work_.channels);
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
  void multiply(const Task& task, Index out, Index in, Index ins) const {
    const Index outs = std::min(outs_, task.channels - out);
    const Index vectors = ceil_div(outs, steps_.lanes);
    taps_.fill(pass_.weight_at(task.group, task.first + out, in), outs, ins);
    work_.transforms().weights({taps_.data(), taps_.channel, of_taps_.data(), weights_, outs_,
                                weight_part_, ins, vectors});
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
    const Box& box = task.box;
    const Index row = work_.channels;
    const Index cols = tile_ * box.cols;
    const Index first = task.group * pass_.to().channels + task.first;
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
        is_finite &= write_pixels(steps_, pass_, {pixels_, cols * row, row, task.channels}, image,
                                  first, {top, tile_ * box.col, tile_, cols});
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
  TapBlock taps_;
  float *weights_, *products_, *pixels_, *bias_;
  std::array<Term, kInsInBlock> terms_{};
  std::array<Term, kMostParts> of_taps_{}, of_products_{};
};

}  // namespace

bool convolve_by_channel(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  constexpr Index kMostTiles = 256;
  const TileBoxes boxes(pass, pass.to(), tile_of(plan.algorithm),
                        std::min<Index>(plan.units, kMostTiles));
  const Index workers = workers_for(pass, team.most);
  const Work work{team.steps, pass, boxes,
                  channels_in_task(pass, boxes, plan.channels, team.steps.lanes, workers)};
  return run_tasks<Worker>(work, count_tasks(boxes, pass, work.channels), workers, team.threads,
                           team.scratch);
}

}  // namespace gt::conv
