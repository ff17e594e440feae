find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/*_test.cpp ops/*_test.cpp graph/*_test.cpp
     models/*_test.cpp tools/*_test.cpp support/*.cpp)
add_executable(netlap_tests ${sources})
set_target_properties(netlap_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(netlap_tests PRIVATE -O0)
target_precompile_headers(netlap_tests PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h
                          <gmock/gmock.h>)
target_link_libraries(netlap_tests PRIVATE netlap_models $<TARGET_NAME_IF_EXISTS:netlap_tools>
                      nlohmann_json::nlohmann_json GTest::gmock ${CMAKE_DL_LIBS})
set_property(SOURCE support/host_kernels.cpp PROPERTY COMPILE_DEFINITIONS
             NETLAP_HOST_COMPILER="${CMAKE_CXX_COMPILER}")

# fuzz/run.sh builds these with clang. Here they are only kept compiling, and linted.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(netlap_fuzz_targets OBJECT ${sources})
target_compile_options(netlap_fuzz_targets PRIVATE -O0)
target_link_libraries(netlap_fuzz_targets PRIVATE netlap_models ONNX::onnx)

# These need NVIDIA's libraries, but no GPU.
if(TARGET netlap_cuda_headers)
  file(GLOB sources CONFIGURE_DEPENDS cuda/*_test.cpp)
  target_sources(netlap_tests PRIVATE ${sources})
  get_target_property(flags netlap_cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM flags PREPEND "-isystem")
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${flags})
endif()

# Tests that need a GPU end in "/gpu" or belong to a suite whose name starts with "Gpu".
add_test(NAME cpu COMMAND netlap_tests --gtest_brief=1 --gtest_filter=-*/gpu:Gpu*
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME gpu COMMAND netlap_tests --gtest_brief=1 --gtest_filter=*/gpu:Gpu*
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "no GPU: ")
