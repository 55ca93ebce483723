camshaft_test(cuda_toolkit cam_cuda cam_passes)

find_path(CUDA_HEADER_FOLDER cuda.h PATHS /usr/local/cuda/include)
find_library(CUDA_DRIVER_STUB cuda PATHS /usr/local/cuda/lib64/stubs)
if(CUDA_HEADER_FOLDER AND CUDA_DRIVER_STUB)
  target_include_directories(cuda_toolkit_test SYSTEM PRIVATE ${CUDA_HEADER_FOLDER})
  target_compile_definitions(cuda_toolkit_test PRIVATE CAM_DRIVER_STUB="${CUDA_DRIVER_STUB}")
endif()
