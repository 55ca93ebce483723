camshaft_layer(base HOT LINK Threads::Threads)
