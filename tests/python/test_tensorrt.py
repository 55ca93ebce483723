import ast
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import small_models as models
from numpy.testing import assert_allclose
from small_models import BUILD, ROOT, SharedCase, dense_answer, dense_input, dense_model

import camshaft
import camshaft.tensorrt as trt


class Session(trt.ILogger):
    """What a program makes on the way to an engine. It is also the logger."""

    def __init__(self, model, *ranges):
        trt.ILogger.__init__(self)
        self.text = ""
        self.builder = trt.Builder(self)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        self.parser = trt.OnnxParser(self.network, self)
        self.is_parsed = self.parser.parse(model)
        self.config = self.builder.create_builder_config()
        for low, high in ranges:
            profile = self.builder.create_optimization_profile()
            profile.set_shape("x", min=(low, 32), opt=(high, 32), max=(high, 32))
            self.config.add_optimization_profile(profile)

    def log(self, severity, msg):
        if severity <= trt.Logger.WARNING:
            self.text += msg + "\n"

    def build(self):
        plan = self.builder.build_serialized_network(self.network, self.config)
        return plan and trt.Runtime(self).deserialize_cuda_engine(plan)


def addresses(*arrays):
    return [array.ctypes.data for array in arrays]


@pytest.fixture
def version_8():
    trt._version.choose("8.6.1")
    yield
    trt._version.choose(None)


@pytest.mark.parametrize("script", ["tensorrt_bindings.py", "tensorrt_named.py"])
@pytest.mark.parametrize("source", ["generated", "seed_retinaface"])
def test_scripts_of_both_styles_run_unchanged(script, source, dense_path, tmp_path):
    def run(*inputs):
        command = [sys.executable, "-m", "camshaft.tensorrt", ROOT / "examples/python" / script, "plan", "out.npz"]
        subprocess.run([*command, *inputs], check=True, cwd=tmp_path, timeout=120)
        return list(np.load(tmp_path / "out.npz").values())

    case = None if source == "generated" else SharedCase(source)
    flags = (
        [f"--onnx={case.model}", *case.shape_flags()]
        if case
        else [f"--onnx={dense_path}", "--minShapes=x:1x32", "--maxShapes=x:8x32"]
    )
    subprocess.run([BUILD / "bin/trtexec", *flags, "--saveEngine=plan", "--buildOnly"], check=True, cwd=tmp_path)
    if case is None:
        np.save(tmp_path / "x.npy", dense_input(3))
        assert_allclose(run("x.npy")[0], dense_answer(dense_input(3)), atol=1e-5)
    for folder in case.sets if case else ():
        case.check(folder, run(folder / "input_0.npy"))


