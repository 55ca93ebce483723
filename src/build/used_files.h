// The files that a build reads, none of which may be written over.
#pragma once

#include <vector>

#include "base/file_identity.h"
#include "build/model.h"
#include "build/options.h"

namespace cam::build {

// The model's own file and its weights' files. For a network's model, those of the models that it was read from.
std::vector<UsedFile> files_of(const Model& model);

// The model may be null. The caches are among them, and so this throws if a cache is any of the others.
std::vector<UsedFile> used_files(const Model* model, const Options& options);

}  // namespace cam::build
