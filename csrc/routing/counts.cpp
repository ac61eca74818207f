#include "routing/counts.h"

#include <algorithm>
#include <ctime>

#include "routing/router.h"
#include "routing/rules.h"

namespace gt {
namespace {

Counter callers{0};
Counter caller_ns{0};
Counter caller_running_ns{0};

Index nanoseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return Index{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

template <class Body>
void each_slot(const Body& body) {
  for (std::size_t id = 0; id < shape_count(); ++id) {
    if (Slot* slot = slot_at(id)) body(*slot);
  }
}

double seconds(Index nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

// Whether the slot's first miss still has no rule, and no wide bucket has taken over.
bool is_untuned(Slot& slot) {
  const Problem* missed = slot.missed;
  const Slot* wide = slot.wide;
  const bool replaced = wide != nullptr && wide != &slot && wide->stands_for_all();
  return missed != nullptr && !replaced && is_miss(slot, *missed);
}

bool is_on_trial(const Slot& slot) {
  const RuleList& rules = *slot.rules;
  return std::any_of(rules.begin(), rules.end(), [](const Rule* rule) {
    return rule->trial != nullptr && !rule->trial->is_watching();
  });
}

std::optional<double> least_saved_seconds(const Slot& slot) {
  const Rule* last = slot.last;
  // A GPU works beside the program, and the reproducible mode's default is not PyTorch's kernel.
  if (last == nullptr || slot.mode.gpu >= 0 || slot.mode.reproducible) return std::nullopt;
  const auto speedup = last->trial->least_speedup();
  if (!speedup) return std::nullopt;
  // The guess was made call by call, so it remembers earlier kernels that gained less.
  return std::min(seconds(slot.counts.sum(&Counts::saved_ns)),
                  seconds(slot.counts.sum(&Counts::tuned_ns)) * (*speedup - 1));
}

double gain_at_precision_high(const Slot& slot) {
  const RuleList& rules = *slot.rules;
  const Problem* const problem = rules.empty() ? slot.missed.load() : rules.front()->problem.get();
  if (problem == nullptr || slot.mode.gpu >= 0 || slot.mode.reproducible) return 0;
  return operator_of(*problem).gain_at_precision_high(*problem);
}

}  // namespace

std::vector<Tally> tallies(std::size_t first, std::size_t count) {
  std::vector<Tally> some;
  for (std::size_t id = first; id < std::min(first + count, shape_count()); ++id) {
    Slot* const slot = slot_at(id);
    if (slot == nullptr || slot->counts.sum(&Counts::missed_calls) +
                                   slot->counts.sum(&Counts::tuned_calls) +
                                   slot->counts.sum(&Counts::default_calls) ==
                               0) {
      continue;
    }
    const bool untuned = is_untuned(*slot);  // first, so that an untuned shape has its problem
    const Problem* missed = slot->missed;
    const Rule* last = slot->last;
    some.push_back(
        {id, missed != nullptr ? operator_of(*missed).copy(*missed) : nullptr, slot->mode,
         slot->low, slot->key.high, untuned, slot->held, is_on_trial(*slot),
         slot->counts.sum(&Counts::missed_calls), seconds(slot->counts.sum(&Counts::missed_ns)),
         slot->counts.sum(&Counts::tuned_calls), seconds(slot->counts.sum(&Counts::tuned_ns)),
         seconds(slot->counts.sum(&Counts::default_ns)), least_saved_seconds(*slot),
         last != nullptr ? last->key : "", slot->missed_cost, gain_at_precision_high(*slot)});
  }
  return some;
}

std::vector<std::size_t> untuned_shapes(int gpu) {
  std::vector<std::pair<Index, std::size_t>> costs;
  for (std::size_t id = 0; id < shape_count(); ++id) {
    Slot* const slot = slot_at(id);
    if (slot != nullptr && slot->counts.sum(&Counts::missed_calls) > 0 && slot->mode.gpu == gpu &&
        is_untuned(*slot)) {
      costs.emplace_back(-slot->counts.sum(&Counts::missed_ns), id);
    }
  }
  std::sort(costs.begin(), costs.end());
  std::vector<std::size_t> ids(costs.size());
  std::transform(costs.begin(), costs.end(), ids.begin(), [](auto cost) { return cost.second; });
  return ids;
}

std::array<Index, static_cast<int>(Bypass::count)> bypass_counts() {
  std::array<Index, static_cast<int>(Bypass::count)> counts{};
  for (const Bypasses& copy : bypasses) {
    for (std::size_t reason = 0; reason < counts.size(); ++reason) counts[reason] += copy[reason];
  }
  each_slot([&](const Slot& slot) {
    const Index default_calls = slot.counts.sum(&Counts::default_calls);
    const Index on_trial = std::min(slot.counts.sum(&Counts::trial_calls), default_calls);
    counts[static_cast<int>(Bypass::untuned)] += slot.counts.sum(&Counts::missed_calls);
    counts[static_cast<int>(Bypass::default_wins)] += default_calls - on_trial;
    counts[static_cast<int>(Bypass::on_trial)] += on_trial;
  });
  return counts;
}

Totals totals() {
  Totals sum;
  each_slot([&](const Slot& slot) {
    sum.tuned_calls += slot.counts.sum(&Counts::tuned_calls);
    sum.default_calls +=
        slot.counts.sum(&Counts::missed_calls) + slot.counts.sum(&Counts::default_calls);
    sum.tuned_seconds += seconds(slot.counts.sum(&Counts::tuned_ns));
    sum.default_seconds += seconds(slot.counts.sum(&Counts::missed_ns)) +
                           seconds(slot.counts.sum(&Counts::default_ns));
    sum.guessed_saved_seconds += seconds(slot.counts.sum(&Counts::saved_ns));
    if (const auto least = least_saved_seconds(slot)) {
      sum.least_saved_seconds += *least;
      sum.measured_seconds += seconds(slot.counts.sum(&Counts::tuned_ns));
    }
    if (slot.mode.gpu >= 0 && slot.counts.sum(&Counts::tuned_calls) +
                                      slot.counts.sum(&Counts::missed_calls) +
                                      slot.counts.sum(&Counts::default_calls) >
                                  0) {
      sum.has_gpu_calls = true;
    }
  });
  sum.callers = callers;
  sum.caller_seconds = seconds(caller_ns);
  sum.caller_running_seconds = seconds(caller_running_ns);
  return sum;
}

void count_first_call_in_period() {
  thread_local Index then = 0;
  thread_local Index running_then = 0;
  const Index now = nanoseconds_on(CLOCK_MONOTONIC);
  const Index running = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
  if (period_of_last_call >= 0) {
    add(caller_ns, now - then);
    add(caller_running_ns, running - running_then);
  }
  then = now;
  running_then = running;
  period_of_last_call = period;
  add(callers, 1);
}

void reset_counts() {
  for (Bypasses& copy : bypasses) {
    for (Counter& counter : copy) counter = 0;
  }
  uncovered_calls = 0;
  reset_audit_totals();
  callers = caller_ns = caller_running_ns = 0;
  period_of_last_call = -1;  // after a fork, the thread's own clock starts again
  each_slot([](Slot& slot) {
    slot.counts.reset();
    slot.kept = nullptr;
  });
}

}  // namespace gt
