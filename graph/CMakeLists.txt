netlap_layer(graph)
target_link_libraries(netlap_graph PUBLIC netlap_ops PRIVATE nlohmann_json::nlohmann_json)

# A change to any of these can change which engine or candidate is fastest, so their digest is part
# of the tuner's cache keys.
set(patterns ops/cuda/* graph/candidates/* graph/lower/* graph/tune/* runtime/tensor/scalar_math.h
    runtime/tensor/float8.h ops/primitives/recurrent_cell.h)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
set(script ${PROJECT_SOURCE_DIR}/cmake/digest_sources.cmake)
add_custom_command(OUTPUT engine_sources_digest.cpp DEPENDS ${sources} ${script} VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}"
                           -DOUTPUT=engine_sources_digest.cpp -P ${script})
target_sources(netlap_graph PRIVATE engine_sources_digest.cpp)
