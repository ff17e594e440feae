# scripts/setup.sh puts what the system lacks in this folder.
set(NETLAP_DEPS "$ENV{HOME}/.cache/netlap-build" CACHE PATH "Where `make setup` installs")
list(APPEND CMAKE_PREFIX_PATH ${NETLAP_DEPS})

# Libraries are linked statically, so that the program can be copied to another machine.
set(Protobuf_USE_STATIC_LIBS ON)

find_package(Threads REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX 1.22 REQUIRED CONFIG)
find_path(NETLAP_FMT_INCLUDE fmt/core.h REQUIRED)
find_path(NETLAP_XXHASH_INCLUDE xxhash.h REQUIRED)
