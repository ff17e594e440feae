#include "runtime/execute/program.h"

namespace netlap {

void Program::add(Launch launch) {
  if (const int64_t bytes = launch.kernel ? launch.kernel->workspace_bytes() : 0; bytes > 0) {
    launch.workspace = static_cast<int>(buffers.size());
    buffers.push_back({.bytes = bytes});
  }
  launches.push_back(std::move(launch));
}

int64_t Program::resident_bytes() const {
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.in_arena() ? 0 : buffer.bytes;
  return bytes;
}

}  // namespace netlap
