netlap_layer(ops EXCLUDE "^cuda/")
netlap_optimize(cpu/lanes.cpp)
target_link_libraries(netlap_ops PUBLIC netlap_runtime PRIVATE Eigen3::Eigen)
include(cpu/cpu.cmake OPTIONAL)
