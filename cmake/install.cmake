# libnetlap.so, and what `cmake --install` gives: the program, the library, its headers and the
# files for find_package(netlap).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(netlap_library SHARED cmake/library.cpp)
set_target_properties(netlap_library PROPERTIES OUTPUT_NAME netlap EXPORT_NAME netlap
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(netlap_library PUBLIC cxx_std_20)
target_include_directories(netlap_library INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(netlap_library PRIVATE netlap_models)
# Every layer goes in whole. ONNX stays hidden, so that a program may have another version of it.
set(layers "")
foreach(layer models graph ops runtime)
  string(APPEND layers ",$<TARGET_FILE:netlap_${layer}>")
endforeach()
target_link_options(netlap_library PRIVATE "LINKER:--whole-archive${layers},--no-whole-archive"
                    LINKER:--exclude-libs=libonnx.a:libonnx_proto.a LINKER:-Bsymbolic-functions
                    LINKER:--no-undefined)
add_dependencies(netlap netlap_library)  # so that `make build` leaves all that is installed

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/netlap)
write_basic_package_version_file(netlap-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS netlap)
install(TARGETS netlap_library EXPORT netlap)
install(EXPORT netlap NAMESPACE netlap:: FILE netlap-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/netlap-config-version.cmake DESTINATION ${package_folder})
install(CODE "set(source \"${PROJECT_SOURCE_DIR}\")
              set(staging \"${PROJECT_BINARY_DIR}/include/netlap\")
              set(destination \"${CMAKE_INSTALL_INCLUDEDIR}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/install_headers.cmake\")")
