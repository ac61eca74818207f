#include "routing/router.h"

#include <algorithm>

#include "backends/built_in.h"
#include "backends/shared_scratch.h"
#include "routing/rules.h"
#include "tuner/marker.h"

namespace gt {
namespace {

constexpr Index kAlwaysTimed = 64;
constexpr int kTimeEvery = 13;  // a prime, so that it falls out of step with a model's layers

thread_local Bypass last_reason = Bypass::count;

void bypassed(Bypass reason) {
  add(bypasses[static_cast<int>(reason)], 1);
  last_reason = reason;
}

void uncovered(const char* name) {
  add(uncovered_calls, 1);
  if (const auto tell = on_first_uncovered.exchange(nullptr)) tell(name, last_reason);
}

Index nanoseconds(double seconds) { return static_cast<Index>(seconds * 1e9); }
double flops_of(const Problem& problem) { return operator_of(problem).flops(problem); }

bool covers(const Rule& rule, const Problem& call) {
  const Sizes sizes = call.sizes();
  if (rule.ranged) {
    for (int axis = 0; axis < 4; ++axis) {
      if (sizes[axis] < rule.low[axis] || sizes[axis] > rule.high[axis]) return false;
    }
    if (rule.mode.gpu < 0) return true;
  }
  return (rule.ranged || sizes == rule.problem->sizes()) &&
         operator_of(call).has_strides_of(call, *rule.problem);
}

bool trials_go_on(const Slot& slot) { return !slot.held && !trials_stopped; }

void route_on_gpu(Route& route) {
  const cuda::Trial* trial = route.rule->gpu_trial;
  route.may_be_tried = route.on_trial =
      trial != nullptr && !trial->is_over() && trials_go_on(*route.slot);
  route.winner = trial != nullptr ? trial->best() : route.rule->on_gpu;
  route.tuned = route.winner != nullptr;
}

void route_on_cpu(Route& route, const Problem& call) {
  const Rule& rule = *route.rule;
  if (rule.trial == nullptr) return;
  // In this order: once it cannot change, what is in use is final.
  route.may_be_tried = rule.trial->may_change();
  route.may_give_way = route.may_be_tried && !call.reproducible;
  route.contestant = rule.trial->in_use();
  route.tuned = route.contestant != 0 && rule.kernels[route.contestant]->supports(call);
  route.on_trial = route.may_be_tried && (route.tuned || route.contestant == 0);
}

// Untimed candidates are of no use where no trial may run, so the shape is still a miss.
bool is_stuck(const Rule& rule, const Slot& slot) {
  return rule.seconds == 0 && rule.trial != nullptr && !trials_go_on(slot) &&
         rule.trial->in_use() == 0;
}

Route route_by(const RuleList& rules, Slot* slot, const Problem& call) {
  Route route{slot};
  for (const Rule* rule : rules) {
    if (is_stuck(*rule, *slot)) {
      route.is_stuck = true;
      continue;
    }
    const bool covered = covers(*rule, call);
    if (covered || rule->is_for_bucket) route.rule = rule;
    if (!covered) continue;
    if (rule->mode.gpu >= 0) {
      route_on_gpu(route);
    } else {
      route_on_cpu(route, call);
    }
    break;
  }
  if (route.rule == nullptr) route.may_be_tried = !slot->held;
  return route;
}

// Those of this thread's edition.
const RuleList& rules_in(Slot& slot, bool deterministic) {
  const RuleList* rules = slot.rules.load(std::memory_order_acquire);
  while (rules->edition > edition_in_use) rules = rules->earlier;
  if (deterministic) {
    const RuleList* kept = slot.kept.load(std::memory_order_acquire);
    if (kept != nullptr || !slot.kept.compare_exchange_strong(kept, rules)) rules = kept;
  }
  return *rules;
}

Route route_in(Slot& slot, const Problem& call, bool deterministic) {
  return route_by(rules_in(slot, deterministic), &slot, call);
}

Route look_up(const Problem& call, const Mode& mode, bool deterministic) {
  const Operator& op = operator_of(call);
  const auto bucket = op.bucket_of(call, mode, false);
  if (!bucket) {
    bypassed(Bypass::layout);
    return {};
  }
  Slot* slot = slot_for(*bucket, mode, mode.gpu >= 0);
  const Route route = slot != nullptr ? route_in(*slot, call, deterministic) : Route{};
  if (route.rule != nullptr || route.is_stuck) return route;

  Slot* wide = slot != nullptr ? slot->wide.load() : nullptr;
  if (wide == nullptr && mode.gpu < 0) {
    wide = slot_for(op.bucket_of(call, mode, true).value_or(*bucket), mode, true);
    if (wide != nullptr && !wide->stands_for_all()) {
      slot = slot_for(*bucket, mode, true);
      if (slot != nullptr && slot->wide.exchange(wide) == nullptr) add(wide->crowd, 1);
    }
  }
  if (wide != nullptr) {
    // Not the latest rules: one that has since been revoked still serves an earlier edition. And a
    // deterministic call keeps today's rules of both slots, since either may come to serve it.
    const RuleList& rules = rules_in(*wide, deterministic);
    if (!rules.empty() || wide->stands_for_all()) return route_by(rules, wide, call);
  }
  if (slot == nullptr) bypassed(Bypass::too_many_shapes);
  return slot != nullptr && slot != route.slot ? route_in(*slot, call, deterministic) : route;
}

void hold(Route& route, const Problem& call) {
  route.slot->held = true;
  route.on_trial = route.may_be_tried = route.may_give_way = false;
  if (route.rule == nullptr || route.rule->trial == nullptr) return;
  route.rule->trial->stop();
  route_on_cpu(route, call);
}

Route find(const Problem& call, Mode mode, bool deterministic) {
  Route route = look_up(call, mode, deterministic);
  if (!route.may_be_tried) return route;
  if (deterministic || edition_in_use != kLatest || route.slot->held) {
    hold(route, call);
  } else if (route.on_trial && mode.gpu < 0) {
    route.on_trial = route.rule->trial->is_due();
  }
  return route;
}

void count_tuned(const Route& route, double seconds, double saved_seconds) {
  route.slot->last.store(route.rule, std::memory_order_release);
  add(route.slot->tuned_calls, 1);
  add(route.slot->tuned_ns, nanoseconds(seconds));
  add(route.slot->saved_ns, nanoseconds(saved_seconds));
}

bool run(const Route& route, const Problem& call, int threads) {
  static const Kernel* const plain = plain_kernel().release();
  // Where the bits must not change, neither other threads' calls nor earlier ones may choose the
  // kernel.
  const bool may_give_way = route.rule != nullptr && route.may_give_way;
  if (may_give_way && route.rule->not_finite->skips()) {
    bypassed(Bypass::not_finite);
    return false;
  }
  SharedScratch scratch(threads, may_give_way ? OverCap::refuse : OverCap::free_afterwards);
  const double start = now();
  try {
    (route.rule != nullptr ? route.rule->kernels[route.contestant] : plain)
        ->run(call, threads, scratch);
  } catch (const std::bad_alloc&) {
    bypassed(Bypass::no_memory);
    return false;
  } catch (const NotFinite&) {
    if (may_give_way) route.rule->not_finite->met();
    bypassed(Bypass::not_finite);
    return false;
  }
  if (route.rule == nullptr) return true;
  const double seconds = now() - start;
  const double flops = flops_of(call);
  route.rule->not_finite->passed();
  route.rule->trial->ran(route.contestant, seconds, flops);
  count_tuned(route, seconds, route.rule->trial->saved_by(route.contestant, seconds, flops));
  return true;
}

// A GPU's time cannot be seen from the host.
double gpu_seconds(const Route& route, const Problem& call) {
  const Rule* rule = route.rule;
  if (rule == nullptr || rule->gpu_trial != nullptr)
    return operator_of(call).guess_gpu_seconds(call);
  return rule->seconds * flops_of(call) / flops_of(*rule->problem);
}

bool launch(const Route& route, const Problem& call, const Queue& queue) {
  if (const auto reason = route.winner->launch(as_gemm(call), queue)) {
    bypassed(*reason);
    return false;
  }
  const cuda::Trial* trial = route.rule->gpu_trial;
  const bool is_measured = trial != nullptr && trial->best() == route.winner;
  const double seconds =
      is_measured ? trial->seconds_per_flop() * flops_of(call) : gpu_seconds(route, call);
  const double speedup = is_measured ? trial->speedup() : route.rule->speedup;
  count_tuned(route, seconds, seconds * std::max(speedup - 1, 0.0));
  return true;
}

void begin_turn(Route& route, const Problem& call, void* stream) {
  if (Trial* trial = route.rule->trial) {
    route.started = now();
    const auto contestant = trial->begin(route.started, flops_of(call));
    route.on_trial = route.is_timed = contestant.has_value();
    if (!contestant) return;
    route.contestant = *contestant;
    route.tuned = *contestant != 0;
  } else if (trials_go_on(*route.slot)) {
    const auto turn =
        route.rule->gpu_trial->next_turn(flops_of(call), static_cast<cuda::Stream>(stream));
    route.winner = turn.winner;
    route.tuned = turn.winner != nullptr;
    route.timing = turn.timing;
    route.is_timed = turn.timing != nullptr;
  }
}

void end_turn(const Route& route, const Problem& call, void* stream, bool as_told) {
  if (route.timing != nullptr)
    return route.timing->close(static_cast<cuda::Stream>(stream), as_told);
  const double end = now();
  route.rule->trial->end(end, as_told ? std::optional(end - route.started) : std::nullopt,
                         flops_of(call));
}

void time_default(const Route& route, std::int64_t spent_ns) {
  add(route.rule != nullptr ? route.slot->default_ns : route.slot->missed_ns, spent_ns);
}

// A shape that was tuned by name answers for no other, so another takes its place as the slot's
// miss.
void remember_miss(Slot& slot, const Problem& call) {
  const Problem* known = slot.missed.load(std::memory_order_acquire);
  if (known != nullptr && (is_miss(slot, *known) || !is_miss(slot, call))) return;
  try {
    slot.missed = (new std::shared_ptr<Problem>(operator_of(call).copy(call)))->get();
  } catch (const std::bad_alloc&) {
    return;  // a later call tries again
  }
}

int count_default(const Route& route, const Problem& call) {
  Slot& slot = *route.slot;
  if (route.on_trial) add(slot.trial_calls, 1);
  const Index calls = (route.rule != nullptr ? slot.default_calls : slot.missed_calls)++;
  const int weight = calls < kAlwaysTimed ? 1 : (calls % kTimeEvery == 0 ? kTimeEvery : 0);
  if (route.rule == nullptr && weight > 0) remember_miss(slot, call);
  if (slot.mode.gpu < 0) return weight;
  time_default(route, nanoseconds(gpu_seconds(route, call)));
  return 0;
}

}  // namespace

bool is_miss(Slot& slot, const Problem& problem) {
  return route_by(*slot.rules.load(), &slot, problem).rule == nullptr;
}

const Api& router_api(bool reproducible) {
  static constexpr auto kWith = [](decltype(Api::uncovered) counter) {
    return Api{find, run,           launch,       begin_turn, end_turn,
               hold, count_default, time_default, bypassed,   counter};
  };
  static constexpr std::array kApis{kWith(nullptr), kWith(uncovered)};
  return kApis[reproducible ? 1 : 0];
}

}  // namespace gt
