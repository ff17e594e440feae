netlap_layer(graph)
target_link_libraries(netlap_graph PUBLIC netlap_ops PRIVATE nlohmann_json::nlohmann_json)
