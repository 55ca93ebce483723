camshaft_test(plan cam_plan cam_test_support)
