# Installs models/netlap.h as <netlap/netlap.h>, and the headers that it needs. Their includes get
# the prefix "netlap/", so that names such as "graph/ir/graph.h" stay free for the user.
file(REMOVE_RECURSE "${staging}")

# A released header stays installed, whether or not netlap.h still needs it.
set(released
    graph/options.h models/audio/audio_input.h models/builtin/open_network.h models/files/image.h
    models/files/image_input.h models/files/inputs.h models/model.h models/network.h
    models/train/batch.h models/train/train_options.h models/train/trainer.h)
# These were released one folder up, so a header there forwards to each.
set(moved
    graph/ir/graph.h ops/primitives/op.h runtime/execute/choice.h runtime/execute/device.h
    runtime/tensor/dtype.h runtime/base/error.h runtime/execute/executable.h runtime/tensor/half.h
    runtime/execute/kernel.h runtime/base/notice.h runtime/execute/origin.h
    runtime/measure/profile.h runtime/execute/program.h runtime/execute/residents.h
    runtime/tensor/shape.h runtime/tensor/tensor.h runtime/base/thread_pool.h runtime/tensor/view.h)
foreach(header ${moved})
  string(REGEX REPLACE "/[a-z]+/" "/" former ${header})
  file(WRITE "${staging}/${former}" "#pragma once\n#include \"netlap/${header}\"\n")
endforeach()

set(pending models/netlap.h ${released} ${moved})
while(pending)
  list(POP_FRONT pending header)
  string(REPLACE models/netlap.h netlap.h installed ${header})
  if(NOT EXISTS "${staging}/${installed}")
    file(READ "${source}/${header}" text)
    string(REGEX MATCHALL "#include \"[^\"]+" includes "${text}")
    list(TRANSFORM includes REPLACE "#include \"" "")
    list(APPEND pending ${includes})
    string(REPLACE "#include \"" "#include \"netlap/" text "${text}")
    file(WRITE "${staging}/${installed}" "${text}")
  endif()
endwhile()
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${prefix}")
file(INSTALL "${staging}" DESTINATION "${destination}")
