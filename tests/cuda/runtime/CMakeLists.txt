camshaft_test(cuda_runtime cam_cuda cam_passes cam_test_support)
target_sources(cuda_runtime_test PRIVATE emulated.cpp)
target_compile_definitions(cuda_runtime_test PRIVATE CAM_EMULATOR="$<TARGET_FILE:cuda_emulator>")
add_dependencies(cuda_runtime_test cuda_emulator)
