find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_library(NETLAP_JPEG NAMES libjpeg.a jpeg REQUIRED)
find_library(NETLAP_PNG NAMES libpng16.a png16 REQUIRED)
find_library(NETLAP_MINIZIP NAMES libminizip.a minizip REQUIRED)
find_library(NETLAP_ZLIB NAMES libz.a z REQUIRED)

netlap_layer(models)
netlap_optimize(files/image_sample.cpp)
target_include_directories(netlap_models SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS})
target_link_libraries(netlap_models PUBLIC netlap_graph
                      PRIVATE ONNX::onnx nlohmann_json::nlohmann_json ${NETLAP_JPEG} ${NETLAP_PNG}
                              ${NETLAP_MINIZIP} ${NETLAP_ZLIB} ${CMAKE_DL_LIBS})

include(imagenet_labels.cmake)
netlap_imagenet_labels(${CMAKE_CURRENT_BINARY_DIR}/imagenet_labels.inc)
set_property(SOURCE files/labels.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
