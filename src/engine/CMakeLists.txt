camshaft_layer(engine LINK cam_plan cam_onnx cam_passes cam_cpu cam_cuda ${CMAKE_DL_LIBS})

set_source_files_properties(release.cpp PROPERTIES COMPILE_DEFINITIONS CAM_VERSION="${PROJECT_VERSION}")
set_source_files_properties(channel_statistics.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-fno-trapping-math")
