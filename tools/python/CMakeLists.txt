# The wheel's native part: pyproject.toml starts here. It holds libnetlap.so and a module that adds
# the command line and the bindings.
cmake_minimum_required(VERSION 3.22)
project(netlap_python LANGUAGES CXX)

set(NETLAP_BUILD "" CACHE PATH "A finished build of this checkout, to take the library from")
set(NETLAP_DEPS "$ENV{HOME}/.cache/netlap-build" CACHE PATH "Where `make setup` installs")
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
find_path(NETLAP_FMT_INCLUDE fmt/core.h)

if(NETLAP_BUILD)
  file(REAL_PATH "${NETLAP_BUILD}/libnetlap.so" library)
  set(tools "${NETLAP_BUILD}/tools/libnetlap_tools.a")
else()
  file(GLOB onnx_config "${NETLAP_DEPS}/lib/cmake/ONNX")
  if(NOT onnx_config AND NOT ONNX_DIR)
    # Without pip's isolation, and without installing system packages behind the user's back.
    execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH NETLAP_NO_APT=1
                            "${root}/scripts/setup.sh" "${NETLAP_DEPS}" build
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  # pip's isolation also hides the NVIDIA wheels whose headers the GPU backend can be built with.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
                          ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE wheels ERROR_QUIET)
  foreach(wheel ${wheels})
    list(APPEND CUDAToolkit_ROOT ${wheel}/cu13 ${wheel}/cudnn)
  endforeach()
  set(NETLAP_TESTS OFF CACHE BOOL "")
  add_subdirectory("${root}" netlap EXCLUDE_FROM_ALL)
  set(library $<TARGET_FILE:netlap_library>)
  set(tools $<TARGET_FILE:netlap_tools>)
endif()

nanobind_add_module(_native STABLE_ABI bindings.cpp arrays.cpp)
if(NOT NETLAP_BUILD)
  add_dependencies(_native netlap_library netlap_tools)
endif()
target_compile_features(_native PRIVATE cxx_std_20)
target_include_directories(_native PRIVATE "${root}" ${NETLAP_FMT_INCLUDE})
target_link_libraries(_native PRIVATE "${tools}" "${library}" nlohmann_json::nlohmann_json)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS _native DESTINATION netlap COMPONENT python)
install(FILES "${library}" DESTINATION netlap COMPONENT python)
