"""With this folder on PYTHONPATH, `import tensorrt` gives camshaft's module."""

import sys

import camshaft.tensorrt

sys.modules[__name__] = sys.modules["tensorrt.tensorrt"] = camshaft.tensorrt
