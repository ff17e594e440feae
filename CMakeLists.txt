cmake_minimum_required(VERSION 3.22)
project(netlap VERSION 0.1.0 DESCRIPTION "Runs, trains and times ONNX models" LANGUAGES CXX)

option(NETLAP_CUDA "Build the GPU backend if the CUDA and cuDNN headers are found" ON)
option(NETLAP_TESTS "Build the tests" ON)
option(NETLAP_WERROR "Treat warnings as errors" OFF)

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# A model moves through these from the last to the first, and includes point the same way.
add_subdirectory(runtime)
add_subdirectory(ops)
add_subdirectory(graph)
add_subdirectory(models)
add_subdirectory(tools)

include(cmake/install.cmake)

if(NETLAP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
