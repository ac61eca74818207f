// Calls from several threads, while another stages, publishes, reads counts and stops trials. It is
// built with ThreadSanitizer, and checks every product too.
#include <cstdio>
#include <thread>

#include "ops/gemm/problem.h"
#include "routing/counts.h"
#include "routing/router.h"
#include "routing/rules.h"

namespace {

using namespace gt;

constexpr Index kSide = 16;
constexpr Index kMostRows = 32;
std::atomic<bool> ended{false};
std::atomic<Index> wrong{0};
std::atomic<Index> wide_recomputed{0};

// Eight of the widths share a wide bucket, which they soon crowd.
Gemm gemm_of(Index turn) {
  const View by_rows{nullptr, 0, kSide, 1};
  const Index rows = 1 + turn % kMostRows;
  return {{DType::float32}, 1, rows, kSide - turn % 11, kSide, by_rows, by_rows, {}, by_rows};
}

// As a checkpoint does, whose second pass must find the rule of its first.
void keep_recomputing() {
  for (Index turn = 0; !ended; ++turn) {
    Gemm gemm = gemm_of(turn);
    gemm.m = kMostRows + 1;  // a bucket of its own, since this ends its trials
    const Index before = use_generation(generation());
    const Route first = router_api().find(gemm, Mode{}, false);
    router_api().count_default(first, gemm);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    if (router_api().find(gemm, Mode{}, false).rule != first.rule) ++wrong;
    if (first.rule != nullptr && first.slot->low[Gemm::kN] != first.slot->key.high[Gemm::kN])
      ++wide_recomputed;
    use_generation(before);
  }
}

void keep_calling(int thread) {
  const Api& api = router_api();
  std::vector<float> ones(kMostRows * kSide, 1);
  std::vector<float> out(ones.size());
  for (Index turn = thread; !ended; ++turn) {
    Gemm gemm = gemm_of(turn);
    if (thread != 0) gemm.n = kSide;  // so that some trials get enough calls to end
    gemm.a.data = gemm.b.data = ones.data();
    gemm.d.data = out.data();
    if (api.is_paused()) continue;
    Route route = api.find(gemm, Mode{}, thread == 0 && gemm.m == 2);
    if (route.on_trial) api.begin_turn(route, gemm, nullptr);
    if (route.tuned) {
      out[0] = 0;
      if (!api.run(route, gemm, 1) || out[0] != kSide) ++wrong;
    } else {
      api.time_default(route, api.count_default(route, gemm));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // a slow default
    }
    if (route.is_timed) api.end_turn(route, nullptr, true);
  }
}

const Rule* rule_for(const Tally& tally, int round) {
  Rule rule{std::to_string(tally.id), tally.problem, tally.mode};
  rule.covers = rule.bucket = Span{tally.low, tally.high};
  rule.trials = Backends({}).list(*tally.problem, {});
  rule.trials.resize(std::min<std::size_t>(rule.trials.size(), 2));
  if (tally.held) {  // where no trial may run, only a timed winner is a rule
    rule.winner = rule.trials.back();
    rule.seconds = 1e-6;
  }
  rule.margin = 1.03;
  rule.created = round;
  return stage(rule, {});
}

}  // namespace

int main() {
  std::vector<std::thread> callers(3);
  for (int thread = 0; thread < 3; ++thread) callers[thread] = std::thread(keep_calling, thread);
  callers.emplace_back(keep_recomputing);
  std::vector<const Rule*> published;
  std::size_t verdicts = 0;
  const auto has_seen_enough = [&] { return verdicts >= 20 && wide_recomputed >= 10; };
  for (int round = 0; round < 20 || (round < 400 && !has_seen_enough()); ++round) {
    std::vector<const Rule*> fresh;
    for (const Tally& tally : tallies(0, shape_count())) {
      if (tally.problem) fresh.push_back(rule_for(tally, round));
    }
    if (round % 3 == 2) fresh.clear();  // all are revoked
    publish(fresh, published);
    published = fresh;
    for (int look = 0; look < 20; ++look) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      verdicts += take_verdicts(100, true).size();
      untuned_shapes(-1);
      bypass_counts();
      audits_every_call = look % 2 == 0;
      set_paused(look % 4 == 0);
      ++period;
    }
  }
  stop_trials();
  ended = true;
  for (std::thread& caller : callers) caller.join();
  wrong += static_cast<Index>(wrong_outputs().size());
  std::puts(wrong == 0 && has_seen_enough() && totals().tuned_calls > 0 ? "passed" : "failed");
}
