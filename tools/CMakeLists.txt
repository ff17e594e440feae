find_package(cxxopts REQUIRED)

# Each file in commands/ is a command, so adding one takes no edit elsewhere.
file(GLOB command_files CONFIGURE_DEPENDS commands/*.cpp)
foreach(file ${command_files})
  get_filename_component(name ${file} NAME_WE)
  string(APPEND declarations "Command ${name}_command();\n")
  string(APPEND calls "${name}_command(), ")
endforeach()
configure_file(cli/all_commands.cpp.in all_commands.cpp @ONLY)

netlap_layer(tools EXCLUDE "^(cli/main\\.cpp|python/)")
target_sources(netlap_tools PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/all_commands.cpp)
target_link_libraries(netlap_tools PUBLIC netlap_models PRIVATE cxxopts::cxxopts)
set_property(SOURCE cli/help.cpp APPEND PROPERTY COMPILE_DEFINITIONS
             NETLAP_VERSION="${PROJECT_VERSION}")

add_executable(netlap cli/main.cpp)
set_target_properties(netlap PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(netlap PRIVATE netlap_tools)
target_link_options(netlap PRIVATE -static-libstdc++ -static-libgcc)
