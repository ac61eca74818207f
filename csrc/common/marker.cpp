#include "common/marker.h"

#include <sys/mman.h>

#include <cerrno>
#include <chrono>
#include <system_error>

namespace gt {

double now() noexcept {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Marker::Marker(int descriptor) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* page = mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "marker");
  page_ = static_cast<Page*>(page);
}

Marker::~Marker() { munmap(page_, sizeof(Page)); }

void Marker::announce(std::string_view phase, std::string_view candidate, std::uint64_t calls) {
  ++page_->sequence;
  page_->started = now();
  page_->calls = calls;
  page_->phase[phase.copy(page_->phase, sizeof page_->phase - 1)] = '\0';
  page_->candidate[candidate.copy(page_->candidate, sizeof page_->candidate - 1)] = '\0';
  ++page_->sequence;
}

void Marker::obey() const {
  if (page_->cancel != 0) throw Cancelled();
}

}  // namespace gt
