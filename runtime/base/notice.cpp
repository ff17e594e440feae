#include "runtime/base/notice.h"

#include <mutex>

namespace netlap {
namespace {

struct Shared {
  std::mutex mutex;
  Listener listener;
};

Shared& shared() {
  static Shared instance;
  return instance;
}

void tell(std::function<void(const std::string&)> Listener::* channel, const std::string& text) {
  const std::scoped_lock lock(shared().mutex);
  if (const auto& receive = shared().listener.*channel) receive(text);
}

}  // namespace

void set_listener(Listener listener) {
  const std::scoped_lock lock(shared().mutex);
  shared().listener = std::move(listener);
}

void notice(const std::string& text) { tell(&Listener::notice, text); }

void progress(const std::string& text) { tell(&Listener::progress, text); }

}  // namespace netlap
