camshaft_test(ir cam_ir cam_test_support)
