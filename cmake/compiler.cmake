if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Planning code gains nothing from more than -O1, and builds in half the time. Files that loop over
# tensor data ask for -O3 through netlap_optimize.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffunction-sections
                    -fno-semantic-interposition -fno-math-errno)
add_link_options(-Wl,--gc-sections)
if(NETLAP_WERROR)
  add_compile_options(-Werror)
endif()

find_program(NETLAP_CCACHE ccache)
if(NETLAP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, ccache skips the files that use a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${NETLAP_CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()

find_program(NETLAP_LLD ld.lld)
if(NETLAP_LLD)
  add_link_options(-fuse-ld=lld)
endif()
