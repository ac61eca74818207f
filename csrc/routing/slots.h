// The process's table of shapes. A slot stands for one bucket, and holds its rules and its counts.
//
// Calls take no lock. A slot is added once and never removed, and its rules are an immutable list
// that is swapped whole. Rules and kernels are never freed, since a call may still be running on
// one.
//
// A program that varies sizes which its buckets do not round soon crowds a wide bucket, in which
// all sizes are rounded. That one then stands for them all.
#pragma once

#include <atomic>
#include <vector>

#include "ops/operators.h"

namespace gt {

using Counter = std::atomic<Index>;
inline void add(Counter& counter, Index amount) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

// Threads that serve side by side would slow each other down by writing to one cache line. So each
// has a number, by which it picks its own copy of a count.
constexpr std::size_t kCopies = 64;
inline std::atomic<std::size_t> calling_threads{0};
inline std::size_t number_of_thread() {
  thread_local std::size_t from_one = 0;
  if (from_one == 0) [[unlikely]]
    from_one = ++calling_threads;
  return from_one - 1;
}

struct alignas(kCacheLine) Counts {
  Counter missed_calls{0}, missed_ns{0}, tuned_calls{0}, tuned_ns{0}, default_calls{0},
      default_ns{0}, saved_ns{0};
  Counter trial_calls{0};  // of the default calls
};

// One slot's. It gets copies only once a second thread has called it often.
class SpreadCounts {
 public:
  Counts& own() {
    const std::size_t number = number_of_thread();
    if (auto* const copies = copies_.load(std::memory_order_acquire))
      return (*copies)[number % kCopies];
    if (last_thread_.load(std::memory_order_relaxed) != number) change_hands(number);
    return first_;
  }
  [[nodiscard]] Index sum(Counter Counts::* count) const;
  void reset();

 private:
  void change_hands(std::size_t number);

  Counts first_;
  std::atomic<std::array<Counts, kCopies>*> copies_{nullptr};
  std::atomic<std::size_t> last_thread_{0};
  Counter changes_{0};
};

struct Rule;

struct RuleList : std::vector<const Rule*> {
  Index generation = 0;  // in which it took the place of the earlier list
  const RuleList* earlier = nullptr;
};

struct Slot {
  Key key{};
  Mode mode;
  Axes low{};
  std::atomic<const RuleList*> rules{nullptr};
  // What `rules` was at the first call under deterministic algorithms.
  std::atomic<const RuleList*> kept{nullptr};
  std::atomic<const Problem*> missed{nullptr};
  std::atomic<const Rule*> last{nullptr};
  std::atomic<bool> held{false};     // no trial may change its kernel
  std::atomic<Slot*> wide{nullptr};  // set at the first miss
  Counter crowd{0};                  // the slots that have missed with this one as their wide one
  // The default's seconds for each operation on a miss, when nothing is in its way: a recent low.
  std::atomic<double> missed_cost{0};
  SpreadCounts counts{};

  // Of a wide bucket.
  [[nodiscard]] bool stands_for_all() const { return crowd > kCrowd || !rules.load()->empty(); }

 private:
  static constexpr Index kCrowd = 6;
};

// Null if there is none and `create` is false, or if the table is full.
Slot* slot_for(const Bucket& bucket, const Mode& mode, bool create);
// Ids go from 0 up to this, in the order the slots were added.
std::size_t shape_count();
// Null while another thread is still adding it.
Slot* slot_at(std::size_t id);

}  // namespace gt
