netlap_layer(runtime)
netlap_optimize(tensor/tensor.cpp tensor/random.cpp base/hash.cpp)
target_include_directories(netlap_runtime SYSTEM PUBLIC $<BUILD_INTERFACE:${NETLAP_FMT_INCLUDE}>
                           PRIVATE ${NETLAP_XXHASH_INCLUDE})
target_link_libraries(netlap_runtime PUBLIC Threads::Threads)
