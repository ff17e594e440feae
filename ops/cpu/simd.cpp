#include "ops/cpu/simd.h"

#include <vector>

#include "ops/cpu/byte_kernels.h"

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

std::span<const ByteKernels* const> byte_kernels() {
  static const std::vector<const ByteKernels*> sets = [] {
    std::vector<const ByteKernels*> found;
#ifdef NETLAP_X86_EXTENSIONS
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(&kVnniBytes);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(&kAvx2Bytes);
    }
#endif
    found.push_back(&kBaselineBytes);
    return found;
  }();
  return sets;
}

}  // namespace netlap::cpu
