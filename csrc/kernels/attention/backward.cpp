// The backward pass, which works each block of weights out again from the logsumexp. A task takes a
// stack's row blocks, or one part of them, and sums the gradients of all its keys and values.
#include <algorithm>

#include "kernels/attention/block.h"

namespace gt::attention {
namespace {

// A task's sums: a row for each key's gradient, then one for each value's.
Index sums_size(const Layout& layout) { return 2 * layout.call.n * layout.padded; }

class KeyGradients {
 protected:
  KeyGradients(const Layout& layout, Arena& arena)
      : layout_(layout),
        call_(layout.call),
        operand_(layout.on(call_.dtype)),
        floats_(layout.on(DType::float32)),
        block_(layout, arena),
        ones_(arena.take<float>(std::max(layout.block_keys, layout.parts))) {
    if (ones_ != nullptr) std::fill_n(ones_, std::max(layout.block_keys, layout.parts), 1);
  }

  bool write(const Heads& gradient, float* sums, Range keys) {
    return operand_.store({sums, layout_.padded}, ones_, block_.keys_in(gradient, keys));
  }

  const Layout& layout_;
  const Attention& call_;
  const TypedSteps& operand_;
  const TypedSteps& floats_;
  RowBlock block_;
  float* ones_;
};

class Backward : KeyGradients {
 public:
  // Without `partials` there is one part, whose sums are the thread's own.
  Backward(const Layout& layout, Arena& arena, float* partials)
      : KeyGradients(layout, arena), lookahead_(layout, arena), partials_(partials) {
    const Index rows = round_up(layout.block_rows, layout.lanes);
    for (float** each : {&queries_, &queries_turned_, &grads_, &grads_turned_, &query_sums_}) {
      *each = arena.take<float>(rows * layout.padded);
    }
    for (float** each : {&keys_, &values_}) {
      *each = arena.take<float>(layout.block_keys * layout.padded);
    }
    for (float** each : {&weights_, &score_grads_}) {
      *each = arena.take<float>(layout.block_keys * layout.plan.width * layout.lanes);
    }
    for (float** each : {&logsumexp_, &expected_}) *each = arena.take<float>(rows + 4);
    sums_ = arena.take<float>(partials == nullptr ? sums_size(layout) : 0);
  }

  bool run(Index task, std::optional<Index> next) {
    const Index parts = layout_.parts;
    const Index stack = task / parts;
    if (partials_ != nullptr) sums_ = partials_ + task * sums_size(layout_);
    std::fill_n(sums_, sums_size(layout_), 0);
    // Parts take turns, since under `causal` later rows take longer.
    for (Index index = task % parts; index < layout_.row_blocks; index += parts) {
      std::optional<Place> then;
      if (next) then = {*next / parts, *next % parts};
      if (index + parts < layout_.row_blocks) then = {stack, index + parts};
      if (!take_rows({stack, index}, then)) return false;
    }
    if (task % parts == 0 && !block_.are_unseen_keys_tame()) return false;
    for (Index first = 0; parts == 1 && first < call_.n; first += layout_.block_keys) {
      const Range keys{first, std::min(layout_.block_keys, call_.n - first)};
      if (!write(call_.grad_key, key_sums(first), keys) ||
          !write(call_.grad_value, value_sums(first), keys)) {
        return false;
      }
    }
    return true;
  }

 private:
  struct Place {
    Index stack;
    Index block;
  };

  float* key_sums(Index key) { return sums_ + key * layout_.padded; }
  float* value_sums(Index key) { return key_sums(call_.n + key); }

  void load_rows() {
    const Range all = block_.all();
    const Index padded = layout_.padded;
    const auto load = [&](const Heads& operand, float factor, float* rows, float* turned) {
      operand_.load(block_.rows_in(operand, all), factor, false, {rows, padded});
      block_.each_panel([&](const Panel& panel) {
        operand_.load_turned(block_.rows_in(operand, panel.rows), factor, false, panel.in(turned));
      });
    };
    load(call_.query, static_cast<float>(call_.scale), queries_, queries_turned_);
    load(call_.grad_out, 1, grads_, grads_turned_);

    float* const outs = query_sums_;  // which is not in use yet
    operand_.load(block_.rows_in(call_.out, all), 1, false, {outs, padded});
    for (Index i = 0; i < all.count; ++i) {
      floats_.dots({{grads_ + i * padded, 0},
                    1,
                    outs + i * padded,
                    0,
                    1,
                    padded / layout_.lanes,
                    {expected_ + i, 0}});
    }
    const Index whole = round_up(all.count, layout_.lanes);
    const Rows from = block_.logsumexps(all);
    for (Index i = 0; i < whole; ++i) logsumexp_[i] = *reinterpret_cast<const float*>(from.at[i]);
    std::fill(expected_ + all.count, expected_ + whole, 0);
    std::fill_n(query_sums_, whole * call_.k, 0);
  }

  void look_ahead(Place place, Range keys, Index end, std::optional<Place> next) {
    lookahead_.clear();
    if (keys.end() < end) {
      lookahead_.add_keys(place.stack,
                          {keys.end(), std::min(layout_.block_keys, end - keys.end())});
    } else {
      lookahead_.add_rows(call_.grad_query, place.stack, place.block);
      if (next) {
        for (const Heads* operand : {&call_.query, &call_.grad_out, &call_.out}) {
          lookahead_.add_rows(*operand, next->stack, next->block);
        }
        lookahead_.add_keys(next->stack, {0, std::min(layout_.block_keys, layout_.keys)});
      }
    }
    ahead_ = lookahead_.start(5, block_.all(), keys);
  }

