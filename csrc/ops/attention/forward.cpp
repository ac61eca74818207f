// The forward pass. A task takes one row block through its keys, or through one part of them.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/attention/block.h"
#include "ops/attention/int16.h"
#include "ops/attention/streams.h"

namespace gt::attention {
namespace {

// What the parts have found, by task and then by row, before it is divided by any total.
struct Partials {
  float* sums = nullptr;
  float* highest = nullptr;
  float* total = nullptr;
};

struct Task {
  Index group;
  Index block;
  Range keys;
};

// Under `causal` later rows take longer, so they go first.
Task task_at(const Layout& layout, Index task) {
  const Index part = task % layout.parts;
  const Index whole = task / layout.parts;
  const Index first = share_start(layout.keys, layout.lanes, layout.parts, part);
  return {whole / layout.row_blocks,
          layout.row_blocks - 1 - whole % layout.row_blocks,
          {first, share_start(layout.keys, layout.lanes, layout.parts, part + 1) - first}};
}

// A row block's softmax and its weighted sums of values.
class Outputs {
 protected:
  Outputs(const Layout& layout, Arena& arena, const Partials& partials)
      : layout_(layout),
        call_(layout.call),
        partials_(partials),
        room_(round_up(layout.block_rows, layout.lanes)),
        block_(layout, arena),
        softmax_{arena.take<float>(room_), arena.take<float>(room_), arena.take<float>(room_)},
        sums_(arena.take<float>(room_ * layout.padded + spare_sums())) {}

  [[nodiscard]] Index spare_sums() const {
    const int16::Kernel* const kernel = layout_.in_int16;
    return kernel != nullptr ? Index{kernel->rows} * kernel->cols : 0;
  }

  void begin(const Task& task) {
    block_.select(task.group, task.block);
    std::fill_n(softmax_.highest, room_, -INFINITY);
    std::fill_n(softmax_.total, room_, 0);
  }

  [[nodiscard]] Softmax softmax_from(Index row) const {
    return {softmax_.highest + row, softmax_.total + row, softmax_.keep + row};
  }

  bool write(TypedSteps::Store TypedSteps::* store, Floats sums, Range rows) {
    const Softmax softmax = softmax_from(rows.first);
    layout_.steps.conclude(softmax, rows.count);
    const Rows to = block_.logsumexps(rows);
    for (Index i = 0; i < rows.count; ++i) *reinterpret_cast<float*>(to.at[i]) = softmax.highest[i];
    return (layout_.on(call_.dtype).*store)(sums, softmax.total, block_.rows_in(call_.out, rows));
  }

  const Layout& layout_;
  const Attention& call_;
  const Partials& partials_;
  Index room_;  // for rows
  RowBlock block_;
  Softmax softmax_;
  float* sums_;
};

class Forward : Outputs {
 public:
  Forward(const Layout& layout, Arena& arena, const Partials& partials)
      : Outputs(layout, arena, partials),
        operand_(layout.on(call_.dtype)),
        floats_(layout.on(DType::float32)),
        lookahead_(layout, arena),
        in_int16_(layout, arena),
        queries_(arena.take<float>(room_ * layout.padded)),
        keys_{arena.take<float>(widened_size()), layout.padded},
        values_{arena.take<float>(widened_size()), layout.padded},
        scores_(arena.take<float>(layout.block_keys * (layout.plan.by_lanes
                                                           ? layout.plan.width * layout.lanes
                                                           : layout.block_rows))),
        bias_(arena.take<float>(layout.block_keys)) {}

  bool run(Index index, std::optional<Index> next) {
    const Task task = task_at(layout_, index);
    begin(task);
    if (task.block == 0 && task.keys.first == 0 && !block_.are_unseen_keys_tame()) return false;
    const Range all = block_.all();
    const auto scale = static_cast<float>(call_.scale);
    const bool by_lanes = layout_.plan.by_lanes;
    if (by_lanes) {
      block_.each_panel([&](const Panel& panel) {
        // In pairs the scores are scaled instead, since scaled queries would have to be rounded.
        const PairSteps* const pairs = layout_.pairs;
        operand_.load_transposed(block_.rows_in(call_.query, panel.rows),
                                 pairs != nullptr ? 1 : scale, false, panel.in(queries_));
        if (pairs != nullptr) pairs->pair_rows(panel.in(queries_), call_.head_size, panel.vectors);
        if (layout_.in_int16 != nullptr)
          is_scaled_ &= in_int16_.pack_queries(panel, panel.in(queries_));
      });
    } else {
      operand_.load(block_.rows_in(call_.query, all), scale, false, {queries_, layout_.padded});
    }
    std::fill_n(sums_,
                by_lanes ? room_ * call_.head_size + spare_sums() : all.count * layout_.padded, 0);

    bool has_skipped = false;
    const Index end = std::min(task.keys.end(), block_.end_of_keys(all));
    for (Index first = task.keys.first; first < end && is_scaled_; first += layout_.block_keys) {
      const Range keys{first, std::min(layout_.block_keys, end - first)};
      if (by_lanes) look_ahead(task, keys, end, next);
      if (by_lanes ? take_by_lanes(keys) : take_by_rows(keys)) continue;
      has_skipped = true;
      if (!block_.are_tame(keys)) return false;
    }
    if (!is_scaled_ || (has_skipped && !block_.is_tame(call_.query, all))) return false;

    if (!by_lanes) return deliver(index, &TypedSteps::store, {sums_, layout_.padded}, all);
    bool is_finite = true;
    block_.each_panel([&](const Panel& panel) {
      is_finite &= deliver(index, &TypedSteps::store_transposed, panel.in(sums_), panel.rows);
    });
    return is_finite;
  }

