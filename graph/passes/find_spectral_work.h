#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace netlap {

/// For each node, whether it is part of a spectrogram front end: linear work on a signal (an STFT),
/// its power or magnitude, a filter bank, and then a logarithm or a root. The last step magnifies
/// small values, so 16 bits fail there twice: a quiet signal's power underflows, and the rounding
/// of a loud frequency drowns the quiet ones.
///
/// The rule follows the data, not the operators' names. A product is marked if its result reaches a
/// logarithm or a root through such steps alone, and it reads either a linear function of the
/// model's inputs or a power. Any activation function ends the chain, and a root that only serves
/// as a divisor is a normalisation, unless each frequency has its own, so the layers of
/// ordinary networks are not marked. A mel
/// spectrogram that is a model's output is marked without a logarithm too.
std::vector<bool> find_spectral_work(const Graph& graph);

}  // namespace netlap
