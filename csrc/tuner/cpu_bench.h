// The bench for CPU kernels.
#pragma once

#include <map>
#include <optional>

#include "common/marker.h"
#include "tuner/bench.h"
#include "tuner/operands.h"
#include "tuner/process.h"

namespace gt {

// Stock PyTorch, which the caller supplies.
class Baseline {
 public:
  virtual ~Baseline() = default;
  // Wraps `copies` sets of operands, `stride` bytes apart.
  virtual void bind(const Problem& first, Index copies, Index stride) = 0;
  virtual void call(Index copy) = 0;
  // The same call with no rows: its overhead alone, which every other candidate is charged too.
  virtual void call_empty(Index copy) = 0;
  virtual void set_threads(int threads) = 0;
};

struct CpuSetup {
  int threads = 1;
  Index rotation_bytes = 0;
  std::vector<Library> libraries;
};

class CpuBench final : public Bench {
 public:
  // Without a baseline it can only verify.
  CpuBench(const Problem& layout, const CpuSetup& setup, Baseline* baseline, Marker& marker);

  [[nodiscard]] Traits traits(const std::string& name) const override {
    return backends_.traits(name);
  }
  Finding verify(const std::string& name) override;
  Finding check(const std::string& name, Index turn) override;
  Holdings held() override { return holdings(); }
  Sample time(const std::string& name) override;
  std::pair<double, double> time_part_of_default(double share) override;
  // One thread, timed by its own processor time, which preemption does not add to.
  bool time_provisionally() override;

 private:
  struct Entry {
    std::unique_ptr<Kernel> kernel;  // none for PyTorch's own
    double seconds = 0;              // of one call, when last seen
  };

  const Operands& operands(Flush flush);
  Finding compare(Problem& problem, CallKind call);
  Baseline& baseline();
  void announce(const char* phase, const std::string& name, Index calls);
  [[nodiscard]] double clock() const { return provisional_ ? thread_seconds() : now(); }

  std::shared_ptr<const Problem> layout_;
  CpuSetup setup_;
  Backends backends_;
  Baseline* baseline_;
  Marker& marker_;
  std::map<Flush, Operands> operands_;  // each set is made when it is first needed
  std::unique_ptr<Reference> reference_;
  std::unique_ptr<Rotation> rotation_;
  std::unique_ptr<Contention> contention_;
  std::map<std::string, Entry> entries_;
  std::map<CallKind, std::uint64_t> plain_digests_;
  std::string last_timed_;
  bool provisional_ = false;
  bool bound_ = false;
};

}  // namespace gt