 private:
  void look_ahead(const Task& task, Range keys, Index end, std::optional<Index> next) {
    lookahead_.clear();
    if (keys.end() < end) {
      lookahead_.add_keys(task.group, {keys.end(), std::min(layout_.block_keys, end - keys.end())});
    } else {
      lookahead_.add_rows(call_.out, task.group, task.block);
      if (next) {
        const Task then = task_at(layout_, *next);
        lookahead_.add_rows(call_.query, then.group, then.block);
        lookahead_.add_keys(then.group,
                            {then.keys.first, std::min(layout_.block_keys, then.keys.count)});
      }
    }
    ahead_ = lookahead_.start(layout_.in_int16 != nullptr ? 1 : 2, block_.all(), keys);
  }

  [[nodiscard]] bool reads_in_place() const {
    return !layout_.plan.by_lanes && call_.head_size == layout_.padded;
  }

  [[nodiscard]] Index widened_size() const {
    return reads_in_place() || layout_.in_int16 != nullptr ? 0
                                                           : layout_.block_keys * layout_.padded;
  }

  void widen(Range keys) {
    if (layout_.in_int16 != nullptr) {
      is_scaled_ &= in_int16_.pack_keys(block_, keys);
      return;
    }
    operand_.load(block_.keys_in(call_.value, keys), 1, false, values_);
    const Rows from = block_.keys_in(call_.key, keys);
    if (layout_.pairs == nullptr) return operand_.load(from, 1, false, keys_);
    layout_.pairs->pair_rows(values_, keys.count, layout_.padded / layout_.lanes);
    for (Index j = 0; j < keys.count; ++j) {  // a key is in pairs as it is
      float* const to = keys_.data + j * keys_.stride;
      to[(call_.head_size - 1) / 2] = 0;
      std::memcpy(to, from.at[j], call_.head_size * size_of(DType::bfloat16));
    }
  }

  // Both ways of taking in a block of keys return false if they have left out any hidden scores.
  bool take_by_lanes(Range block) {
    bool is_whole = true;
    bool is_widened = false;
    const int width = layout_.plan.width;
    const PairSteps* const pairs = layout_.pairs;
    const auto product = pairs != nullptr ? pairs->product : floats_.product;
    const auto steps = [&](Index count) { return pairs != nullptr ? (count + 1) / 2 : count; };
    block_.each_visible(block, [&](const Panel& panel, Range keys) {
      const Sight sight = block_.sight(panel.rows, keys, softmax_.highest);
      is_whole &= sight != Sight::hidden;
      if (sight == Sight::hidden) return;
      if (!std::exchange(is_widened, true)) widen(block);
      if (layout_.in_int16 != nullptr) return take_in_int16(panel, keys, sight);
      const Index from = keys.first - block.first;
      const Floats scores{scores_, panel.vectors * layout_.lanes};
      const Softmax softmax = softmax_from(panel.rows.first);
      Product to_scores{keys_.data + from * keys_.stride,
                        keys_.stride,
                        1,
                        queries_ + panel.offset,
                        panel.stride,
                        scores,
                        keys.count,
                        panel.vectors,
                        steps(call_.head_size)};
      to_scores.factor = static_cast<float>(call_.scale);
      product(to_scores, width, ahead_);
      block_.restrict(scores, panel, keys, sight);
      layout_.steps.weigh_transposed(scores, keys.count, panel.vectors, softmax);
      if (pairs != nullptr) pairs->pair_rows(scores, keys.count, panel.vectors);
      product({values_.data + steps(from) * values_.stride, 1, values_.stride, scores.data,
               scores.stride, panel.in(sums_), call_.head_size, panel.vectors, steps(keys.count),
               true, softmax.keep},
              width, ahead_);
    });
    return is_whole;
  }

  void take_in_int16(const Panel& panel, Range keys, Sight sight) {
    if (!is_scaled_) return;
    const Softmax softmax = softmax_from(panel.rows.first);
    const Floats scores = in_int16_.scores_of(panel, keys.count, ahead_);
    block_.restrict(scores, panel, keys, sight);
    layout_.steps.weigh_transposed(scores, keys.count, panel.vectors, softmax);
    in_int16_.add_values(panel, keys.count, softmax.keep, panel.in(sums_), ahead_);
  }

