// Reading a plan back from its name.
#pragma once

#include <string_view>

namespace gt {

// Takes the parts of a name from its front. It is lenient: its caller checks the whole.
class NameReader {
 public:
  explicit NameReader(std::string_view text) : rest_(text) {}

  bool take(std::string_view word) {
    if (rest_.substr(0, word.size()) != word) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  template <class Enum, class Names>
  Enum choice(std::string_view before, const Names& names) {
    take(before);
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (take(names[index])) return static_cast<Enum>(index);
    }
    return {};
  }

  // Up to four digits, or 0 if there are none.
  int number(std::string_view before) {
    int value = 0;
    if (!take(before)) return value;
    for (int digits = 0; digits < 4 && !rest_.empty(); ++digits, rest_.remove_prefix(1)) {
      if (rest_.front() < '0' || rest_.front() > '9') break;
      value = value * 10 + (rest_.front() - '0');
    }
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace gt
