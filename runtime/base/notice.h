#pragma once

#include <functional>
#include <string>

namespace netlap {

/// Where the library's remarks go. It never prints by itself. Texts may hold names from a model.
struct Listener {
  /// Something the user should know once.
  std::function<void(const std::string&)> notice;
  /// What is being worked on now. Each replaces the last; an empty one says the work is over.
  std::function<void(const std::string&)> progress;
};

void set_listener(Listener listener);
void notice(const std::string& text);
void progress(const std::string& text);

}  // namespace netlap
