camshaft_layer(ir HOT LINK cam_base)
