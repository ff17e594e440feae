#pragma once

#include <string_view>

#include "models/data/batch_order.h"
#include "models/data/loader_options.h"
#include "models/data/open_datasets.h"
#include "tools/cli/arguments.h"

namespace netlap {

// The options of every command that reads a data set. Such a command takes `media_options` too.

/// --data, --batch, --target, --vocab, --workers and so on.
OptionGroup data_options();

/// Throws an InputError that names `command` if --data is missing.
DataSources read_data_sources(const Arguments& arguments, std::string_view command);
/// The samples in order and without augmentation, at --batch or the size that the model fixes.
Batching read_batching(const Arguments& arguments, const Network& network);
/// 0 leaves it to the loader.
int read_workers(const Arguments& arguments);
/// --decode, for a command whose loader feeds the device.
Option decode_option();
JpegDecoding read_decoding(const Arguments& arguments);
std::optional<int64_t> read_most_unreadable(const Arguments& arguments);

}  // namespace netlap
