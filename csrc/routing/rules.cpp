#include "routing/rules.h"

#include <algorithm>
#include <map>
#include <random>
#include <type_traits>
#include <utility>

#include "common/marker.h"
#include "cuda/timer.h"

namespace gt {
namespace {

struct Judged {
  const Rule* rule;
  Findings taken;
};

// One change between paused and not.
struct Switch {
  bool paused;
  Index generation;
  const Switch* earlier;
};

// None of these is ever destroyed: a call may come while the process exits.
Counter latest_generation{0};
std::atomic<const Switch*> latest_switch{nullptr};
Allowance allowance(now());
static_assert(std::is_trivially_destructible_v<Allowance>);

std::vector<Judged>& judged() {
  static auto& all = *new std::vector<Judged>;
  return all;
}

std::string path_of(const std::string& name, const std::vector<Library>& libraries) {
  const auto found = std::find_if(libraries.begin(), libraries.end(),
                                  [&](const Library& library) { return library.name == name; });
  return found != libraries.end() ? found->path : "";
}

Contestant on_cpu(const std::string& name, const std::vector<Library>& libraries) {
  static auto& kernels = *new std::map<std::string, CpuKernel>;
  CpuKernel& kernel = kernels[name + path_of(name, libraries)];
  if (!kernel.code) {
    kernel.name = name;
    kernel.code = Backends(libraries).prepare(name);
  }
  return {name, &kernel};
}

Contestant on_gpu(const std::string& name, const Rule& rule) {
  static auto& winners = *new std::map<std::pair<std::string, int>, cuda::Winner>;
  const auto place =
      winners.try_emplace({name + rule.key, rule.mode.gpu}, name, rule.mode, rule.code);
  return {name, nullptr, &place.first->second};
}

std::unique_ptr<Timer> timer_for(const Rule& rule) {
  if (rule.mode.gpu < 0) return std::make_unique<HostTimer>();
  std::vector<const cuda::Winner*> winners;
  winners.reserve(rule.contestants.size());
  for (const Contestant& each : rule.contestants) winners.push_back(each.on_gpu);
  return std::make_unique<cuda::EventTimer>(std::move(winners), rule.mode.gpu);
}

void prepare(Rule& rule, const std::vector<Library>& libraries) {
  static std::minstd_rand seeds{std::random_device{}()};
  const bool is_on_gpu = rule.mode.gpu >= 0;
  const Backends backends(libraries);
  const auto is_ours = [&](const std::string& name) {
    return is_on_gpu || backends.traits(name).origin == Origin::ours;
  };
  const auto enter = [&](const std::string& name) {
    rule.contestants.push_back(is_on_gpu ? on_gpu(name, rule) : on_cpu(name, libraries));
  };
  // Another library may have matched the plain kernel's bits on some values, but has no such order.
  if (rule.mode.reproducible && rule.winner && !is_ours(*rule.winner)) rule.winner.reset();
  rule.contestants = {Contestant{}};
  if (rule.winner) enter(*rule.winner);
  for (const std::string& name : rule.trials) {
    if (rule.margin && name != rule.winner && is_ours(name)) enter(name);
  }
  if (rule.contestants.size() == 1) return;
  Findings start{rule.winner ? 1 : 0, 0, rule.speedup};
  const double flops = operator_of(*rule.problem).flops(*rule.problem);
  if (rule.seconds && flops > 0) start.default_cost = *rule.seconds * rule.speedup / flops;
  rule.trial = new Trial(static_cast<int>(rule.contestants.size()), start, rule.margin.value_or(1),
                         allowance, timer_for(rule), seeds());
  if (!rule.margin) rule.trial->stop();
  rule.not_finite = new BackOff;
}

// Rules with the same identity act alike. The key stands for the problem and the mode.
std::string identity_of(const Rule& rule, const std::vector<Library>& libraries) {
  const std::string winner = rule.winner.value_or("");
  std::string identity = rule.key + " " + winner + path_of(winner, libraries);
  for (const std::string& name : rule.trials) identity += " " + name;
  const auto append = [&](const auto&... fields) {
    (identity.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  };
  append(reinterpret_cast<std::intptr_t>(rule.slot), rule.covers.value_or(Span{}),
         rule.bucket.has_value(), operator_of(*rule.problem).axes_of(*rule.problem), rule.created,
         rule.margin.value_or(0));
  return identity;
}

// So that staging the same rule again costs no memory, and its trial goes on where it was.
const Rule* lasting(Rule rule, const std::vector<Library>& libraries) {
  static auto& rules = *new std::multimap<std::string, Rule>;
  const std::string identity = identity_of(rule, libraries);
  for (auto [each, end] = rules.equal_range(identity); each != end; ++each) {
    const Problem& known = *each->second.problem;
    if (operator_of(known).has_strides_of(known, *rule.problem)) return &each->second;
  }
  prepare(rule, libraries);
  const Rule* kept = &rules.emplace(identity, std::move(rule))->second;
  if (kept->trial != nullptr) judged().push_back({kept, kept->trial->findings()});
  return kept;
}

LiveVerdict verdict_of(const Rule& rule, const Findings& found) {
  LiveVerdict verdict{
      rule.key, rule.created, rule.contestants[found.in_use].name, found.speedup, {}, found.pairs,
      {}};
  if (found.default_cost) {
    verdict.default_seconds = *found.default_cost * operator_of(*rule.problem).flops(*rule.problem);
  }
  for (int place = 1; place <= found.judged; ++place) {
    const auto& name = rule.contestants[place].name;
    if (place != found.in_use && name) verdict.beaten.push_back(*name);
  }
  return verdict;
}

}  // namespace

const Rule* stage(Rule rule, const std::vector<Library>& libraries) {
  const Operator& op = operator_of(*rule.problem);
  auto bucket = op.bucket_of(*rule.problem, rule.mode, false);
  if (bucket && rule.bucket && bucket->low != rule.bucket->low) {
    bucket = op.bucket_of(*rule.problem, rule.mode, true);
  }
  rule.slot = bucket ? slot_for(*bucket, rule.mode, true) : nullptr;
  return rule.slot != nullptr ? lasting(std::move(rule), libraries) : nullptr;
}

void publish(const std::vector<const Rule*>& added, const std::vector<const Rule*>& removed) {
  std::map<Slot*, RuleList> lists;
  const auto list_of = [&](const Rule* rule) -> RuleList& {
    return lists.try_emplace(rule->slot, *rule->slot->rules.load()).first->second;
  };
  for (const Rule* rule : removed) {
    RuleList& list = list_of(rule);
    list.erase(std::remove(list.begin(), list.end(), rule), list.end());
  }
  for (const Rule* rule : added) {
    RuleList& list = list_of(rule);
    if (std::find(list.begin(), list.end(), rule) != list.end()) continue;
    list.insert(rule->covers ? list.end() : list.begin(), rule);  // an exact result goes first
  }
  for (const auto& [slot, list] : lists) {
    slot->rules = new RuleList{list, latest_generation + 1, slot->rules};
  }
  ++latest_generation;
}

Index generation() { return std::min(generation_in_use, latest_generation.load()); }
Index use_generation(Index generation) {
  return std::exchange(generation_in_use, std::max<Index>(generation, 0));
}

void set_paused(bool paused) {
  const Switch* const latest = latest_switch;
  if (paused == (latest != nullptr && latest->paused)) return;
  was_ever_paused = true;
  latest_switch = new Switch{paused, latest_generation + 1, latest};
  ++latest_generation;
}

bool is_paused() {
  const Switch* each = latest_switch.load(std::memory_order_acquire);
  while (each != nullptr && each->generation > generation_in_use) each = each->earlier;
  return each != nullptr && each->paused;
}

void stop_trials() {
  trials_stopped = true;
  for (const Judged& each : judged()) each.rule->trial->stop();
}

double trial_seconds() { return allowance.spent(); }

std::vector<LiveVerdict> take_verdicts(std::size_t most, bool figures_too) {
  std::vector<LiveVerdict> verdicts;
  for (auto& [rule, taken] : judged()) {
    if (verdicts.size() == most) break;
    const Findings found = rule->trial->findings();
    if (found.in_use == taken.in_use && found.judged == taken.judged &&
        (!figures_too || found.speedup == taken.speedup)) {
      continue;
    }
    taken = found;
    verdicts.push_back(verdict_of(*rule, found));
  }
  return verdicts;
}

}  // namespace gt
