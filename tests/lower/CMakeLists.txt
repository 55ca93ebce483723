camshaft_test(lower cam_lower cam_passes cam_test_support)
target_sources(lower_test PRIVATE plain_machine.cpp)
