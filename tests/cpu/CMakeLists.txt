camshaft_test(cpu cam_cpu cam_passes cam_test_support)
