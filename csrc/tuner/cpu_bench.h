// The bench for CPU kernels.
#pragma once

#include <map>
#include <optional>

#include "backends/kernel.h"
#include "tuner/bench.h"
#include "tuner/marker.h"
#include "tuner/operands.h"
#include "tuner/process.h"
#include "tuner/reference.h"

namespace gt {

// Stock PyTorch, which the caller supplies.
class Baseline {
 public:
  virtual ~Baseline() = default;
  // Wraps `copies` sets of operands, `stride` bytes apart.
  virtual void bind(const Gemm& first, Index copies, Index stride) = 0;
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
  CpuBench(const Gemm& layout, CpuSetup setup, Baseline& baseline, Marker& marker);

  [[nodiscard]] bool is_foreign(const std::string& name) const override;
  Finding verify(const std::string& name) override;
  Finding check(const std::string& name, Index turn) override;
  Holdings held() override { return holdings(); }
  Sample time(const std::string& name) override;
  std::pair<double, double> time_part_of_default(double share) override;
  // One thread, timed by its own processor time, which preemption does not add to.
  bool shelter() override;

 private:
  struct Entry {
    std::unique_ptr<Kernel> kernel;  // none for the default
    double seconds = 0;              // of one call, when last seen
  };

  void set_up_operands();
  void announce(const char* phase, const std::string& name, Index calls);
  [[nodiscard]] double clock() const { return sheltered_ ? thread_seconds() : now(); }

  Gemm layout_;
  CpuSetup setup_;
  Baseline& baseline_;
  Marker& marker_;
  std::vector<std::unique_ptr<Operands>> operands_;  // against the end guard, then the start guard
  std::unique_ptr<Reference> reference_;
  std::unique_ptr<Rotation> rotation_;
  std::unique_ptr<Contention> contention_;
  std::map<std::string, Entry> entries_;
  ReusedScratch scratch_;
  bool sheltered_ = false;
  bool bound_ = false;
};

}  // namespace gt
