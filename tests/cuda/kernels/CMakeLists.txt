file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cuda_kernels_test ${sources})
target_link_libraries(cuda_kernels_test PRIVATE cam_cuda cam_test_support GTest::gtest)
target_compile_definitions(cuda_kernels_test PRIVATE CAM_EMULATOR_LIBRARY="$<TARGET_FILE:cuda_emulator>")
add_dependencies(cuda_kernels_test cuda_emulator)

add_test(NAME cuda_kernels COMMAND cuda_kernels_test)
set(names cuda_kernels)
foreach(target sm_61 sm_70 sm_72 sm_75 sm_80 sm_86 sm_87 sm_89 sm_90 sm_100 sm_110 sm_120)
  add_test(NAME cuda_kernels_${target} COMMAND cuda_kernels_test --compile-for=${target})
  list(APPEND names cuda_kernels_${target})
endforeach()
# The kernels in which TMA feeds mma.sync.
add_test(NAME cuda_kernels_as_sm_120 COMMAND ${CMAKE_COMMAND} -E env CAMSHAFT_CUDA_AS=sm_120
         $<TARGET_FILE:cuda_kernels_test> --gtest_filter=*.wgmma_ragged:*.wgmma_int8:*.folded_rms_norm:*.mma_many*:*.flash_many_causal_tiles)
set_tests_properties(${names} cuda_kernels_as_sm_120
                     PROPERTIES ENVIRONMENT CAMSHAFT_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
