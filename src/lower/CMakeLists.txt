camshaft_layer(lower LINK cam_ir)
