camshaft_test(onnx cam_onnx cam_test_support)
target_compile_definitions(onnx_test PRIVATE CAMSHAFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
