#include "tuner/search.h"

#include <algorithm>

namespace gt {
namespace {

// The shares of the budget by which each stage ends.
constexpr double kVerifyUntil = 0.40;
constexpr double kRaceUntil = 0.78;
constexpr double kExamineFor = 0.05;
// Provisional times leave out how each side scales to more threads, so only a large win counts.
constexpr double kProvisionalMargin = 1.5;
constexpr std::size_t kProvisionalContestants = 4;
constexpr double kFirstPartFlops = 2e7;
constexpr int kMostParts = 20;  // each has three times the share of the last
// What the first call of a shape sets up is lost in a call of this many seconds.
constexpr double kNeedsNoWarmUp = 1;
constexpr double kTie = 0.99;  // a candidate that is shown to be this fast is no slower

bool never() { return false; }

class Search {
 public:
  Search(Bench& bench, double flops, const Terms& terms, double started)
      : bench_(bench), flops_(flops), terms_(terms), started_(started) {}

  Outcome run(const std::vector<std::string>& names) {
    for (const std::string& name : names) outcome_.candidates.push_back({name});
    outcome_.provisional = terms_.provisional && bench_.time_provisionally();
    verify_all();
    if (!decide()) {
      outcome_.provisional = true;
      if (!bench_.time_provisionally() || !decide()) keep_default();
    }
    return outcome_;
  }

 private:
  [[nodiscard]] TimeIsUp after(double share) const {
    return [this, end = started_ + terms_.budget_seconds * share] {
      return bench_.wall_seconds() > end;
    };
  }

  // Our own kernels allocate nothing, and verifying has taken them to both guards already.
  Finding examine(const Tried& tried) {
    const bool is_ours = bench_.traits(tried.name).origin == Origin::ours;
    if (is_ours && tried.seconds > kLongCall && after(kRaceUntil)()) return {};
    return bench_.examine(tried.name, terms_.budget_seconds * kExamineFor, 0);
  }

  void verify_all() {
    std::size_t passed = 0;
    for (Tried& tried : outcome_.candidates) {
      const bool users = bench_.traits(tried.name).origin == Origin::user;
      // The user's own libraries may use all of the budget: their verdicts are what was asked for.
      const bool enough = users ? after(1)()
                                : after(kVerifyUntil)() ||
                                      (outcome_.provisional && passed >= kProvisionalContestants);
      if (passed > 0 && enough) continue;
      tried.finding = bench_.verify(tried.name);
      if (tried.finding.ok() && users) tried.finding = examine(tried);
      if (tried.finding.ok() && !users) ++passed;
    }
  }

  // False if the machine turned out to be busy.
  bool decide() {
    std::vector<Tried*> field;
    for (Tried& tried : outcome_.candidates) {
      tried.seconds = 0;
      // A library's own threads cannot be timed provisionally.
      const bool left_out = outcome_.provisional && (bench_.traits(tried.name).has_own_threads ||
                                                     field.size() == kProvisionalContestants);
      if (tried.finding.ok() && !left_out) field.push_back(&tried);
    }
    if (field.empty()) return keep_default();
    const auto standings = race(
        field.size(), [&](std::size_t place) { return bench_.time(field[place]->name); },
        after(kRaceUntil));
    if (!standings) return false;
    for (const auto& [place, seconds] : *standings) field[place]->seconds = seconds;
    for (const Standing& standing : *standings) {
      Tried& finalist = *field[standing.contestant];
      finalist.finding = examine(finalist);
      if (!finalist.finding.ok()) continue;
      if (!challenge(finalist)) return false;
      for (const Standing& each : *standings) try_on_host(*field[each.contestant], &finalist);
      return true;
    }
    return keep_default();
  }

