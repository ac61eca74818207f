// A task has a box of tiles, and some of the output's channels:
//
//   for a block of the input's channels:   transform those tiles, for each piece
//     for a block of the output's:         for each piece, transform its weights and add products
//   transform each output phase's sums, and write them
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/pieces.h"
#include "ops/conv/planes/by_channel/tiles.h"
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/team.h"
#include "ops/conv/planes/weight_lines.h"

namespace gt::conv {
namespace {

constexpr Index kSpansInWrite = 16;

// A piece of both axes.
struct Square {
  Index phase;
  Piece down, across;
  Index first_part;  // among those of all squares

  [[nodiscard]] Index parts() const { return (down.taps + 1) * (across.taps + 1); }
};

// An output phase of both axes. Its first square is its largest, and has a part for each sum.
struct Phase {
  Index first_square, first_sum;
};

struct Work {
  const Steps& steps;
  const Pass& pass;
  PiecedAxis down, across;
  Index ins;        // in a block
  TileBoxes boxes;  // which count spans
  Index channels;   // of the output, that a task has at most

  [[nodiscard]] Index phases() const { return down.reach.out_phases * across.reach.out_phases; }
  [[nodiscard]] Index most_tiles() const { return volume_of(boxes.most()) * across.weave; }
};

Index sums_along(const PiecedAxis& axis) {
  Index count = 0;
  for (Index phase = 0; phase < axis.reach.out_phases; ++phase)
    count += axis.piece(phase, 0).taps + 1;
  return count;
}

class Worker {
 public:
  Worker(const Work& work, Arena& arena)
      : work_(work),
        pass_(work.pass),
        steps_(work.steps),
        down_(work.down),
        across_(work.across),
        outs_(std::min(kOutsInBlock, work.channels)),
        input_part_(spread_out(work.most_tiles() * work.ins)),
        weight_part_(spread_out(work.ins * outs_)),
        sum_part_(spread_out(work.most_tiles() * work.channels)),
        finished_row_(std::min(kSpansInWrite, work.boxes.most()[2]) * outputs_in_span() *
                      work.channels),
        pixels_(steps_, pass_, pass_.from(), down_.inputs_of(work.boxes.most()[1]),
                across_.inputs_of(work.boxes.most()[2]), work.ins, arena),
        taps_(steps_, pass_, outs_, work.ins, arena),
        lines_(pass_, outs_, work.ins, arena),
        inputs_(arena.take<float>(down_.multiplies() * across_.multiplies() * input_part_)),
        weights_(arena.take<float>(kPartsOfSmallTile * weight_part_)),
        sums_(arena.take<float>(sums_along(down_) * sums_along(across_) * sum_part_)),
        finished_(arena.take<float>(down_.tile * finished_row_ + steps_.lanes)),
        bias_(arena.take<float>(work.channels + steps_.lanes)),
        phases_(arena.take<Phase>(work.phases())),
        squares_(arena.take<Square>(pass_.taps())) {
    if (squares_ == nullptr) return;
    for (Index in = 0; in < work.ins; ++in) terms_[in] = term_at(in, in * outs_);
    for (Index part = 0; part < kPartsOfSmallTile; ++part)
      of_sums_[part] = term_at(0, part * sum_part_);
    list_squares();
  }

  bool run(Index index) {
    const Task task = task_at(index, work_.boxes, pass_, work_.channels);
    const Index all_ins = pass_.from().channels;
    for (Index in = 0; in < all_ins; in += work_.ins) {
      const Index ins = std::min(work_.ins, all_ins - in);
      transform_inputs(task.box, task.group * all_ins + in, ins);
      for (Index out = 0; out < task.channels; out += outs_) multiply(task, out, in, ins);
    }
    return write(task);
  }

 private:
  [[nodiscard]] Index outputs_in_span() const {
    return across_.tile * across_.weave * across_.reach.out_phases;
  }
  [[nodiscard]] const Winograd& transforms_of(const Square& square) const {
    return steps_.pieces[square.down.taps][square.across.taps - 1];
  }

