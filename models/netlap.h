#pragma once

// All that a program which embeds netlap needs. Installed as <netlap/netlap.h>.

#include "models/builtin/open_network.h"  // open_network
#include "models/files/inputs.h"          // bind_inputs: from files, or made up
#include "models/model.h"                 // Model: run, step, profile
#include "models/train/trainer.h"         // Trainer: step
#include "runtime/base/error.h"           // InputError, DeviceError
#include "runtime/base/notice.h"          // set_listener
#include "runtime/base/thread_pool.h"     // set_thread_count
