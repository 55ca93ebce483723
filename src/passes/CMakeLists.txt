camshaft_layer(passes LINK cam_ir)
set_source_files_properties(weights.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O2>)
# No sum is fused with its product, so that one calibration gives the same weights on every processor.
set_source_files_properties(round_weights.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-fno-trapping-math;-ffp-contract=off")