def test_nothing_shadows_tensorrt_until_asked():
    script = """
import sys, camshaft.tensorrt as ours
assert "tensorrt" not in sys.modules
ours.install("8.6.1")
import tensorrt
assert tensorrt is ours and tensorrt.__version__ == "8.6.1"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    folder = subprocess.check_output([sys.executable, "-m", "camshaft.tensorrt", "--path"], text=True).strip()
    subprocess.run([sys.executable, "-c", "import tensorrt; tensorrt.Builder"], check=True, cwd=folder)


def test_the_stubs_have_the_names_of_the_module():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    def defined(body):
        return {getattr(each, "name", None) or ast.unparse(each).split()[0].rstrip(":"): each for each in body}

    stubs = {}
    for name in ("_core.pyi", "_enums.pyi"):
        body = ast.parse((ROOT / "python/camshaft/tensorrt" / name).read_text()).body
        stubs |= defined(each for each in body if isinstance(each, ast.ClassDef | ast.FunctionDef))
    assert public(stubs) == public(vars(trt._core))
    for name in public(stubs):
        if isinstance(found := getattr(trt._core, name), type):
            assert public(defined(stubs[name].body)) == public([*vars(found), *getattr(found, "__members__", ())]), name


def test_conventions():
    dims = trt.Dims([1, 3, -1])
    assert dims == (1, 3, -1) and dims == [1, 3, -1] and dims != (1, 3) and dims[1:] == (3, -1)
    assert str(dims) == "(1, 3, -1)" and trt.volume(trt.Dims4(1, 2, 3, 4)) == 24
    assert trt.nptype(trt.float16) is np.float16 and {trt.float32: 1}[trt.DataType.FLOAT]
    assert trt.Logger.Severity.VERBOSE == trt.Logger.VERBOSE and str(trt.int8) == "DataType.INT8"
    with pytest.raises(TypeError):
        trt.nptype(trt.bfloat16)
    assert not hasattr(Session(dense_model()).network, "add_nonsense")
    with pytest.raises(RuntimeError, match="min <= opt <= max"):
        Session(dense_model(), (4, 2))


def test_setting_an_attribute_that_does_not_exist_raises():
    session = Session(dense_model(1))
    network, engine = session.network, session.build()
    objects = [
        session.builder,
        network,
        session.parser,
        session.config,
        network[0],
        network.get_input(0),
        network.add_loop(),
    ]
    objects += [
        session.builder.create_optimization_profile(),
        trt.Logger(),
        trt.Runtime(session),
        engine,
        engine.create_execution_context(),
    ]
    for each in objects:
        with pytest.raises(AttributeError, match="nonsense"):
            each.nonsense = 1
    for name, value in [("algorithm_selector", trt.IAlgorithmSelector()), ("plugins_to_serialize", ["plugin.so"])]:
        with pytest.raises(camshaft.errors.UnsupportedError):
            setattr(session.config, name, value)
    with pytest.raises(camshaft.errors.UnsupportedError, match="ONNX Expand node"):
        Session(models.expand_model()).network[0].stride = (1, 1)


def test_calls_that_add_layers_take_keywords_and_copy_their_dims():
    network = Session(dense_model(2)).network
    dims = trt.Dims([0, 0])
    layer = network.add_slice(input=network.get_input(0), start=dims, shape=(2, 4), stride=(1, 1))
    dims[1] = 30
    assert layer.start == (0, 0) and isinstance(layer, trt.ISliceLayer) and network[2] == layer
    for call in (lambda: network.add_slice(network.get_input(0)), lambda: network.add_identity(None)):
        with pytest.raises(TypeError):
            call()


@pytest.mark.parametrize(("version", "tf32", "strip"), [("8.6.1", 7, 21), ("10.16.0", 6, 19), ("11.1.0", 6, 18)])
def test_flags_have_the_numbers_of_the_version(version, tf32, strip, version_8):
    trt._version.choose(version)
    config = Session(dense_model()).config
    assert (int(trt.BuilderFlag.TF32), int(trt.BuilderFlag.STRIP_PLAN), config.flags) == (tf32, strip, 1 << tf32)
    for flag in trt.BuilderFlag:
        config.flags = 1 << int(flag)
        assert [each for each in trt.BuilderFlag if config.get_flag(each)] == [flag]


def test_a_recorder_and_allocators_are_called():
    class Helper(trt.IErrorRecorder, trt.IGpuAllocator):
        def __init__(self):
            self.errors, self.blocks, self.taken = [], {}, 0

        def report_error(self, val, desc):
            self.errors.append((val, desc))

        def allocate(self, size, alignment, flags):
            block = np.zeros(size + alignment, "u1")
            self.blocks[address := block.ctypes.data + -block.ctypes.data % alignment] = block
            self.taken += size
            return address

        def deallocate(self, memory):
            del self.blocks[memory]

    session = Session(models.parse("g (float[64,64] x) => (float[64,64] y) { a = MatMul(x, x) y = MatMul(a, a) }"))
    runtime, helper, temporary = trt.Runtime(session), Helper(), Helper()
    runtime.error_recorder = runtime.gpu_allocator = helper
    engine = runtime.deserialize_cuda_engine(session.builder.build_serialized_network(session.network, session.config))
    first, second = engine.create_execution_context(), engine.create_execution_context()
    second.temporary_allocator = temporary
    x, y = np.eye(64, dtype="f4") * 2, np.zeros((64, 64), "f4")
    assert first.execute_v2(addresses(x, y)) and second.execute_v2(addresses(x, y)) and (y == 8 * x).all()
    assert helper.taken >= x.nbytes and temporary.taken >= x.nbytes
    assert not first.set_input_shape("z", (1,)) and "'z'" in helper.errors[0][1] and "'z'" in session.text
    assert helper.errors[0][0] == trt.ErrorCodeTRT.INVALID_ARGUMENT
    del engine, first, second
    assert not helper.blocks and not temporary.blocks


def test_a_stripped_plan_is_refitted_from_the_model():
    session = Session(dense_model(2))
    session.config.set_flag(trt.BuilderFlag.REFIT)
    engine = session.build()
    config = engine.create_serialization_config()
    config.set_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    engine = trt.Runtime(session).deserialize_cuda_engine(engine.serialize_with_config(config))
    refitter = trt.Refitter(engine, session)
    (name,) = refitter.get_missing_weights()
    assert refitter.get_weights_prototype(name).nbytes == models.WEIGHTS.nbytes
    assert engine.get_engine_stat(trt.EngineStat.STRIPPED_WEIGHTS_SIZE) == models.WEIGHTS.nbytes
    reader, doubled = trt.OnnxParserRefitter(refitter, session), 2 * models.WEIGHTS
    assert not reader.refit_from_bytes(models.nonzero_model()) and name in reader.get_error(0).desc()
    assert reader.load_model_proto(dense_model(2)) and reader.load_initializer(
        name, doubled.ctypes.data, doubled.nbytes
    )
    assert reader.refit_model_proto() and refitter.refit_cuda_engine()
    x, y = dense_input(2), np.zeros((2, 16), "f4")
    assert engine.create_execution_context().execute_v2(addresses(x, y))
    assert_allclose(y, dense_answer(2 * x), atol=1e-5)
    with pytest.raises(camshaft.Error, match=r"BuilderFlag\.REFIT"):
        trt.Refitter(Session(dense_model(2)).build(), session)


def test_every_parsed_layer_has_a_type():
    layer = Session(models.parse("g (float[1,3,h,w] x) => (float[1,3,1,1] y) { y = GlobalAveragePool(x) }")).network[0]
    layer.__class__ = trt.IPoolingLayer
    assert layer.type == trt.LayerType.POOLING


def test_failures_return_none_or_false_and_are_logged():
    session = Session(models.parse("g (float[1] x) => (float[1] y) { a = Foo(x) y = Bar(a) }"))
    assert not session.is_parsed and session.build() is None
    assert session.parser.num_errors == 2 and "Foo" in str(session.parser.get_error(0))
    assert (session.parser.get_error(1).node(), session.parser.get_error(1).node_operator()) == (1, "Bar")
    assert trt.Runtime(session).deserialize_cuda_engine(b"ftrt" + bytes(100)) is None and "TensorRT" in session.text

    session = Session(dense_model(), (1, 4))
    context = session.build().create_execution_context()
    assert not context.set_input_shape("x", (5, 32)) and not context.set_tensor_address("z", 256)
    assert context.infer_shapes() == ["x"] and not context.all_binding_shapes_specified
    assert not context.execute_async_v3(0) and not context.execute_v2([])
    session.config.set_flag(trt.BuilderFlag.SAFETY_SCOPE)
    assert session.build() is None and "no safety runtime" in session.text


def test_max_batch_size():
    session = Session(dense_model(1))
    session.builder.max_batch_size = 8
    engine = session.builder.build_cuda_engine(session.network)
    x, y = (np.zeros(trt.volume(engine.get_binding_shape(name)) * engine.max_batch_size, "f4") for name in engine)
    x[:] = dense_input(8).ravel()
    context = engine.create_execution_context()
    for batch in (8, 1, 5):
        y[:] = -1
        assert context.execute(batch_size=batch, bindings=addresses(x, y))
        assert context.get_binding_shape(1) == (batch, 16) and (y[batch * 16 :] == -1).all()
        assert_allclose(y.reshape(8, 16)[:batch], dense_answer(dense_input(8))[:batch], atol=1e-5)
    assert not context.execute_async(9, addresses(x, y), 0) and "max_batch_size = 9" in session.text


def test_a_model_that_cannot_take_a_batch_still_builds():
    session = Session(models.parse("g (float[1,4] x) => (float[4] y) { y = Squeeze(x, axes) }", axes=np.array([0])))
    session.builder.max_batch_size = 8
    assert session.build().get_binding_shape(0) == (1, 4)


def test_overwriting_an_inputs_shape_changes_the_batch():
    session = Session(dense_model(1))
    session.network.get_input(0).shape = [4, 32]
    engine = session.build()
    x, y = dense_input(4), np.zeros((4, 16), "f4")
    assert engine.get_tensor_shape("y") == (4, 16) and engine.create_execution_context().execute_v2(addresses(x, y))
    assert_allclose(y, dense_answer(x), atol=1e-5)


def test_a_pinned_axis_reads_as_its_size_and_is_explained():
    session = Session(dense_model(), (1, 1))
    assert session.build().get_tensor_shape("x") == (1, 32)
    assert "pins axis 0 of 'x' to 1" in session.text


def test_each_profile_has_its_bindings(version_8):
    engine = Session(dense_model(), (1, 2), (4, 8)).build()
    assert list(engine) == ["x", "y", "x [profile 1]", "y [profile 1]"] and engine["y"] == 1
    assert engine.get_profile_shape(1, 2) == [(4, 32), (8, 32), (8, 32)]
    context = engine.create_execution_context()
    context.active_optimization_profile = 1
    x, y = dense_input(5), np.zeros((5, 16), "f4")
    assert context.set_binding_shape(2, x.shape)
    assert context.execute_async(bindings=[0, 0, *addresses(x, y)], stream_handle=0)
    assert_allclose(y, dense_answer(x), atol=1e-5)


def test_version_8_takes_32_bit_ids(version_8):
    engine = Session(models.lookup_model()).build()
    assert engine.get_binding_dtype("ids") == trt.int32
    ids, rows = np.array([5, 2], np.int32), np.zeros((2, 16), "f4")
    context = engine.create_execution_context()
    assert context.set_binding_shape(0, (2,)) and context.execute_v2(addresses(ids, rows))
    assert (rows == models.WEIGHTS[ids]).all()


def test_the_old_style_is_warned_of_int64():
    session = Session(models.lookup_model())
    session.build().create_execution_context().set_binding_shape(0, (2,))
    assert "CAMSHAFT_TENSORRT_VERSION" in session.text


def test_shape_inputs():
    session = Session(models.expand_model())
    assert session.network.get_input(1).is_shape_tensor
    profile = session.builder.create_optimization_profile()
    profile.set_shape_input("size", [1, 1], [2, 2], [4, 4])
    session.config.add_optimization_profile(profile)
    engine = session.build()
    assert engine.is_shape_inference_io("size") and engine.get_tensor_profile_values(0, "size")[2] == [4, 4]
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["size"]
    x, y = np.array([7], "f4"), np.zeros((2, 3), "f4")
    assert context.set_shape_input(1, [2, 3]) and context.get_tensor_shape("y") == (2, 3)
    assert context.execute_v2([x.ctypes.data, None, y.ctypes.data]) and (y == 7).all()


def test_enumerations_can_be_listed_and_sorted():
    members = sorted((member for member, _ in trt.TensorIOMode.__entries.values()), reverse=True)
    assert members == [trt.TensorIOMode.OUTPUT, trt.TensorIOMode.INPUT, trt.TensorIOMode.NONE]


def test_dir_lists_only_tensorrts_members():
    session = Session(dense_model(2))
    for each in (session.config, session.network, session.network[0], session.network.get_input(0)):
        names = [name for name in dir(each) if not name.startswith("__")]
        assert names and not [name for name in names if name.startswith("_")]


def test_output_allocator_and_profiler():
    class Watcher(trt.IOutputAllocator, trt.IProfiler):
        layers = ""

        def reallocate_output(self, tensor_name, memory, size, alignment):
            assert size > 0
            self.memory = np.zeros(size // 8 + 1, np.int64)
            return self.memory.ctypes.data

        def notify_shape(self, tensor_name, shape):
            self.places = self.memory[: shape[1]].tolist()

        def report_layer_time(self, layer_name, ms):
            self.layers += layer_name

    context, watcher = Session(models.nonzero_model()).build().create_execution_context(), Watcher()
    x = np.zeros(5, "f4")
    assert context.set_tensor_address("x", x.ctypes.data) and context.set_output_allocator("places", watcher)
    assert context.execute_async_v3(stream_handle=0) and watcher.places == []
    x[[1, 4]], context.profiler = 1, watcher
    assert context.execute_async_v3(0) and watcher.places == [1, 4] and "/NonZero" in watcher.layers
    assert context.get_tensor_shape("places") == (1, -1)  # Only the allocator learns the size.


def test_editing_the_network_and_inspecting_the_engine():
    session = Session(dense_model(2))
    product, sigmoid = session.network
    assert (product.type, sigmoid.type) == (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.ACTIVATION)
    inner = product.get_output(0)
    assert inner.shape == (2, 16) and inner.dtype == trt.float32
    session.network.unmark_output(sigmoid.get_output(0))
    session.network.mark_output(inner)
    inner.name, product.precision = "logits", trt.float32
    session.config.set_flag(trt.BuilderFlag.FP16)
    engine = session.build()
    x, logits = dense_input(2), np.zeros((2, 16), "f4")
    assert list(engine) == ["x", "logits"] and engine.create_execution_context().execute_v2(addresses(x, logits))
    assert_allclose(logits, x @ models.WEIGHTS, atol=1e-5)
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    assert "[ONNX Layer: /MatMul]" in layers["Layers"][0]["Metadata"]


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self):
        trt.IInt8MinMaxCalibrator.__init__(self)
        self.cache, self.batches = None, [dense_input(8, seed) for seed in range(3)]

    def get_batch(self, names):
        self.current = self.batches.pop() if self.batches else None
        return None if self.current is None else addresses(self.current)

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def test_calibrator_and_its_cache():
    session = Session(dense_model(), (1, 8))
    session.config.set_flag(trt.BuilderFlag.INT8)
    assert session.build() is None and "calibrat" in session.text
    session.config.int8_calibrator = calibrator = Calibrator()
    first = session.build().serialize()
    scale = dict(line.rsplit(": ", 1) for line in calibrator.cache.decode().splitlines()[1:])["x"]
    largest = max(np.abs(dense_input(8, seed)).max() for seed in range(3))
    assert_allclose(np.frombuffer(bytes.fromhex(scale), ">f4") * 127, largest, rtol=1e-2)
    assert session.build().serialize().nbytes == pytest.approx(first.nbytes, abs=256)

    session.config.int8_calibrator = None
    session.network.get_input(0).dynamic_range = (-4, 4)
    assert session.build() is not None


def test_a_dynamic_range_replaces_the_calibrated_one_with_or_without_a_cache():
    session, x = Session(dense_model(8)), dense_input(8)
    session.config.set_flag(trt.BuilderFlag.INT8)
    session.config.int8_calibrator = Calibrator()
    session.network.get_input(0).dynamic_range = (-0.25, 0.25)
    for _ in ("calibrates", "reads the cache"):
        y = np.empty((8, 16), np.float32)
        assert session.build().create_execution_context().execute_v2(addresses(x, y))
        assert_allclose(y, dense_answer(x.clip(-0.25, 0.25)), atol=0.02)


@pytest.mark.parametrize(
    ("batch", "words"), [(None, "gave no batch"), ([], "gave no batch"), ([0], "no address for 'x'")]
)
def test_a_calibrator_without_data_is_blamed(batch, words):
    session = Session(dense_model(), (1, 8))
    session.config.set_flag(trt.BuilderFlag.INT8)
    session.config.int8_calibrator = trt.IInt8EntropyCalibrator2()
    session.config.int8_calibrator.get_batch = lambda names: batch
    assert session.build() is None and words in session.text


def test_what_is_missing_says_what_to_do_and_is_still_absent():
    for name, words in [("UffParser", "to ONNX"), ("plugin", "IPluginV3")]:
        assert not hasattr(trt, name)
        with pytest.raises(AttributeError, match=words):
            getattr(trt, name)


def test_what_is_refused_says_what_to_do():
    session = Session(dense_model(1))
    session.config.set_flag(trt.BuilderFlag.REFIT)
    engine, cache = session.build(), session.config.create_timing_cache(b"")
    context = engine.create_execution_context_without_device_memory()
    for call, words in [
        (cache.queryKeys, "cannot be listed"),
        (lambda: setattr(session.config, "build_route", "-a=b"), "optimisation level 5"),
        (lambda: setattr(context, "unfused_tensors_debug_state", True), "no debug tensors"),
        (lambda: session.network.add_plugin(lambda: None), "IPluginV3"),
    ]:
        with pytest.raises(camshaft.errors.UnsupportedError, match=words):
            call()
    assert not context.set_communicator(None) and "one GPU" in session.text
    assert not trt.Refitter(engine, session).set_dynamic_range("x", (-1, 1)) and "build the plan again" in session.text
    strategy = context.get_runtime_config().get_execution_context_allocation_strategy()
    assert strategy == trt.ExecutionContextAllocationStrategy.USER_MANAGED


def test_timing_cache_monitor_and_stream_reader():
    class Helper(trt.IProgressMonitor, trt.IStreamReader):
        open_phases, go_on = 0, True

        def phase_start(self, phase_name, parent_phase, num_steps):
            self.open_phases += 1

        def step_complete(self, phase_name, step):
            return self.go_on

        def phase_finish(self, phase_name):
            self.open_phases -= 1

        def read(self, size):
            return self.file.read(size)

    session, helper = Session(dense_model(1)), Helper()
    cache = session.config.create_timing_cache(b"")
    assert session.config.set_timing_cache(cache, ignore_mismatch=True)
    session.config.progress_monitor = helper
    with session.builder.build_serialized_network(session.network, session.config) as plan:
        helper.file = io.BytesIO(plan)
    assert trt.Runtime(session).deserialize_cuda_engine(helper).num_io_tensors == 2
    assert cache.combine(session.config.create_timing_cache(cache.serialize()), True) and cache.serialize().nbytes
    helper.go_on = False
    assert session.build() is None and helper.open_phases == 0


def test_advice_is_in_the_terms_of_tensorrt():
    session = Session(dense_model(), (1, 4))
    assert not session.build().create_execution_context().set_input_shape("x", (5, 32))
    assert "Rebuild with the profile's max at x:5x32" in session.text
    assert trt.Runtime(session).deserialize_cuda_engine(dense_model()) is None
    assert "with camshaft's trtexec or Builder" in session.text
    session.config.set_flag(trt.BuilderFlag.INT8)
    assert session.build() is None
    assert "set config.int8_calibrator" in session.text and "--" not in session.text

    context = Session(models.pair_model()).build().create_execution_context()
    assert context.set_input_shape("a", (2, 3)) and context.set_input_shape("b", (3, 3))
    with pytest.raises(RuntimeError, match="they must be equal"):
        context.infer_shapes()


def test_a_profiler_can_be_told_on_demand():
    class Profiler(trt.IProfiler):
        count = 0

        def report_layer_time(self, layer_name, ms):
            self.count += 1

    engine = Session(dense_model(2)).build()
    assert isinstance(engine, trt.tensorrt.ICudaEngine)
    context = engine.create_execution_context()
    context.profiler, context.enqueue_emits_profile = Profiler(), False
    x, y = dense_input(2), np.zeros((2, 16), "f")
    with pytest.raises(RuntimeError, match="no profile -1"):
        context.set_optimization_profile_async(-1, 0)
    assert (
        context.execute_async_v2(dict(enumerate(addresses(x, y))).values(), 0, input_consumed=1)
        and context.profiler.count == 0
    )
    assert_allclose(y, dense_answer(x), atol=1e-5)
    assert context.report_to_profiler() and context.profiler.count == engine.num_layers
    context.enqueue_emits_profile = True
    assert (
        context.execute_async_v3(0) and context.report_to_profiler() and context.profiler.count == 2 * engine.num_layers
    )


class QuietProfiler(trt.IProfiler):
    def report_layer_time(self, layer_name, ms):
        pass


def test_reporting_to_a_profiler_leaves_the_programs_buffers_alone():
    model = models.parse("g (float[4] state) => (float[4] next) { next = Add(state, w) }", w=np.ones(4, "f"))
    context, state = Session(model).build().create_execution_context(), np.zeros(4, "f")
    context.profiler, context.enqueue_emits_profile = QuietProfiler(), False
    for step in (1, 2, 3):
        assert context.execute_v2(addresses(state, state)) and context.report_to_profiler()
        assert (state == step).all()


@pytest.mark.parametrize("emits", [False, True])
def test_a_profiler_does_not_advance_kept_state(emits, tmp_path):
    text = "g (float[4] x, float[4] old) => (float[4] y, float[4] new) { new = Add(old, x) y = Relu(new) }"
    camshaft.build(models.parse(text), state="old=new").save(tmp_path / "a.plan")
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine((tmp_path / "a.plan").read_bytes())
    context = engine.create_execution_context()
    context.profiler, context.enqueue_emits_profile = QuietProfiler(), emits
    for step in (1, 2, 3):
        both = np.ones(4, "f")
        assert context.execute_v2(addresses(both, both)) and context.report_to_profiler()
        assert (both == step).all()


@pytest.mark.parametrize("emits", [False, True])
def test_a_profiler_does_not_change_seeded_numbers(emits):
    engine = Session(models.parse("g (float[4] x) => (float[4] y) { y = RandomNormalLike<seed=1.0>(x) }")).build()
    plain, profiled = engine.create_execution_context(), engine.create_execution_context()
    profiled.profiler, profiled.enqueue_emits_profile = QuietProfiler(), emits
    x, y, z = np.zeros((3, 4), "f")
    for _ in range(3):
        assert plain.execute_v2(addresses(x, y)) and profiled.execute_v2(addresses(x, z))
        assert profiled.report_to_profiler() and y.all() and (y == z).all()


def test_a_profiled_call_fails_for_its_own_bad_index_only():
    model = models.parse("g (int64[1] ids) => (float[1] y) { y = Gather(w, ids) }", w=np.arange(4, dtype="f"))
    context = Session(model).build().create_execution_context()
    good, bad, y = np.array([2]), np.array([9]), np.zeros(1, "f")
    assert context.execute_async_v2(addresses(bad, y), 0)
    context.profiler = QuietProfiler()
    assert context.execute_v2(addresses(good, y)) and y == 2
    assert not context.execute_v2(addresses(bad, y))
    assert context.execute_v2(addresses(good, y))
