// The weight's gradient, as F(3x3, 2x2). A task has a block of it, and sums that over some boxes:
//
//   for each box:   transform the tiles of both sides, and add each part's products
//   transform the products, and write them
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/tiles.h"
#include "ops/conv/planes/gradients/partial_sums.h"

namespace gt::conv {
namespace {

constexpr Index kFilters = 64, kChannels = 96;  // the most in a block

struct Work {
  const Steps& steps;
  const Pass& pass;
  TileBoxes boxes;
  Index filters, channels;  // the most in a block
  Index parts = 1;
  float* partials = nullptr;

  [[nodiscard]] Index blocks() const {
    return pass.groups * ceil_div(pass.coarse.channels, filters) *
           ceil_div(pass.fine.channels, channels);
  }
  // A block's sums are [filter][tap][channel].
  [[nodiscard]] Index block_floats() const { return filters * kTaps * channels + steps.lanes; }
  bool write(Index index, float* sums) const;
};

struct Block {
  Index group, filter, filters, channel, channels;

  Block(const Work& work, Index index) {
    next_range(index, work.pass.fine.channels, work.channels, channel, channels);
    next_range(index, work.pass.coarse.channels, work.filters, filter, filters);
    group = index;
  }
};

bool Work::write(Index index, float* sums) const {
  const Block block(*this, index);
  const Index first = pass.weight_at(block.group, block.filter, block.channel);
  return steps.typed[static_cast<int>(pass.dtype)].store(
      {element_of(pass.weight, pass.dtype, first), pass.tap_step(), pass.weight.batch,
       pass.weight.channel, nullptr, sums, channels, kTaps * channels, kTaps, block.filters,
       block.channels});
}

class Summer {
 public:
  Summer(const Work& work, Arena& arena)
      : work_(work),
        pass_(work.pass),
        steps_(work.steps),
        product_part_(spread_out(work.filters * work.channels)),
        fine_(steps_, pass_, pass_.fine,
              {4, -pass_.windows[1].padding, -pass_.windows[2].padding, steps_.winograd[0].inputs},
              work.boxes, work.channels, arena),
        coarse_(steps_, pass_, pass_.coarse, {2, 0, 0, steps_.gradients_to_parts}, work.boxes,
                work.filters, arena),
        products_(arena.take<float>(kPartsOfSmallTile * product_part_)),
        sums_(arena.take<float>(work.parts == 1 ? work.block_floats() : 0)) {
    for (Index tile = 0; tile < kTilesInGradientBox; ++tile)
      terms_[tile] = term_at(tile * coarse_.row(), tile * fine_.row());
    for (Index part = 0; part < kPartsOfSmallTile; ++part)
      of_products_[part] = term_at(0, part * product_part_);
  }

  bool run(Index task) {
    const Index part = task / work_.blocks();
    const Block block(work_, task % work_.blocks());
    const Index boxes = work_.boxes.count();
    const Index first = boxes * part / work_.parts;
    for (Index box = first; box < boxes * (part + 1) / work_.parts; ++box)
      add(block, work_.boxes.at(box), box == first);
    float* const sums = work_.parts == 1 ? sums_ : work_.partials + task * work_.block_floats();
    std::fill_n(sums, work_.parts > 1 ? work_.block_floats() : 0, 0);  // all of it is added up
    steps_.parts_to_taps({products_, work_.channels, of_products_.data(), sums,
                          kTaps * work_.channels, work_.channels, block.filters,
                          ceil_div(block.channels, steps_.lanes)});
    return work_.parts > 1 || work_.write(task, sums);
  }

 private:
  void add(const Block& block, const Box& box, bool is_first) {
    fine_.fill(box, block.group * pass_.fine.channels + block.channel, block.channels);
    coarse_.fill(box, block.group * pass_.coarse.channels + block.filter, block.filters);
    Prefetcher nothing{};
    for (Index part = 0; part < kPartsOfSmallTile; ++part) {
      steps_.apply({coarse_.part(part), 1, fine_.part(part), terms_.data(), tiles_in(box),
                    products_ + part * product_part_, work_.channels, block.filters,
                    ceil_div(block.channels, steps_.lanes), is_first},
                   nothing);
    }
  }

  const Work& work_;
  const Pass& pass_;
  const Steps& steps_;
  Index product_part_;
  Tiles fine_, coarse_;
  float *products_, *sums_;
  std::array<Term, kTilesInGradientBox> terms_{};
  std::array<Term, kPartsOfSmallTile> of_products_{};
};

}  // namespace

bool find_weights_gradient_by_channel(const Team& team, const Pass& pass) {
  const Index lanes = team.steps.lanes;
  Work work{team.steps, pass, TileBoxes(pass, pass.coarse, 2, kTilesInGradientBox),
            even_piece(pass.coarse.channels, kFilters, lanes),
            even_piece(pass.fine.channels, kChannels, lanes)};
  const Index workers = workers_for(pass.flops(), 0, team.most);
  cut_into_parts(work, workers);
  return sum_in_parts<Summer>(work, workers, team);
}

}  // namespace gt::conv
