camshaft_test(base cam_base)
