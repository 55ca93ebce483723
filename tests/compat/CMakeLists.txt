# The same tests against the headers of both versions.
camshaft_test(compat camshaft nvinfer nvonnxparser nvinfer_plugin Threads::Threads)
camshaft_test(compat8 camshaft nvinfer8 nvonnxparser8 nvinfer_plugin8 Threads::Threads)
set_target_properties(compat_test compat8_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_library(double_op MODULE double_op.c)
target_link_libraries(double_op PRIVATE camshaft)
