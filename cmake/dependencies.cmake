# scripts/setup.sh puts what the system lacks in this folder.
set(NETLAP_DEPS "$ENV{HOME}/.cache/netlap-build" CACHE PATH "Where `make setup` installs")
list(APPEND CMAKE_PREFIX_PATH ${NETLAP_DEPS})

# Declares `target` for the system's library `name`, which needs the targets that follow. Programs
# link its static form, so that they can be copied to another machine. Shared libraries cannot:
# distributions do not compile that form as position-independent code.
function(netlap_find_library target name)
  find_library(NETLAP_${name}_STATIC NAMES lib${name}.a ${name} REQUIRED)
  find_library(NETLAP_${name}_SHARED NAMES ${name} REQUIRED)
  set(for_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
  add_library(${target} INTERFACE IMPORTED)
  target_link_libraries(${target} INTERFACE
                        "$<IF:${for_program},${NETLAP_${name}_STATIC},${NETLAP_${name}_SHARED}>" ${ARGN})
endfunction()

find_package(Threads REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
netlap_find_library(protobuf::libprotobuf protobuf)
find_package(Protobuf REQUIRED)
target_include_directories(protobuf::libprotobuf INTERFACE ${Protobuf_INCLUDE_DIRS})
find_package(ONNX 1.22 REQUIRED CONFIG)
find_path(NETLAP_FMT_INCLUDE fmt/core.h REQUIRED)
find_path(NETLAP_XXHASH_INCLUDE xxhash.h REQUIRED)
