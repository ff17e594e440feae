netlap_optimize(cpu/simd_kernels.cpp cpu/matrix.cpp cpu/blocked_product.cpp
                cpu/channel_product.cpp cpu/vector_product.cpp cpu/fast_pool.cpp
                cpu/attention.cpp cpu/fused_kernel.cpp cpu/recurrent.cpp
                cpu/byte_kernels.cpp cpu/quantized_products.cpp)

# Eigen 3.4 and GCC 12's own AVX-512 headers set these off.
set_property(SOURCE cpu/simd_kernels.cpp APPEND PROPERTY COMPILE_OPTIONS -Wno-ignored-attributes
             -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# Compiles the innermost loops once more, for an instruction set that is chosen at run time.
function(netlap_instruction_set source name symbol)
  add_library(netlap_${name} OBJECT cpu/${source}.cpp)
  target_link_libraries(netlap_${name} PRIVATE netlap_runtime Eigen3::Eigen)
  # Even a debug build must inline the standard library here: see simd.h.
  target_compile_options(netlap_${name} PRIVATE -O3 ${ARGN})
  target_compile_definitions(netlap_${name} PRIVATE Eigen=Eigen_${name}
                             NETLAP_INSTRUCTION_SET=${symbol} NETLAP_INSTRUCTION_SET_NAME="${name}")
  set_target_properties(netlap_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(netlap_ops PRIVATE $<TARGET_OBJECTS:netlap_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netlap_instruction_set(simd_kernels avx2 kAvx2 -mavx2 -mfma)
  netlap_instruction_set(simd_kernels avx512 kAvx512 -mavx512f -mavx512dq -mfma)
  netlap_instruction_set(byte_kernels int8_avx2 kAvx2Bytes -mavx2 -mfma)
  netlap_instruction_set(byte_kernels int8_vnni kVnniBytes -mavx512bw -mavx512vnni -mfma)
  set_property(SOURCE cpu/simd.cpp APPEND PROPERTY COMPILE_DEFINITIONS NETLAP_X86_EXTENSIONS)
endif()
