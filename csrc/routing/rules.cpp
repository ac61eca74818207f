#include "routing/rules.h"

#include <algorithm>
#include <map>
#include <random>
#include <type_traits>
#include <utility>

#include "tuner/marker.h"

namespace gt {
namespace {

struct Judged {
  const Rule* rule;
  Findings taken;
};

// None of these is ever destroyed: a call may come while the process exits.
Counter latest_edition{0};
Allowance allowance(now());
static_assert(std::is_trivially_destructible_v<Allowance>);

std::vector<Judged>& judged() {
  static auto& all = *new std::vector<Judged>;
  return all;
}

Findings findings_of(const Rule& rule) {
  return rule.trial != nullptr ? rule.trial->findings() : rule.gpu_trial->findings();
}

std::string path_of(const std::string& name, const std::vector<Library>& libraries) {
  const auto found = std::find_if(libraries.begin(), libraries.end(),
                                  [&](const Library& library) { return library.name == name; });
  return found != libraries.end() ? found->path : "";
}

void prepare_on_cpu(Rule& rule, const std::vector<Library>& libraries) {
  static auto& kernels = *new std::map<std::string, std::unique_ptr<Kernel>>;
  static std::minstd_rand seeds{std::random_device{}()};
  const Backends backends(libraries);
  // Another library may have matched the plain kernel's bits on some values, but has no such order.
  if (rule.mode.reproducible && backends.traits(rule.winner).origin != Origin::ours)
    rule.winner.clear();
  if (!rule.winner.empty()) rule.contestants.push_back(rule.winner);
  for (const std::string& name : rule.trials) {
    if (rule.margin > 0 && name != rule.winner && backends.traits(name).origin == Origin::ours) {
      rule.contestants.push_back(name);
    }
  }
  if (rule.contestants.size() == 1) return;
  rule.kernels = {nullptr};
  for (std::size_t place = 1; place < rule.contestants.size(); ++place) {
    const std::string& name = rule.contestants[place];
    auto& kernel = kernels[name + path_of(name, libraries)];
    if (!kernel) kernel = backends.prepare(name);
    rule.kernels.push_back(kernel.get());
  }
  const double flops = operator_of(*rule.problem).flops(*rule.problem);
  const Findings start{rule.winner.empty() ? 0 : 1, 0, rule.speedup,
                       flops > 0 ? rule.seconds * rule.speedup / flops : 0};
  rule.trial =
      new Trial(static_cast<int>(rule.kernels.size()), start, rule.margin, allowance, seeds());
  if (rule.margin == 0) rule.trial->stop();
  rule.not_finite = new BackOff;
}

void prepare_on_gpu(Rule& rule) {
  static auto& winners = *new std::map<std::pair<std::string, int>, cuda::Winner>;
  const auto winner_named = [&](const std::string& name) {
    return &winners.try_emplace({name + rule.key, rule.mode.gpu}, name, rule.mode, rule.code)
                .first->second;
  };
  if (rule.trials.empty() || rule.margin == 0) {
    if (!rule.winner.empty()) rule.on_gpu = winner_named(rule.winner);
    return;
  }
  std::vector<const cuda::Winner*> candidates;
  for (const std::string& name : rule.trials) {
    rule.contestants.push_back(name);
    candidates.push_back(winner_named(name));
  }
  rule.gpu_trial = new cuda::Trial(candidates, rule.margin, rule.mode.gpu);
}

// Rules with the same identity act alike. The key stands for the problem and the mode.
std::string identity_of(const Rule& rule, const std::vector<Library>& libraries) {
  std::string identity = rule.key + " " + rule.winner + path_of(rule.winner, libraries);
  for (const std::string& name : rule.trials) identity += " " + name;
  const auto append = [&](const auto&... fields) {
    (identity.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  };
  append(reinterpret_cast<std::intptr_t>(rule.slot), rule.ranged, rule.is_for_bucket, rule.low,
         rule.high, rule.problem->sizes(), rule.created, rule.margin);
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
  rule.contestants = {""};
  if (rule.mode.gpu >= 0) {
    prepare_on_gpu(rule);
  } else {
    prepare_on_cpu(rule, libraries);
  }
  const Rule* kept = &rules.emplace(identity, std::move(rule))->second;
  if (kept->trial != nullptr || kept->gpu_trial != nullptr) {
    judged().push_back({kept, findings_of(*kept)});
  }
  return kept;
}

LiveVerdict verdict_of(const Rule& rule, const Findings& found) {
  const Operator& op = operator_of(*rule.problem);
  const double seconds = found.default_cost > 0 || rule.mode.gpu < 0
                             ? found.default_cost * op.flops(*rule.problem)
                             : op.guess_gpu_seconds(*rule.problem);
  LiveVerdict verdict{
      rule.key, rule.created, rule.contestants[found.in_use], found.speedup, seconds, found.pairs,
      {}};
  for (int place = 1; place <= found.judged; ++place) {
    if (place != found.in_use) verdict.beaten.push_back(rule.contestants[place]);
  }
  return verdict;
}

}  // namespace

const Rule* stage(Rule rule, const std::vector<Library>& libraries) {
  const Operator& op = operator_of(*rule.problem);
  auto bucket = op.bucket_of(*rule.problem, rule.mode, false);
  if (bucket && rule.is_for_bucket && bucket->low != rule.bucket_low) {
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
    list.insert(rule->ranged ? list.end() : list.begin(), rule);  // an exact result goes first
  }
  for (const auto& [slot, list] : lists) {
    slot->rules = new RuleList{list, latest_edition + 1, slot->rules};
  }
  ++latest_edition;
}

Index edition() { return std::min(edition_in_use, latest_edition.load()); }
Index use_edition(Index edition) {
  return std::exchange(edition_in_use, std::max<Index>(edition, 0));
}

void stop_trials() {
  trials_stopped = true;
  for (const Judged& each : judged()) {
    if (each.rule->trial != nullptr) each.rule->trial->stop();
  }
}

double trial_seconds() { return allowance.spent(); }

std::vector<LiveVerdict> take_verdicts(std::size_t most, bool figures_too) {
  std::vector<LiveVerdict> verdicts;
  for (auto& [rule, taken] : judged()) {
    if (verdicts.size() == most) break;
    const Findings found = findings_of(*rule);
    // A GPU's trial cannot start from another program's winner, so only its end is passed on.
    if (rule->gpu_trial != nullptr && !rule->gpu_trial->is_over()) continue;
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
