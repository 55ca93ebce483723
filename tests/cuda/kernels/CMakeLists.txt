file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cuda_kernels_test ${sources})
target_link_libraries(cuda_kernels_test PRIVATE cam_cuda cam_test_support GTest::gtest)
target_compile_definitions(cuda_kernels_test PRIVATE CAM_EMULATOR_LIBRARY="$<TARGET_FILE:cuda_emulator>")
add_dependencies(cuda_kernels_test cuda_emulator)

add_test(NAME cuda_kernels COMMAND cuda_kernels_test)
add_test(NAME cuda_kernels_sm_80 COMMAND cuda_kernels_test --compile-for=sm_80)
add_test(NAME cuda_kernels_sm_90 COMMAND cuda_kernels_test --compile-for=sm_90)
set_tests_properties(cuda_kernels cuda_kernels_sm_80 cuda_kernels_sm_90
                     PROPERTIES ENVIRONMENT CAMSHAFT_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