  bool challenge(const Tried& finalist) {
    if (outlasts_part_of_default(finalist)) return true;
    // The first call of a shape sets things up, and must not count.
    if (finalist.seconds < kNeedsNoWarmUp) bench_.time(kDefault);
    const double margin = std::max(terms_.margin, outcome_.provisional ? kProvisionalMargin : 1);
    const auto result = confirm(
        margin, [&](std::size_t side) { return bench_.time(side == 0 ? kDefault : finalist.name); },
        after(1));
    if (!result) return false;
    outcome_.default_seconds = outcome_.best_seconds = result->default_seconds;
    if (result->wins && keeps_up(finalist, result->finalist_seconds)) {
      crown(finalist, result->finalist_seconds);
    }
    return true;
  }

  // An eager program goes at the pace of the device or of the host, whichever is slower. So a short
  // kernel of several launches can win on the device and lose in a program.
  bool keeps_up(const Tried& finalist, double seconds) {
    if (!bench_.is_short(seconds)) return true;
    const auto pace = [&](std::size_t side) {
      Sample sample = bench_.time_host(side == 0 ? kDefault : finalist.name);
      sample.seconds = std::max(sample.seconds, side == 0 ? outcome_.default_seconds : seconds);
      return sample;
    };
    const auto result = confirm(kTie, pace, never);
    return result && result->wins;
  }

  // And a short kernel that merely ties on the device wins if it costs the host less.
  void try_on_host(Tried& tried, const Tried* examined) {
    const double stock = outcome_.default_seconds;
    if (outcome_.winner != kDefault || !bench_.is_short(stock) || !tried.finding.ok() ||
        tried.seconds * kTie * kTie > stock) {
      return;
    }
    const auto side = [&](std::size_t place) { return place == 0 ? kDefault : tried.name; };
    const auto host = confirm(
        terms_.margin, [&](std::size_t place) { return bench_.time_host(side(place)); }, never);
    if (!host || !host->wins) return;
    const auto device =
        confirm(kTie, [&](std::size_t place) { return bench_.time(side(place)); }, after(1));
    if (!device || !device->wins) return;
    if (&tried != examined) tried.finding = examine(tried);
    if (!tried.finding.ok()) return;
    outcome_.default_seconds = device->default_seconds;
    outcome_.host_speedup = host->default_seconds / host->finalist_seconds;
    crown(tried, device->finalist_seconds);
  }

  // Stock PyTorch can need minutes for one call. If a part of the problem already takes it several
  // times what the whole takes the finalist, and the whole would break the budget, that decides it.
  bool outlasts_part_of_default(const Tried& finalist) {
    double share = kFirstPartFlops / flops_;
    const double decisive = 2 * kProvisionalMargin * finalist.seconds;
    for (int parts = 0; parts < kMostParts && share < 0.25; ++parts) {
      const double first = bench_.time_part_of_default(share).first;  // which sets things up
      const auto [second, real_share] = bench_.time_part_of_default(share);
      const double seconds = std::min(first, second);
      const double whole = seconds / real_share;
      if (!is_a_time(whole) || real_share >= 1) return false;
      if (whole < std::max(terms_.budget_seconds / 2, decisive)) return false;
      if (seconds > decisive && seconds > kLongCall) {
        outcome_.default_seconds = whole;
        outcome_.default_estimated = true;
        crown(finalist, finalist.seconds);
        return true;
      }
      // A part may be rounded up, or have far less work than its share of the rows.
      share = 3 * std::max(share, real_share);
    }
    return false;
  }

  void crown(const Tried& finalist, double seconds) {
    outcome_.winner = finalist.name;
    outcome_.best_seconds = seconds;
  }

  bool keep_default() {
    bench_.time(kDefault);  // the first call of a shape sets things up
    const double seconds = bench_.time(kDefault).seconds;
    // A call may be too short for the clock.
    outcome_.default_seconds = outcome_.best_seconds = is_a_time(seconds) ? seconds : 1e-9;
    return true;
  }

  Bench& bench_;
  double flops_;
  Terms terms_;
  double started_;
  Outcome outcome_;
};

}  // namespace

Outcome search(Bench& bench, double flops, const std::vector<std::string>& names,
               const Terms& terms, double started) {
  return Search(bench, flops, terms, started).run(names);
}

}  // namespace gt
