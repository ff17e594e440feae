#include "ops/cpu/simd.h"

#include <vector>

namespace netlap::cpu {

std::span<const InstructionSet* const> instruction_sets() {
  static const std::vector<const InstructionSet*> sets = [] {
    std::vector<const InstructionSet*> found;
#ifdef NETLAP_X86_EXTENSIONS
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
      found.push_back(&kAvx512);
    }
    if (avx2) found.push_back(&kAvx2);
#endif
    found.push_back(&kBaseline);
    return found;
  }();
  return sets;
}

}  // namespace netlap::cpu