  void list_squares() {
    Index parts = 0;
    Index sums = 0;
    for (Index phase = 0; phase < work_.phases(); ++phase) {
      const Index row = phase / across_.reach.out_phases;
      const Index col = phase % across_.reach.out_phases;
      phases_[phase] = {square_count_, sums};
      for (Index wide = across_.pieces(col), at = 0; at < down_.pieces(row) * wide; ++at) {
        const Square square{phase, down_.piece(row, at / wide), across_.piece(col, at % wide),
                            parts};
        squares_[square_count_++] = square;
        parts += square.parts();
        if (at == 0) sums += square.parts();
      }
    }
  }

  static std::array<Term, kPartsOfSmallTile> grid(Index first, Index rows, Index row_step,
                                                  Index cols, Index col_step) {
    std::array<Term, kPartsOfSmallTile> places{};
    for (Index row = 0; row < rows; ++row) {
      for (Index col = 0; col < cols; ++col)
        places[row * cols + col] = term_at(0, first + row * row_step + col * col_step);
    }
    return places;
  }

  void transform_inputs(const Box& box, Index first_channel, Index ins) {
    const Index span = across_.weave * work_.ins;
    for (Index sheet = 0; sheet < box.sheets; ++sheet) {
      pixels_.fill(box.sheet + sheet, first_channel, ins,
                   {down_.first_input(box.row), across_.first_input(box.col),
                    down_.inputs_of(box.rows), across_.inputs_of(box.cols)});
      for (const Square* square = squares_; square != squares_ + square_count_; ++square) {
        const auto places =
            grid(square->down.offset * pixels_.row + square->across.offset * pixels_.col,
                 square->down.taps + 1, down_.input_step * pixels_.row, square->across.taps + 1,
                 across_.input_step * pixels_.col);
        float* to = inputs_ + square->first_part * input_part_ + sheet * box.rows * box.cols * span;
        for (Index row = 0; row < box.rows; ++row, to += box.cols * span) {
          transforms_of(*square).inputs({pixels_.data() + row * down_.span_step() * pixels_.row,
                                         across_.span_step() * pixels_.col, places.data(), to, span,
                                         input_part_, box.cols, span / steps_.lanes});
        }
      }
    }
  }

  void multiply(const Task& task, Index out, Index in, Index ins) const {
    const Index outs = std::min(outs_, task.channels - out);
    const Index vectors = ceil_div(outs, steps_.lanes);
    const Index tap_row = pass_.windows[2].kernel * taps_.tap;
    taps_.fill(pass_.weight_at(task.group, task.first + out, in), outs, ins);
    Prefetcher ahead = lines_.after(task, out, in);
    for (Index index = 0; index < square_count_; ++index) {
      const auto& [phase, down, across, first_part] = squares_[index];
      const auto& [first_square, first_sum] = phases_[phase];
      const Square& largest = squares_[first_square];
      const auto places = grid(down.first_tap * tap_row + across.first_tap * taps_.tap,
                               std::max<Index>(down.taps, 1), down_.tap_step * tap_row, across.taps,
                               across_.tap_step * taps_.tap);
      transforms_of(squares_[index])
          .weights({taps_.data(), taps_.channel, places.data(), weights_, outs_, weight_part_, ins,
                    vectors});
      for (Index part = 0; part < squares_[index].parts(); ++part) {
        const Index sum =
            down.sum_of(part / (across.taps + 1), largest.down.taps) * (largest.across.taps + 1) +
            across.sum_of(part % (across.taps + 1), largest.across.taps);
        steps_.apply(
            {inputs_ + (first_part + part) * input_part_, work_.ins, weights_ + part * weight_part_,
             terms_.data(), ins, sums_ + (first_sum + sum) * sum_part_ + out, work_.channels,
             tiles_in(task.box) * across_.weave, vectors, in == 0 && index == first_square},
            ahead);
      }
    }
  }

