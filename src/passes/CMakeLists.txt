camshaft_layer(passes LINK cam_ir)
set_source_files_properties(weights.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O2>)
