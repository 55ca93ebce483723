// What each file of the module includes, and the part of the module that it defines.
#pragma once

#include "casters.h"
#include "gil.h"

namespace camshaft::python {

void bind_build(nb::module_& module);
void bind_run(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_paths(nb::module_& module);
void bind_identities(nb::module_& module);
void bind_network(nb::module_& module);
void bind_batcher(nb::module_& module);

}  // namespace camshaft::python