  // The outputs of so many spans, from the one at `first` in the box, in one phase of the rows.
  void finish(Index row_phase, Index first, Index spans) const {
    const Index phases = across_.reach.out_phases;
    const Index span = across_.weave * work_.channels;
    for (Index phase = 0; phase < phases; ++phase) {
      const auto& [first_square, first_sum] = phases_[row_phase * phases + phase];
      Transform of{sums_ + first_sum * sum_part_ + first * span,
                   span,
                   of_sums_.data(),
                   finished_ + phase * span,
                   across_.tile * phases * span,
                   phases * span,
                   spans,
                   span / steps_.lanes};
      of.to_line = finished_row_ - of.to_row;
      transforms_of(squares_[first_square]).outputs(of);
    }
  }

  void add_bias(Index channels, Index cols) const {
    for (Index row = 0; row < down_.tile; ++row) {
      float* pixel = finished_ + row * finished_row_;
      for (Index col = 0; col < cols; ++col, pixel += work_.channels) {
#pragma omp simd
        for (Index out = 0; out < channels; ++out) pixel[out] += bias_[out];
      }
    }
  }

  [[nodiscard]] bool write(const Task& task) const {
    const Box& box = task.box;
    const Index first = task.group * pass_.to().channels + task.first;
    const Index row_phases = down_.reach.out_phases;
    load_bias(steps_, pass_, first, task.channels, bias_);
    bool is_finite = true;
    for (Index line = 0; line < box.sheets * box.rows; ++line) {
      const Index top = (box.row + line % box.rows) * down_.tile * row_phases;
      for (Index phase = 0; phase < row_phases; ++phase) {
        for (Index col = 0; col < box.cols; col += kSpansInWrite) {
          const Index spans = std::min(kSpansInWrite, box.cols - col);
          const Index cols = spans * outputs_in_span();
          finish(phase, line * box.cols + col, spans);
          if (pass_.bias != nullptr) add_bias(task.channels, cols);
          is_finite &= write_pixels(
              steps_, pass_, {finished_, finished_row_, work_.channels, task.channels},
              box.sheet + line / box.rows, first,
              {top + phase, (box.col + col) * outputs_in_span(), down_.tile, cols}, row_phases);
        }
      }
    }
    return is_finite;
  }

  const Work& work_;
  const Pass& pass_;
  const Steps& steps_;
  const PiecedAxis &down_, &across_;
  Index outs_, input_part_, weight_part_, sum_part_, finished_row_;
  PaddedPixels pixels_;
  TapBlock taps_;
  WeightLines lines_;
  float *inputs_, *weights_, *sums_, *finished_, *bias_;
  Phase* phases_;
  Square* squares_;
  Index square_count_ = 0;
  std::array<Term, kInsInBlock> terms_{};
  std::array<Term, kPartsOfSmallTile> of_sums_{};
};

}  // namespace

bool convolve_in_pieces(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  constexpr Index kMostFloats = 1 << 18;  // of a task's transformed inputs, and of its sums
  const Index lanes = team.steps.lanes;
  const PiecedAxis down(pass, 1);
  const PiecedAxis across(pass, 2);
  const Index ins = even_piece(pass.from().channels, inputs_in_block_of_pieces(pass), lanes);
  const Index parts = down.multiplies() * across.multiplies();
  const Index tiles = std::min<Index>(plan.units, kMostFloats / (parts * ins));
  const TileBoxes boxes({pass.batch, down.spans, across.spans},
                        std::max<Index>(tiles / across.weave, 1));
  Work work{team.steps, pass, down, across, ins, boxes, 0};
  const Index fitting = kMostFloats / (sums_along(down) * sums_along(across) * work.most_tiles());
  const Index workers = workers_for(pass, team.most);
  work.channels =
      channels_in_task(pass, boxes, std::clamp<Index>(fitting, 1, plan.channels), lanes, workers);
  return run_tasks<Worker>(work, count_tasks(boxes, pass, work.channels), workers, team.threads,
                           team.scratch);
}

}  // namespace gt::conv
