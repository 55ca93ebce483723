camshaft_test(serve cam_engine)
