#include "routing/router.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "common/marker.h"
#include "common/scratch.h"
#include "routing/counts.h"
#include "routing/rules.h"

namespace gt {
namespace {

constexpr Index kAlwaysTimed = 64;
constexpr int kTimeEvery = 13;  // a prime, so that it falls out of step with a model's layers

thread_local Bypass last_reason = Bypass::count;
thread_local double audit_seconds_of_turn = 0;  // which are not the contestant's
thread_local double flops_of_timed_miss = 0;    // and of the untimed ones that it stands for
thread_local int weight_of_call = 1;

// A trial's running figures need not be exact. So where several threads call, each writes them only
// now and then, with a call that stands for the others.
int next_weight() {
  constexpr int kWeight = 16;
  thread_local std::uint64_t draws = 0;
  if (calling_threads.load(std::memory_order_relaxed) <= 1) return 1;
  return std::abs(noise(++draws)) * kWeight < 1 ? kWeight : 0;
}

void bypassed(Bypass reason) {
  add(bypasses[number_of_thread() % kCopies][static_cast<int>(reason)], 1);
  last_reason = reason;
}

void uncovered(const char* name) {
  add(uncovered_calls, 1);
  if (const auto tell = on_first_uncovered.exchange(nullptr)) tell(name, last_reason);
}

Index nanoseconds(double seconds) { return static_cast<Index>(seconds * 1e9); }
double flops_of(const Problem& problem) { return operator_of(problem).flops(problem); }

bool covers(const Rule& rule, const Problem& call) {
  const Operator& op = operator_of(call);
  const Axes sizes = op.axes_of(call);
  if (rule.covers) {
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] < rule.covers->low[axis] || sizes[axis] > rule.covers->high[axis])
        return false;
    }
    if (rule.mode.gpu < 0) return true;
  }
  return (rule.covers || sizes == op.axes_of(*rule.problem)) &&
         op.has_strides_of(call, *rule.problem);
}

void route_to_contestant(Route& route, const Problem& call) {
  const Rule& rule = *route.rule;
  if (rule.trial == nullptr) return;
  // In this order: once it cannot change, what is in use is final.
  route.may_be_tried = rule.trial->may_change();
  route.may_give_way = route.may_be_tried && !call.reproducible;
  route.contestant = rule.trial->in_use();
  const CpuKernel* const kernel = rule.contestants[route.contestant].on_cpu;
  route.tuned = route.contestant != 0 && (kernel == nullptr || kernel->code->supports(call));
  route.on_trial = route.may_be_tried && (route.tuned || route.contestant == 0);
}

// Untimed candidates are of no use where no trial may run, so the shape is still a miss.
bool is_stuck(const Rule& rule, const Slot& slot) {
  return !rule.seconds && rule.trial != nullptr && (slot.held || trials_stopped) &&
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
    if (covered || rule->bucket) route.rule = rule;
    if (!covered) continue;
    route_to_contestant(route, call);
    break;
  }
  if (route.rule == nullptr) route.may_be_tried = !slot->held;
  return route;
}

// Those of this thread's generation.
const RuleList& rules_in(Slot& slot, bool deterministic) {
  const RuleList* rules = slot.rules.load(std::memory_order_acquire);
  while (rules->generation > generation_in_use) rules = rules->earlier;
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
    // Not the latest rules: one that has since been revoked still serves an earlier generation. And
    // a deterministic call keeps today's rules of both slots, since either may come to serve it.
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
  route_to_contestant(route, call);
}

Route find(const Problem& call, Mode mode, bool deterministic) {
  Route route = look_up(call, mode, deterministic);
  if (route.tuned) weight_of_call = next_weight();
  if (!route.may_be_tried) return route;
  if (deterministic || route.slot->held || (generation_in_use != kLatest && !trials_paused)) {
    hold(route, call);
  } else if (trials_paused) {
    route.on_trial = route.may_give_way = false;
  } else if (route.on_trial) {
    route.on_trial = route.rule->trial->is_due(route.tuned ? weight_of_call : 1);
  }
  return route;
}

void count_tuned(const Route& route, double seconds, double saved_seconds) {
  Slot& slot = *route.slot;
  if (slot.last.load(std::memory_order_relaxed) != route.rule) slot.last = route.rule;
  Counts& counts = slot.counts.own();
  add(counts.tuned_calls, 1);
  add(counts.tuned_ns, nanoseconds(seconds));
  add(counts.saved_ns, nanoseconds(saved_seconds));
  count_caller();
}

const CpuKernel& kernel_of(const Route& route) {
  static const auto& plain = *new CpuKernel{"plain", plain_kernel()};
  return route.rule != nullptr ? *route.rule->contestants[route.contestant].on_cpu : plain;
}

const char* kernel_name(const Route& route) {
  if (route.rule == nullptr) return kernel_of(route).name.c_str();
  const auto& name = route.rule->contestants[route.contestant].name;
  return name ? name->c_str() : "default";
}

// For a call of a kernel that has given a wrong output.
void drop(const Route& route) {
  bypassed(Bypass::dropped);
  if (route.rule == nullptr) return;
  // No pair of calls could be finished. A dropped challenger simply loses.
  if (route.contestant == route.rule->trial->in_use()) route.rule->trial->stop();
}

