// A spectrum spans many more orders of magnitude than a narrow float, and its logarithm shows the quietest of them.
#pragma once

#include <string_view>
#include <unordered_set>

#include "ir/graph.h"

namespace cam::passes {

constexpr std::string_view kPartOfSpectrum = "it is part of a spectrum, whose quiet parts need every digit";
constexpr std::string_view kWideSpectrumKey = "camshaft.wide_spectrum";  // In Graph::metadata.

// The nodes that must stay wide for that: the linear transform of a signal, the squares of its result, and all that
// sums and filters those, up to their logarithm.
std::unordered_set<const ir::Node*> find_spectra(const ir::Graph& graph);

// Whether a build that narrows floats has kept a spectrum's products in FP32. The mark is stored with the graph.
void mark_wide_spectrum(ir::Graph& graph);
bool has_wide_spectrum(const ir::Graph& graph);

}  // namespace cam::passes