  bool take_by_rows(Range keys) {
    const Range all = block_.all();
    const Sight sight = block_.sight(all, keys, softmax_.highest);
    if (sight == Sight::hidden) return false;
    const bool in_place = reads_in_place();
    if (!in_place) widen(keys);
    const TypedSteps& steps = in_place ? operand_ : floats_;
    const Index size = size_of(in_place ? call_.dtype : DType::float32);
    const Streams streams(keys.count);
    const auto each_stretch = [&](const Heads& operand, Floats widened, const auto& body) {
      const char* const first = in_place ? block_.key_in(operand, keys.first)
                                         : reinterpret_cast<const char*>(widened.data);
      const Index stride = in_place ? operand.row : widened.stride;
      streams.each_stretch(layout_.padded * size, [&](const Stretch& of) {
        body(of, first + of.key * stride * size, stride);
      });
    };
    const Index vectors = layout_.padded / layout_.lanes;
    const Index apart = layout_.block_keys;
    each_stretch(call_.key, keys_, [&](const Stretch& of, const void* first, Index stride) {
      steps.dots({{queries_, layout_.padded},
                  all.count,
                  first,
                  of.step * stride,
                  of.count,
                  vectors,
                  {scores_ + of.slot, apart},
                  of.wrap * stride});
    });
    for (Index i = 0; i < all.count; ++i) {
      float* const scores = scores_ + i * apart;
      if (block_.bias_of(i, keys, sight, bias_)) streams.add(bias_, scores);
      layout_.steps.weigh(scores, keys.count, softmax_from(i), sums_ + i * layout_.padded, vectors);
    }
    each_stretch(call_.value, values_, [&](const Stretch& of, const void* first, Index stride) {
      steps.product({scores_ + of.slot,
                     apart,
                     1,
                     first,
                     of.step * stride,
                     {sums_, layout_.padded},
                     all.count,
                     vectors,
                     of.count,
                     true,
                     nullptr,
                     of.wrap * stride},
                    layout_.plan.width, ahead_);
    });
    return true;
  }

  bool deliver(Index task, TypedSteps::Store TypedSteps::* store, Floats sums, Range rows) {
    if (layout_.parts == 1) return write(store, sums, rows);
    const Index at = task * layout_.block_rows + rows.first;
    std::copy_n(softmax_.highest + rows.first, rows.count, partials_.highest + at);
    std::copy_n(softmax_.total + rows.first, rows.count, partials_.total + at);
    const Floats to{partials_.sums + at * layout_.padded, layout_.padded};
    std::fill_n(to.data, rows.count * to.stride, 0);
    std::fill_n(softmax_.keep, rows.count, 1);
    return (floats_.*store)(sums, softmax_.keep, block_.rows_in(to, rows.count));
  }

  const TypedSteps& operand_;
  const TypedSteps& floats_;
  Lookahead lookahead_;
  Int16Products in_int16_;
  bool is_scaled_ = true;  // all that has been packed for those
  Prefetcher ahead_{};
  float* queries_;  // times the scale
  Floats keys_, values_;
  float *scores_, *bias_;
};

// Joins the parts of one row block. Their highest scores are weighed like any others.
class Joiner : Outputs {
 public:
  Joiner(const Layout& layout, Arena& arena, const Partials& partials)
      : Outputs(layout, arena, partials),
        weights_(arena.take<float>(round_up(layout.parts, layout.lanes))) {}

  bool run(Index index, std::optional<Index> /*next*/) {
    const Index parts = layout_.parts;
    const Index padded = layout_.padded;
    const Index apart = layout_.block_rows;
    begin(task_at(layout_, index * parts));
    for (Index i = 0; i < block_.all().count; ++i) {
      const Index first = index * parts * apart + i;
      for (Index part = 0; part < parts; ++part) {
        weights_[part] = partials_.highest[first + part * apart];
      }
      layout_.steps.weigh(weights_, parts, softmax_from(i), nullptr, 0);
      softmax_.total[i] = 0;
      for (Index part = 0; part < parts; ++part) {
        softmax_.total[i] += weights_[part] * partials_.total[first + part * apart];
      }
      add_parts(layout_, weights_, partials_.sums + first * padded, apart * padded,
                {sums_ + i * padded, padded});
    }
    return write(&TypedSteps::store, {sums_, padded}, block_.all());
  }

 private:
  float* weights_;
};

}  // namespace

bool forward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
             Scratch& scratch) {
  const Layout layout(isa, plan, call, threads);
  const Index blocks = layout.groups * layout.row_blocks;
  const Index tasks = blocks * layout.parts;
  if (layout.parts == 1) {
    return run_tasks<Forward>(layout, Partials{}, tasks, layout.workers, threads, scratch);
  }
  const Index rows = tasks * layout.block_rows;
  float* const memory = take_partials(scratch, rows * (layout.padded + 2));
  const Partials partials{memory, memory + rows * layout.padded,
                          memory + rows * (layout.padded + 1)};
  const Index joiners = workers_for(static_cast<double>(rows * layout.padded), threads);
  return run_tasks<Forward>(layout, partials, tasks, layout.workers, threads, scratch) &&
         run_tasks<Joiner>(layout, partials, blocks, joiners, threads, scratch);
}

}  // namespace gt::attention
