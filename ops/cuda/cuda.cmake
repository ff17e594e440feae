# The GPU backend. Its kernels are text, so they are built and tested everywhere. The rest needs
# NVIDIA's headers, but links none of its libraries: they are opened when a GPU is asked for.
set(here ${CMAKE_CURRENT_LIST_DIR})

# Fills in `template` with @declarations@ and @calls@ for the function that each file offer_*.cpp
# under `folder` defines under its own name. They are called in the order of their names.
function(netlap_list_offers folder parameters arguments template)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${folder}/offer_*.cpp)
  list(TRANSFORM files REPLACE ".*/" "")
  list(SORT files)
  cmake_path(GET template STEM name)
  set(output ${name}.cpp)
  set(declarations "")
  set(calls "")
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    string(APPEND declarations "void ${name}(${parameters});\n")
    string(APPEND calls "  ${name}(${arguments});\n")
  endforeach()
  configure_file(${template} ${output} @ONLY)
  target_sources(netlap_ops PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output})
endfunction()

file(GLOB_RECURSE texts CONFIGURE_DEPENDS ${here}/*.cuh)
set(files "")
foreach(path ${texts} ${PROJECT_SOURCE_DIR}/runtime/tensor/scalar_math.h
             ${PROJECT_SOURCE_DIR}/runtime/tensor/float8.h
             ${PROJECT_SOURCE_DIR}/ops/primitives/recurrent_cell.h
             ${PROJECT_SOURCE_DIR}/ops/primitives/image_cut.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND files "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
configure_file(${here}/codegen/embedded_files.cpp.in embedded_files.cpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${here}/codegen/*.cpp ${here}/kernels/*.cpp)
target_sources(netlap_ops PRIVATE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
netlap_list_offers(${here}/kernels "const Call&, const Target&, std::vector<OwnKernel>&"
                   "call, target, kernels" ${here}/codegen/own_kernels.cpp.in)

if(NOT NETLAP_CUDA)
  message(STATUS "netlap: building for the CPU alone, since NETLAP_CUDA is off")
  return()
endif()

# A toolkit comes first, then NVIDIA's wheels in the Python that is on the PATH.
execute_process(COMMAND python3 -c "import nvidia; print(';'.join(nvidia.__path__), end='')"
                OUTPUT_VARIABLE wheels ERROR_QUIET)
find_program(NETLAP_NVCC nvcc)
cmake_path(GET NETLAP_NVCC PARENT_PATH toolkit)
set(roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} $ENV{CUDNN_PATH} ${toolkit}/..
          /usr/local/cuda)
foreach(wheel ${wheels} ${NETLAP_DEPS}/wheels/nvidia)
  list(APPEND roots ${wheel}/cu13 ${wheel}/cudnn)
endforeach()

set(includes "")
set(missing "")
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h cupti.h crt/host_defines.h nv/target)
  string(MAKE_C_IDENTIFIER NETLAP_FOUND_${header} found)
  find_path(${found} ${header} HINTS ${roots}
            PATH_SUFFIXES include include/cccl extras/CUPTI/include)
  if(${found})
    list(APPEND includes ${${found}})
  else()
    list(APPEND missing ${header})
  endif()
endforeach()
if(NETLAP_FOUND_cuda_h)
  file(STRINGS ${NETLAP_FOUND_cuda_h}/cuda.h recent REGEX "^#define CUDA_VERSION +1[3-9][0-9][0-9][0-9]")
  if(NOT recent)
    list(APPEND missing "CUDA 13 or newer")
  endif()
endif()
if(missing)
  list(JOIN missing ", " missing)
  message(NOTICE "netlap: building for the CPU alone. The GPU backend also needs: ${missing}")
  return()
endif()
list(REMOVE_DUPLICATES includes)
message(STATUS "netlap: building the GPU backend against ${includes}")

find_path(NETLAP_NVJPEG nvjpeg.h HINTS ${roots} PATH_SUFFIXES include REQUIRED)

# The libraries beside these headers are among the places searched at run time.
set(prefixes ${includes} ${NETLAP_NVJPEG})
list(TRANSFORM prefixes REPLACE "/include.*$" "")
list(REMOVE_DUPLICATES prefixes)
list(JOIN prefixes ":" prefixes)
set_property(SOURCE ${here}/driver/library.cpp PROPERTY COMPILE_DEFINITIONS
             NETLAP_CUDA_PREFIXES="${prefixes}")
set_property(SOURCE launch/collectives.cpp launch/open_backend.cpp PROPERTY COMPILE_DEFINITIONS
             NETLAP_WITH_CUDA)

add_library(netlap_cuda_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(netlap_cuda_headers INTERFACE ${includes})
find_path(NETLAP_CUDNN_FRONTEND cudnn_frontend.h HINTS ${NETLAP_DEPS}/wheels ${roots}
          PATH_SUFFIXES include REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${here}/*.cpp ${here}/driver/*.cpp ${here}/libraries/*.cpp)
target_sources(netlap_ops PRIVATE ${sources})
list(TRANSFORM includes PREPEND "-isystem" OUTPUT_VARIABLE flags)
set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${flags}
             -isystem${NETLAP_CUDNN_FRONTEND})
set_property(SOURCE ${here}/libraries/nvjpeg_decoder.cpp APPEND PROPERTY COMPILE_OPTIONS
             -isystem${NETLAP_NVJPEG})
# cudnn-frontend only builds descriptors, and takes minutes to optimise.
set_property(SOURCE ${here}/libraries/attention_graph.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
set_property(SOURCE ${here}/libraries/attention_graph.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(netlap_ops PRIVATE ${CMAKE_DL_LIBS})
netlap_list_offers(${here}/libraries "const Call&, Context&, std::vector<Engine>&"
                   "call, context, engines" ${here}/libraries/library_engines.cpp.in)
