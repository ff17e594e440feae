# Declares the library netlap_<name> from every .cpp file under the current folder, apart from
# those that match EXCLUDE.
function(netlap_layer name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCLUDE}")
  endif()
  add_library(netlap_${name} STATIC ${sources})
  target_include_directories(netlap_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_precompile_headers(netlap_${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
endfunction()

# Compiles the files that match the patterns for speed.
function(netlap_optimize)
  file(GLOB_RECURSE sources ${ARGN})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS
               "$<$<NOT:$<CONFIG:Debug>>:-O3;-fno-trapping-math>")
  set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
