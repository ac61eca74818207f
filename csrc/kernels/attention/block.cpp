#include "kernels/attention/block.h"

#include <algorithm>
#include <cmath>

#include "numbers.h"

namespace gt::attention {
namespace {

// Tame queries and keys give scores under 1e34, whatever the head size. Such a score plus a mask of
// kFarBelow or less, as in torch.finfo(dtype).min, has a weight of 0 beside one above kOrdinary.
constexpr double kTame = 1e15;
constexpr float kFarBelow = -1e38F;
constexpr float kOrdinary = -1e30F;

constexpr Index kMostLines = 4096;  // more would push this block's own out of the cache
constexpr Index kFastestPace = 64;

std::uint32_t bits_of(float value) { return bits_as<std::uint32_t>(value); }

}  // namespace

RowBlock::RowBlock(const Layout& layout, Arena& arena) : layout_(layout), call_(layout.call) {
  const Index rows = round_up(layout.block_rows, layout.lanes);
  positions_ = arena.take<int>(rows);
  heads_ = arena.take<int>(rows);
  mask_rows_ = arena.take<char*>(rows);
  pointers_ = arena.take<char*>(std::max(rows, layout.block_keys));
}

void RowBlock::select(Index stack, Index index) {
  const Index group = call_.group();
  const Index first = index * layout_.block_rows;
  batch_ = stack / call_.kv_heads;
  kv_head_ = stack % call_.kv_heads;
  count_ = std::min(layout_.block_rows, layout_.rows - first);
  Index position = first / group;
  Index head = first % group;
  for (Index i = 0, end = round_up(count_, layout_.lanes); i < end; ++i) {
    positions_[i] = static_cast<int>(position);
    heads_[i] = static_cast<int>(kv_head_ * group + head);
    if (i + 1 < count_ && ++head == group) head = 0, ++position;
  }
  if (call_.masking != Masking::none) point(call_.mask, call_.mask_dtype, all(), mask_rows_);
}

Index RowBlock::end_of_keys(Range rows) const {
  return call_.causal ? std::min<Index>(positions_[rows.end() - 1] + 1, call_.n) : call_.n;
}

void RowBlock::point(const Heads& operand, DType dtype, Range rows, char** to) const {
  const Index size = size_of(dtype);
  char* const start = static_cast<char*>(operand.data) + batch_ * operand.batch * size;
  const Index head = operand.head * size;
  const Index row = operand.row * size;
  for (Index i = rows.first, end = round_up(rows.end(), layout_.lanes); i < end; ++i) {
    *to++ = start + heads_[i] * head + positions_[i] * row;
  }
}

Rows RowBlock::rows_in(const Heads& operand, Range rows, DType dtype) {
  point(operand, dtype, rows, pointers_);
  return {pointers_, rows.count, 0, call_.k};
}

Rows RowBlock::rows_in(Floats memory, Index count) {
  for (Index i = 0; i < count; ++i) {
    pointers_[i] = reinterpret_cast<char*>(memory.data + i * memory.stride);
  }
  return {pointers_, count, 0, call_.k};
}

char* RowBlock::key_in(const Heads& operand, Index key) const {
  return static_cast<char*>(operand.data) +
         operand.offset(batch_, kv_head_, key) * size_of(call_.dtype);
}

Rows RowBlock::keys_in(const Heads& operand, Range keys) {
  char* const first = key_in(operand, keys.first);
  const Index stride = operand.row * size_of(call_.dtype);
  for (Index j = 0; j < keys.count; ++j) pointers_[j] = first + j * stride;
  return {pointers_, keys.count, 0, call_.k};
}

Rows RowBlock::mask(Range rows, Range keys) const {
  return {mask_rows_ + rows.first, rows.count, keys.first, keys.count,
          call_.masking == Masking::queries ? 0 : 1};
}

Sight RowBlock::sight(Range rows, Range keys, const float* levels) const {
  if (call_.masking == Masking::none) return Sight::unchanged;
  // The further below zero a value is, the greater its bits are, and those of a NaN are greater
  // yet.
  const auto extremes = layout_.on(call_.mask_dtype).extremes;
  const auto is_mixed = [](Extremes of) {
    return of.high != 0 && (of.low < bits_of(kFarBelow) || of.high > bits_of(-INFINITY));
  };
  if (is_mixed(extremes(mask({rows.first, 1}, keys), ~0U))) return Sight::changed;
  const auto [low, high] = extremes(mask(rows, keys), ~0U);
  if (high == 0) return Sight::unchanged;
  if (is_mixed({low, high})) return Sight::changed;
  const bool weightless =
      low == bits_of(-INFINITY) || std::all_of(levels + rows.first, levels + rows.end(),
                                               [](float level) { return level > kOrdinary; });
  return weightless ? Sight::hidden : Sight::changed;
}

bool RowBlock::is_tame(const Rows& rows, double factor) const {
  const std::uint32_t largest = layout_.on(call_.dtype).extremes(rows, ~bits_of(-0.F)).high;
  return bits_as<float>(largest) * factor < kTame;
}

bool RowBlock::is_tame(const Heads& operand, Range rows) {
  return is_tame(rows_in(operand, rows), std::max(std::abs(call_.scale), 1.0));
}

bool RowBlock::are_tame(Range keys) {
  return is_tame(keys_in(call_.key, keys), 1) && is_tame(keys_in(call_.value, keys), 1);
}

bool RowBlock::are_unseen_keys_tame() {
  for (Index first = layout_.keys; first < call_.n; first += layout_.block_keys) {
    if (!are_tame({first, std::min(layout_.block_keys, call_.n - first)})) return false;
  }
  return true;
}

void RowBlock::restrict(Floats scores, const Panel& panel, Range keys, Sight sight) const {
  if (call_.causal) {
    layout_.steps.hide(scores, keys.count, panel.vectors, keys.first,
                       positions_ + panel.rows.first);
  }
  if (sight == Sight::changed) {
    layout_.on(call_.mask_dtype).load_turned(mask(panel.rows, keys), 1, true, scores);
  }
}

bool RowBlock::bias_of(Index row, Range keys, Sight sight, float* to) const {
  const Index seen = std::clamp<Index>(end_of_keys({row, 1}) - keys.first, 0, keys.count);
  if (sight == Sight::changed) {
    layout_.on(call_.mask_dtype).load(mask({row, 1}, keys), 1, false, {to, 0});
  } else if (seen < keys.count) {
    std::fill_n(to, seen, 0);
  } else {
    return false;
  }
  std::fill(to + seen, to + keys.count, -INFINITY);
  return true;
}

Lookahead::Lookahead(const Layout& layout, Arena& arena)
    : layout_(layout),
      room_(layout.plan.prefetch ? kMostLines : 0),
      lines_(arena.take<Index>(room_ + kFastestPace)) {}

void Lookahead::add(const Heads& operand, Index offset, Index rows) {
  const Index size = size_of(layout_.call.dtype);
  Index bytes = layout_.call.k * size;
  if (operand.row == layout_.call.k) bytes *= std::exchange(rows, 1);
  Index start = reinterpret_cast<std::intptr_t>(operand.data) + offset * size;
  const Index stride = operand.row * size;
  Index* to = lines_ + count_;
  for (Index* const end = lines_ + room_; rows > 0; --rows, start += stride) {
    for (Index line = start & -kCacheLine; line < start + bytes && to < end; line += kCacheLine) {
      *to++ = line;
    }
  }
  count_ = to - lines_;
}

void Lookahead::add_keys(Index stack, Range keys) {
  const Attention& call = layout_.call;
  for (const Heads* operand : {&call.key, &call.value}) {
    add(*operand, operand->offset(stack / call.kv_heads, stack % call.kv_heads, keys.first),
        keys.count);
  }
}

void Lookahead::add_rows(const Heads& operand, Index stack, Index index) {
  const Attention& call = layout_.call;
  const Index group = call.group();
  const Index first = index * layout_.block_rows / group;
  const Index count = std::min(ceil_div(layout_.block_rows, group), call.m - first);
  for (Index head = stack % call.kv_heads * group, end = head + group; head < end; ++head) {
    add(operand, operand.offset(stack / call.kv_heads, head, first), count);
  }
}

Prefetcher Lookahead::start(Index products, Range rows, Range keys) {
  // In multiply-adds of one vector. Between two turns, a tile of about six rows takes four steps.
  const Index work = products * keys.count * layout_.call.k * ceil_div(rows.count, layout_.lanes);
  const Index work_in_a_turn = Index{24} * layout_.plan.width;
  const Index pace = std::clamp<Index>(ceil_div(count_ * work_in_a_turn, work), 1, kFastestPace);
  if (count_ > 0) std::fill_n(lines_ + count_, pace, lines_[count_ - 1]);  // a last turn is whole
  return {0, lines_, lines_ + count_, pace};
}

}  // namespace gt::attention