bool run(const Route& route, const Problem& call, int threads) {
  const CpuKernel& kernel = kernel_of(route);
  if (route.rule != nullptr && kernel.was_wrong.load(std::memory_order_relaxed)) {
    drop(route);
    return call.reproducible && run(Route{}, call, threads);
  }
  // Where the bits must not change, neither other threads' calls nor earlier ones may choose the
  // kernel.
  const bool may_give_way = route.rule != nullptr && route.may_give_way;
  if (may_give_way && route.rule->not_finite->skips()) {
    bypassed(Bypass::not_finite);
    return false;
  }
  SharedScratch scratch(threads, may_give_way ? OverCap::refuse : OverCap::free_afterwards);
  Mode mode = route.slot != nullptr ? route.slot->mode : Mode{threads};
  mode.reproducible = call.reproducible;
  const double start = now();
  Audited audit;
  try {
    audit = run_audited(kernel, call, mode, scratch, start);
  } catch (const std::bad_alloc&) {
    bypassed(Bypass::no_memory);
    return false;
  } catch (const NotFinite&) {
    if (may_give_way) route.rule->not_finite->met();
    bypassed(Bypass::not_finite);
    return false;
  }
  if (!audit.is_right) {
    drop(route);
    if (!call.reproducible) return false;
    throw std::runtime_error("gemm-tuned: the kernel " + kernel.name +
                             " gave a wrong output, and PyTorch's own would not be reproducible. "
                             "See `gemm-tuned faults`.");
  }
  if (route.rule == nullptr) return true;
  if (route.is_timed) audit_seconds_of_turn = audit.seconds;
  const double seconds = now() - start - audit.seconds;
  const double flops = flops_of(call);
  route.rule->not_finite->passed();
  route.rule->trial->ran(route.contestant, seconds, flops, weight_of_call);
  count_tuned(route, seconds, route.rule->trial->saved_by(route.contestant, seconds, flops));
  return true;
}

// A GPU's time cannot be seen from the host.
double gpu_seconds(const Route& route, const Problem& call) {
  const Rule* rule = route.rule;
  if (rule == nullptr || !rule->seconds) return operator_of(call).guess_gpu_seconds(call);
  return *rule->seconds * flops_of(call) / flops_of(*rule->problem);
}

bool launch(const Route& route, const Problem& call, const Queue& queue) {
  const cuda::Winner& winner = *route.rule->contestants[route.contestant].on_gpu;
  if (const auto reason = winner.launch(as<Gemm>(call), queue)) {
    bypassed(*reason);
    return false;
  }
  Trial& trial = *route.rule->trial;
  const double flops = flops_of(call);
  const double usual = trial.usual_seconds(flops);
  const double seconds = usual > 0 ? usual : gpu_seconds(route, call);
  trial.ran(route.contestant, seconds, flops);
  const Findings found = trial.findings();
  const bool saves = found.in_use == route.contestant && found.speedup > 1;
  count_tuned(route, seconds, saves ? seconds * (found.speedup - 1) : 0);
  return true;
}

void begin_turn(Route& route, const Problem& call, void* stream) {
  const auto turn = route.rule->trial->begin(now(), flops_of(call), stream);
  route.on_trial = turn.has_value();
  if (!turn) return;
  route.contestant = turn->contestant;
  route.tuned = turn->contestant != 0;
  route.is_timed = turn->is_timed;
}

void end_turn(const Route& route, void* stream, bool as_told) {
  route.rule->trial->end(now() - std::exchange(audit_seconds_of_turn, 0), as_told, stream);
}

void time_default(const Route& route, std::int64_t spent_ns) {
  // It is compared with our best pace, so a neighbour's busy second must not raise it.
  constexpr double kCreep = 1.001;
  Slot& slot = *route.slot;
  Counts& counts = slot.counts.own();
  add(route.rule != nullptr ? counts.default_ns : counts.missed_ns, spent_ns);
  count_caller();
  if (const double flops = std::exchange(flops_of_timed_miss, 0); flops > 0) {
    const double cost = static_cast<double>(spent_ns) * 1e-9 / flops;
    const double before = slot.missed_cost.load(std::memory_order_relaxed);
    slot.missed_cost.store(before > 0 ? std::min(cost, before * kCreep) : cost,
                           std::memory_order_relaxed);
  }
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
  Counts& counts = slot.counts.own();
  if (route.on_trial) add(counts.trial_calls, 1);
  const Index calls = (route.rule != nullptr ? counts.default_calls : counts.missed_calls)++;
  const int weight = calls < kAlwaysTimed ? 1 : (calls % kTimeEvery == 0 ? kTimeEvery : 0);
  const bool is_timed_miss = route.rule == nullptr && weight > 0;
  if (is_timed_miss) remember_miss(slot, call);
  flops_of_timed_miss = is_timed_miss ? flops_of(call) * weight : 0;
  if (slot.mode.gpu < 0) return weight;
  time_default(route, nanoseconds(gpu_seconds(route, call)));
  return 0;
}

}  // namespace

bool is_miss(Slot& slot, const Problem& problem) {
  return route_by(*slot.rules.load(), &slot, problem).rule == nullptr;
}

const Api& router_api(bool reproducible, bool precision_high) {
  static constexpr auto kWith = [](decltype(Api::uncovered) counter, bool is_high) {
    return Api{find,          run,          launch,   begin_turn,  end_turn,  hold,
               count_default, time_default, bypassed, kernel_name, is_paused, &was_ever_paused,
               counter,       is_high};
  };
  static constexpr std::array kApis{kWith(nullptr, false), kWith(uncovered, false),
                                    kWith(nullptr, true)};
  return kApis[reproducible ? 1 : precision_high ? 2 : 0];
}

}  // namespace gt
