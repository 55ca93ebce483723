# The same tests against the headers of both versions.
camshaft_test(compat camshaft nvinfer nvonnxparser nvinfer_plugin nvinfer_safe Threads::Threads)
camshaft_test(compat8 camshaft nvinfer8 nvonnxparser8 nvinfer_plugin8 Threads::Threads)
set_target_properties(compat_test compat8_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_library(double_op MODULE double_op.c)
target_link_libraries(double_op PRIVATE camshaft)

# For the Python tests. Each holds its own copy of the library's code, since both libraries have one name.
foreach(suffix "" 8)
  add_library(tensorrt_driver${suffix} MODULE driver.cpp $<TARGET_OBJECTS:nvinfer${suffix}> $<TARGET_OBJECTS:nvonnxparser${suffix}>)
  target_include_directories(tensorrt_driver${suffix} PRIVATE ${PROJECT_BINARY_DIR}/tensorrt${suffix}/include)
  target_link_libraries(tensorrt_driver${suffix} PRIVATE tensorrt_core ${CMAKE_DL_LIBS})
  target_link_options(tensorrt_driver${suffix} PRIVATE LINKER:-Bsymbolic)
  set_target_properties(tensorrt_driver${suffix} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endforeach()

add_library(offset_plugin MODULE offset_plugin.cpp)
target_link_libraries(offset_plugin PRIVATE nvinfer camshaft)
