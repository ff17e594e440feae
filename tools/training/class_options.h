#pragma once

#include "models/classes/classes.h"
#include "models/data/open_datasets.h"
#include "tools/cli/arguments.h"

namespace netlap {

/// --classes, --labels.
OptionGroup class_options();

/// Those of --labels; empty if that is not given.
ClassNames read_class_names(const Arguments& arguments);

/// Throws an InputError that names a class of the images which is not among `known`, if both have
/// names. `source` says where `known` comes from.
void expect_known_classes(const ClassNames& of_images, const ClassNames& known,
                          const std::string& source);

/// A model and data that agree on their classes.
struct Classified {
  Network network;
  Datasets data;
};

/// Opens the data for training, and gives the model the head and the names for its classes.
Classified open_classified(const Arguments& arguments, const Network& network, DataSources sources);

}  // namespace netlap
