find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
netlap_find_library(system::z z)
netlap_find_library(system::jpeg jpeg)
netlap_find_library(system::png png16 system::z)
netlap_find_library(system::minizip minizip system::z)

netlap_layer(models)
netlap_optimize(files/image_sample.cpp files/image_pixels.cpp audio/log_mel.cpp generate/greedy.cpp)
target_include_directories(netlap_models SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS})
target_link_libraries(netlap_models PUBLIC netlap_graph nlohmann_json::nlohmann_json
                      PRIVATE ONNX::onnx system::jpeg system::png system::minizip system::z
                              ${CMAKE_DL_LIBS})

include(imagenet_labels.cmake)
netlap_imagenet_labels(${CMAKE_CURRENT_BINARY_DIR}/imagenet_labels.inc)
set_property(SOURCE files/labels.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
