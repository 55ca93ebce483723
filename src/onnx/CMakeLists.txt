camshaft_layer(onnx LINK cam_ir)
