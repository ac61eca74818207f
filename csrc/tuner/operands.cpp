#include "tuner/operands.h"

#include "common/parallel.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/numbers.h"

namespace gt {
namespace {

// Copying values is far cheaper than making them, so they repeat after this many. It is a prime:
// no slip by whole rows, tiles or blocks comes to a multiple of it.
constexpr Index kPeriod = 65521;

template <class T, class Make>
void fill(const Guarded& memory, std::uint64_t seed, const Make& make) {
  auto* values = reinterpret_cast<T*>(memory.data());
  const Index count = memory.bytes() / Index{sizeof(T)};
  for (Index i = 0; i < std::min(count, kPeriod); ++i) values[i] = make(noise((seed << 56U) + i));
  for (Index first = kPeriod; first < count; first += kPeriod) {
    std::copy_n(values, std::min(kPeriod, count - first), values + first);
  }
  memory.seal();
}

void fill(const Guarded& memory, const Operand& operand, std::uint64_t seed) {
  if (is_integer(operand.dtype)) {
    return fill<std::uint8_t>(memory, seed,
                              [](double value) { return static_cast<int>((value + 1) * 128); });
  }
  with_type(operand.dtype, [&](auto type) {
    using T = decltype(type);
    fill<T>(memory, seed, [&](double value) {
      return narrow<T>(static_cast<Acc<T>>(value * operand.magnitude));
    });
  });
}

}  // namespace

Operands::Operands(const Problem& layout, Flush flush)
    : problem_(operator_of(layout).copy(layout)), flush_(flush) {
  for (const Operand& operand : operator_of(layout).operands_of(*problem_)) {
    const Guarded& memory =
        (operand.is_output ? outputs_ : inputs_).emplace_back(operand.bytes, flush);
    if (!operand.is_output) fill(memory, operand, inputs_.size());
    *operand.address = memory.data();
  }
}

bool Operands::slack_is_untouched() const {
  return std::all_of(outputs_.begin(), outputs_.end(),
                     [](const Guarded& output) { return output.slack_is_untouched(); });
}

Rotation::Rotation(const Operands& source, Index bytes, int threads)
    : problem_(operator_of(source.problem()).copy(source.problem())),
      operands_(operator_of(*problem_).operands_of(*problem_)) {
  const auto is_output = [](const Operand& operand) { return operand.is_output; };
  operands_.erase(std::remove_if(operands_.begin(), operands_.end(), is_output), operands_.end());
  // torch aligns to a cache line, not to a page, so each operand is set off by one more line.
  const auto room = [](Index extent) { return round_up(extent, kCacheLine) + kCacheLine; };
  Index stride = 0;
  for (const Operand& operand : operands_) stride += room(operand.bytes);
  if (bytes <= stride) return;
  stride_ = stride;
  copies_ = std::min(ceil_div(bytes, stride), kMostCopies);
  char* const start = memory_.emplace(copies_ * stride_, Flush::start).data();
  char* at = start;
  for (const Operand& operand : operands_) {
    *operand.address = std::memcpy(at + kCacheLine, *operand.address, operand.bytes);
    at += room(operand.bytes);
  }
  parallel(threads, threads, [&](Index thread) {
    for (Index copy = 1 + thread; copy < copies_; copy += threads)
      std::memcpy(start + copy * stride_, start, stride_);
  });
}

const Problem& Rotation::copy(Index index) {
  for (const Operand& operand : operands_) {
    *operand.address = static_cast<char*>(*operand.address) + (index - shown_) * stride_;
  }
  shown_ = index;
  return *problem_;
}

std::shared_ptr<Problem> part_of(const Problem& whole, double share) {
  const Operator& op = operator_of(whole);
  std::shared_ptr<Problem> part = op.copy(whole);
  double left = share;
  for (const auto& [size, unit, least] : op.cuts_of(*part)) {
    const double wanted = static_cast<double>(*size) * left;
    *size = std::min(*size, round_up(std::max(static_cast<Index>(std::ceil(wanted)), least), unit));
    left = std::min(1.0, wanted / static_cast<double>(*size));
  }
  return part;
}

}  // namespace gt
