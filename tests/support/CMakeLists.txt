file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cam_test_support STATIC ${sources})
target_include_directories(cam_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cam_test_support PUBLIC cam_ir)