  bool take_rows(Place place, std::optional<Place> next) {
    block_.select(place.stack, place.block);
    load_rows();
    const Range all = block_.all();
    bool has_skipped = false;
    const Index end = block_.end_of_keys(all);
    for (Index first = 0; first < end; first += layout_.block_keys) {
      const Range keys{first, std::min(layout_.block_keys, end - first)};
      look_ahead(place, keys, end, next);
      if (take_keys(keys)) continue;
      has_skipped = true;
      if (!block_.are_tame(keys)) return false;
    }
    for (const Heads* operand : {&call_.query, &call_.grad_out, &call_.out}) {
      if (has_skipped && !block_.is_tame(*operand, all)) return false;
    }
    float* const scales = expected_;  // which is no longer needed
    std::fill_n(scales, all.count, static_cast<float>(call_.scale));
    bool is_finite = true;
    block_.each_panel([&](const Panel& panel) {
      is_finite &= operand_.store_turned(panel.in(query_sums_), scales,
                                         block_.rows_in(call_.grad_query, panel.rows));
    });
    return is_finite;
  }

  // False if it has left out any hidden scores.
  bool take_keys(Range block) {
    const Index padded = layout_.padded;
    bool is_whole = true;
    bool is_widened = false;
    block_.each_visible(block, [&](const Panel& panel, Range keys) {
      const Sight sight = block_.sight(panel.rows, keys, logsumexp_);
      is_whole &= sight != Sight::hidden;
      if (sight == Sight::hidden) return;
      if (!std::exchange(is_widened, true)) {
        operand_.load(block_.keys_in(call_.key, block), 1, false, {keys_, padded});
        operand_.load(block_.keys_in(call_.value, block), 1, false, {values_, padded});
      }
      const Index from = (keys.first - block.first) * padded;
      const Index stride = panel.vectors * layout_.lanes;
      const Index row = panel.rows.first;
      const auto multiply = [&](const Product& product) {
        floats_.product(product, layout_.plan.width, ahead_);
      };
      const auto by_keys = [&](const float* of_keys, const float* turned, float* to) {
        multiply({of_keys + from,
                  padded,
                  1,
                  turned + panel.offset,
                  panel.stride,
                  {to, stride},
                  keys.count,
                  panel.vectors,
                  call_.k});
      };
      const auto over_rows = [&](const float* factors, const float* rows, float* sums) {
        multiply({factors,
                  stride,
                  1,
                  rows + row * padded,
                  padded,
                  {sums, padded},
                  keys.count,
                  padded / layout_.lanes,
                  panel.rows.count,
                  true});
      };
      by_keys(keys_, queries_turned_, weights_);
      block_.restrict({weights_, stride}, panel, keys, sight);
      by_keys(values_, grads_turned_, score_grads_);
      layout_.steps.weigh_back({weights_, stride}, score_grads_, keys.count, panel.vectors,
                               logsumexp_ + row, expected_ + row);
      over_rows(weights_, grads_, value_sums(keys.first));
      over_rows(score_grads_, queries_, key_sums(keys.first));
      multiply({keys_ + from, 1, padded, score_grads_, stride, panel.in(query_sums_), call_.k,
                panel.vectors, keys.count, true});
    });
    return is_whole;
  }

  Lookahead lookahead_;
  Prefetcher ahead_{};
  float* partials_;
  float *queries_, *queries_turned_;  // times the scale
  float *grads_, *grads_turned_;      // of the output
  float *keys_, *values_, *weights_, *score_grads_, *logsumexp_, *expected_;
  float *query_sums_, *sums_;
};

// Adds up the parts' sums for one block of a stack's keys.
class Joiner : KeyGradients {
 public:
  Joiner(const Layout& layout, Arena& arena, const float* partials)
      : KeyGradients(layout, arena),
        partials_(partials),
        sums_(arena.take<float>(layout.block_keys * layout.padded)) {}

  bool run(Index task, std::optional<Index> /*next*/) {
    const Index blocks = ceil_div(call_.n, layout_.block_keys);
    const Index stack = task / blocks;
    const Index first = task % blocks * layout_.block_keys;
    const Range keys{first, std::min(layout_.block_keys, call_.n - first)};
    block_.select(stack, 0);
    const auto join = [&](const Heads& gradient, Index row) {
      const Index size = sums_size(layout_);
      add_parts(layout_, ones_, partials_ + stack * layout_.parts * size + row * layout_.padded,
                size, {sums_, keys.count * layout_.padded});
      return write(gradient, sums_, keys);
    };
    return join(call_.grad_key, first) && join(call_.grad_value, call_.n + first);
  }

 private:
  const float* partials_;
  float* sums_;
};

}  // namespace

bool backward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
              Scratch& scratch) {
  const Layout layout(isa, plan, call, threads);
  const Index tasks = layout.stacks * layout.parts;
  const Index size = layout.parts > 1 ? tasks * sums_size(layout) : 0;
  float* const partials = size > 0 ? take_partials(scratch, size) : nullptr;
  if (!run_tasks<Backward>(layout, partials, tasks, layout.workers, threads, scratch)) return false;
  return size == 0 ||
         run_tasks<Joiner>(layout, partials, layout.stacks * ceil_div(call.n, layout.block_keys),
                           workers_for(static_cast<double>(size), threads), threads, scratch);
}

}  // namespace gt::attention
