camshaft_test(engine cam_api cam_test_support)
