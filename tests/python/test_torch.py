"""PyTorch modules through torch.compile and through build, against eager PyTorch. With a GPU, they run on it."""

import copy
import ctypes
import gc
import os
import subprocess
import sys
import types
import weakref

import pytest

import camshaft

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, F, forward_ad = torch.nn, torch.nn.functional, torch.autograd.forward_ad
reports = pytest.importorskip("camshaft.torch", reason="onnxscript is not installed").reports
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    reports(clear=True)
    with torch.no_grad(), torch.device(DEVICE), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def compiled(model, **keywords):
    return torch.compile(model, backend="camshaft", **keywords)


def assert_same(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def total(field):
    return sum(getattr(report, field) for report in reports())


def left_to_pytorch():
    return {name: reason for report in reports() for name, reason in report.left_to_pytorch.items()}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.layer_norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, picture):
        x = F.gelu(self.norm(self.conv(picture))).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.layer_norm(x)).reshape(x.shape[0], -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return (x + attended.transpose(1, 2).flatten(2)) * self.gain / picture.shape[-1]


def test_sizes_that_vary_need_one_build():
    model = Block()
    fast = compiled(model, dynamic=True)
    for shape in [(2, 3, 4, 5), (5, 3, 2, 7), (2, 3, 30, 9)]:
        x = torch.randn(shape)
        assert_same(fast(x), model(x))
    assert (total("parts"), total("builds"), left_to_pytorch()) == (1, 1, {})


@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types(dtype, autocasts):
    model, x = Block(), torch.randn(2, 3, 4, 4)
    if not autocasts:
        model, x = model.to(dtype), x.to(dtype)
    with torch.autocast(DEVICE, dtype, enabled=autocasts):
        assert_same(compiled(model)(x), model(x), 4 * torch.finfo(dtype).eps)
    assert (total("builds"), left_to_pytorch()) == (1, {})


def test_numbers_and_types_are_promoted_as_in_pytorch():
    def mixed(half, whole):
        return (
            half * 1e5,
            half + whole,
            whole / 2,
            whole * 0.5,
            whole // -3,
            whole % -3,
            (whole > 0) + whole,
            half > 1e-9,
        )

    inputs = torch.tensor([1e-3, 0.0, -2e-4]).half(), torch.tensor([7, -7, 0], dtype=torch.int32)
    assert_same(compiled(mixed)(*inputs), mixed(*inputs), 1e-3)
    assert left_to_pytorch() == {}


def test_strides_and_aliases_are_pytorchs():
    def views(x, y):
        z = x.sin() + y
        return z, z.transpose(1, 2)[1], x[0]

    x, y = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(4, 10)[:, ::2]
    ours = compiled(views)(x, y)
    torch.testing.assert_close(ours, views(x, y), check_stride=True)
    ours[0].zero_()
    assert not ours[1].any() and ours[2].data_ptr() == x.data_ptr()


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.register_buffer("cache", torch.zeros(6, 4))
        self.register_buffer("length", torch.zeros(1, dtype=torch.int64))

    def forward(self, x, doubled):
        before = self.cache.sum(0)
        self.cache.index_copy_(0, self.length, self.project(x))
        self.length += 1
        doubled.mul_(2)
        return self.cache.softmax(0) + before + doubled


def test_inputs_and_buffers_change_in_place():
    ours = Cached()
    theirs = copy.deepcopy(ours)
    fast, strided = compiled(ours), torch.randn(2, 8)
    for _ in range(4):
        x, expected = torch.randn(1, 4), strided.clone()
        assert_same(fast(x, strided[0, ::2]), theirs(x, expected[0, ::2]))
        assert_same((ours.state_dict(), strided), (theirs.state_dict(), expected))
    assert (total("builds"), total("refits"), left_to_pytorch()) == (1, 0, {})


def test_what_we_lack_runs_in_pytorch_between_our_parts(caplog):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)

    def model(x):
        y = first(x)
        return second(torch.linalg.matrix_exp(y) + torch.rand_like(y)).reshape(x.shape[0] * 4, 4) + y.sum()

    fast = compiled(model, dynamic=True)
    for count in (2, 3):
        x = torch.randn(count, 4, 4)
        torch.manual_seed(1)
        ours = fast(x)
        torch.manual_seed(1)
        assert_same(ours, model(x))
    assert set(left_to_pytorch()) == {"aten.linalg_matrix_exp.default", "aten.rand_like.default"}
    assert "aten.linalg_matrix_exp.default runs in PyTorch" in caplog.text
    assert (total("parts"), total("builds")) == (2, 2)


def test_a_call_that_needs_gradients_gets_them():
    model, x = Block(), torch.randn(2, 3, 4, 4)
    fast = compiled(model)
    fast(x)
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(each(x).square().sum(), model.conv.weight) for each in (fast, model))
    assert_same(ours, theirs)
    assert "torch.no_grad()" in left_to_pytorch()["the whole graph"]


def test_gradients_are_not_lost_where_pytorch_does_not_trace_again():
    model, x = Block().requires_grad_(False), torch.randn(2, 3, 4, 4)
    fast = compiled(model)
    with torch.enable_grad():
        assert_same([fast(x), fast(x)], [model(x)] * 2)
        assert (total("builds"), left_to_pytorch()) == (1, {})
        model.requires_grad_(True)
        assert_same(*(torch.autograd.grad(each(x).square().sum(), model.conv.weight) for each in (fast, model)))
    fast = compiled(lambda x: x.sin() * 2)
    fast(x)
    with forward_ad.dual_level():
        assert_same(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, torch.ones_like(x)))).tangent, x.cos() * 2)


def test_norms_that_are_training_use_and_note_the_batchs_statistics():
    ours = nn.Sequential(nn.BatchNorm2d(3, momentum=0.3), nn.Tanh(), nn.InstanceNorm2d(3, track_running_stats=True))
    theirs, fast = copy.deepcopy(ours), compiled(ours)
    for training in (True, True, False):
        x = torch.randn(2, 3, 2, 2) + 1
        assert_same(fast.train(training)(x), theirs.train(training)(x))
        assert_same(ours.state_dict(), theirs.state_dict())
    assert total("builds") == 2


def test_an_axis_that_varies_can_be_chunked_and_resized():
    def halves(x):
        first, second = x.chunk(2)
        return F.interpolate(first - second, scale_factor=2.0), F.interpolate(x, (x.shape[0], 3), mode="bilinear")

    fast = compiled(halves, dynamic=True)
    for shape in [(4, 3, 5, 6), (8, 3, 2, 7)]:
        x = torch.randn(shape)
        assert_same(fast(x), halves(x))
    assert (total("builds"), left_to_pytorch()) == (1, {})


def test_a_negative_token_is_refused():
    fast = compiled(nn.Sequential(nn.Embedding(9, 8), nn.ReLU()).cpu())
    with pytest.raises(camshaft.errors.IndexOutOfRangeError, match="embedding"):
        fast(torch.tensor([1, -1], device="cpu"))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, at: x.gather(1, at[None]),
        lambda x, at: x.index_select(-1, at),
        lambda x, at: x.scatter(1, at[None], 2.0),
        lambda x, at: x.scatter_add(1, at[None], x[:1, :2]),
        lambda x, at: x.scatter_reduce(1, at[None], x[:1, :2], "amax", include_self=False),
        lambda x, at: x.index_add(0, at, x[:2]),
        lambda x, at: x.clone().index_copy_(0, at, x[:2]),
        lambda x, at: nn.functional.nll_loss(x[:2], at),
        lambda x, at: nn.functional.one_hot(at, 3),
    ],
)
def test_a_negative_index_is_refused_where_pytorch_refuses_it(use):
    x, good, bad = (torch.tensor(each, device="cpu") for each in ([[1.0, 2, 3]] * 3, [2, 0], [-1, 0]))
    fast = compiled(lambda x, at: use(x, at) * 2)
    assert_same(fast(x, good), use(x, good) * 2)
    with pytest.raises(camshaft.errors.IndexOutOfRangeError):
        fast(x, bad)


def test_one_hot_refuses_a_class_that_does_not_exist():
    class OneHot(nn.Module):
        def forward(self, labels):
            return F.one_hot(labels, num_classes=3)

    good = torch.tensor([[2, 0], [1, 1]], device="cpu")
    engine = camshaft.build(OneHot(), good)
    for run in (compiled(OneHot()), compiled(OneHot(), dynamic=True), lambda labels: engine.run(labels)["output"]):
        assert_same(run(good), OneHot()(good))
        for bad in (good - 1, good + 1):
            with pytest.raises(camshaft.errors.IndexOutOfRangeError):
                run(bad)


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_a_negative_index_is_reported_by_a_later_call_on_a_gpu():
    fast, x = compiled(lambda x, at: x.index_select(0, at) * F.one_hot(at, 3)), torch.randn(3, 3)
    good, bad = torch.tensor([2, 0]), torch.tensor([-1, 0])
    assert_same(fast(x, good), x[good] * F.one_hot(good, 3))
    with pytest.raises(camshaft.errors.IndexOutOfRangeError):
        for at in (bad, good):
            fast(x, at)
            torch.cuda.synchronize()


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_products_stay_exact_where_only_convolutions_may_use_tf32():
    convolutions = nn.Sequential(*(nn.Conv2d(64, 64, 3) for _ in range(2)))
    x, points = torch.randn(8, 64, 32, 32), torch.randn(512, 512)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        features, products = compiled(lambda: (convolutions(x), points @ points))()
    assert_same(products, points @ points, 1e-3)
    assert_same(features, convolutions(x), 1e-2)
    assert total("parts") == 2


def test_every_kind_of_change_to_the_weights_is_followed_by_a_refit():
    model, x, small = Block(), torch.randn(2, 3, 4, 4), torch.randn(1, 3, 2, 2)
    fast = compiled(model, dynamic=False)
    changes = [
        lambda: None,
        lambda: model.load_state_dict(Block().state_dict()),
        lambda: model.qkv.weight.data.add_(torch.randn(48, 16)),
        lambda: model.norm.running_var.mul_(3),
        lambda: setattr(model.conv.bias, "data", torch.randn(16)),
        lambda: setattr(model.layer_norm, "weight", nn.Parameter(torch.randn(16))),
        lambda: model.gain.fill_(-2),
    ]
    for change in changes:
        change()
        for each in (x, small, x, small):
            assert_same(fast(each), model(each))
    assert (total("builds"), total("refits")) == (2, 2 * (len(changes) - 1))


def test_weights_that_keep_changing_are_fed():
    models, x = [nn.Sequential(nn.Linear(4, 4)) for _ in range(2)], torch.randn(2, 4)
    fast = compiled(lambda model: model(x))
    for step in range(8):
        assert_same(fast(models[step % 2]), models[step % 2](x))
    assert (total("builds"), total("refits")) == (2, 2)


def behind_pytorchs_back(tensor):
    """The same memory, in a tensor that PyTorch knows nothing to connect with the first."""
    if tensor.is_cpu:
        return torch.frombuffer((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()), dtype=torch.float32)
    interface = {"shape": (tensor.numel(),), "typestr": "<f4", "data": (tensor.data_ptr(), False), "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.parametrize("holds", [True, False])
def test_one_element_written_through_an_earlier_address_is_followed(holds):
    model, x = nn.Sequential(nn.Linear(131, 67), nn.LayerNorm(67), nn.Linear(67, 300)), torch.randn(20, 131)
    model[2].weight.data = torch.randn(300 * 67 + 1)[1:].view(300, 67) / 8  # It is not aligned.
    aliases = [behind_pytorchs_back(weight) for weight in model.parameters()]
    fast = compiled(model, options={"hold_weights": holds})
    fast(x)
    aliases.append(torch.from_dlpack(model[0].weight.detach()).view(-1))
    writes = [(alias, place) for alias in aliases for place in (0, -1, int(torch.randint(len(alias), ())))]
    for alias, place in writes:
        alias[place] += 1
        assert_same([fast(x), fast(x)], [model(x)] * 2)
    assert (total("builds"), total("refits")) == (1, len(writes) * holds)


def test_a_decoders_step_reads_pytorchs_own_weights():
    model, ids = nn.Sequential(nn.Embedding(99, 256), nn.LayerNorm(256), nn.Linear(256, 300)), torch.tensor([7, 98])
    fast = compiled(model)
    for weight in model.parameters():
        assert_same(fast(ids), model(ids))
        behind_pytorchs_back(weight)[-1] += 1
    assert_same(fast(ids), model(ids))
    assert (total("builds"), total("refits")) == (1, 0)


def test_small_filters_are_held_beside_a_matrix_that_is_fed():
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 600)), torch.randn(1, 3, 4, 4)
    fast = compiled(model)
    for weight, refits in [(model[2].bias, 0), (model[2].weight, 0), (model[0].weight, 1)]:
        weight.mul_(2)
        assert_same(fast(x), model(x))
        assert total("refits") == refits


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_large_plain_matrices_are_read_in_place_even_just_after_a_write():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.Tanh()) for _ in range(20))).half()
    fast, x = compiled(model), torch.randn(64, 1024).half()
    for step in range(12):  # The first calls launch kernels, and the later ones a graph.
        layer = model[step % 3][0]
        if step % 4 == 3:
            layer.weight.data = torch.randn(1024 * 1024 + step).half()[step:].view(1024, 1024) / 32
        for each in model:
            each[0].weight.normal_(std=1 / 32)
        layer.weight.neg_()
        assert_same(fast(x), model(x), 1e-2)
    assert (total("builds"), total("refits")) == (1, 0)


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_a_rotation_follows_its_frequencies():
    class Rotating(nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.frequencies = nn.Linear(128, 256).half(), nn.Buffer(torch.rand(32))

        def forward(self, x):
            angles = torch.arange(x.shape[0], device=x.device)[:, None] * self.frequencies
            cos, sin = (each(torch.cat([angles, angles], -1)).half() for each in (torch.cos, torch.sin))
            heads = self.project(x).view(-1, 4, 64).transpose(0, 1).float()
            return (heads * cos + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * sin).half()

    model, x = Rotating(), torch.randn(512, 128).half()
    fast = compiled(model)
    for _ in range(2):
        assert_same(fast(x), model(x), 1e-2)
        model.frequencies.uniform_()
    assert (total("builds"), total("refits")) == (1, 1)


def test_values_that_only_change_places_are_followed():
    model, x = nn.Sequential(nn.Linear(64, 64, bias=False)), torch.randn(20, 64)
    model[0].weight.copy_(torch.eye(64))
    alias, fast = behind_pytorchs_back(model[0].weight).view(64, 64), compiled(model)
    for _ in range(20):
        assert_same([fast(x), fast(x)], [model(x)] * 2)
        pair = torch.randperm(64)[:2]
        alias[pair] = alias[pair.flip(0)]


def test_a_weight_that_another_process_writes_is_followed():
    model, x = nn.Sequential(nn.Linear(4, 4)).cpu().share_memory(), torch.randn(2, 4).cpu()
    fast, array = compiled(model), model[0].weight.detach().numpy()
    before = fast(x)
    if (child := os.fork()) == 0:
        array[1, 2] = 9
        os._exit(0)
    os.waitpid(child, 0)
    assert_same(fast(x), model(x))
    assert not torch.equal(fast(x), before)


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_cuda_graphs_that_train_and_that_infer_see_each_others_weights():
    model, x = Block(), torch.randn(2, 3, 4, 4)
    training, inferring, fast = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), compiled(model)
    with torch.cuda.graph(training):
        torch._foreach_mul_(list(model.parameters()), 1.1)
    fast(x)
    with torch.cuda.graph(inferring):
        replayed = fast(x)
    for _ in range(2):
        training.replay()
        inferring.replay()
        assert_same([replayed, fast(x)], [model(x)] * 2)
    assert (total("builds"), total("refits"), left_to_pytorch()) == (2, 2, {})


class Tokens(nn.Module):
    """Its input is the same whatever its type, so only the weights can tell PyTorch to trace again."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4))

    def forward(self, ids):
        return self.layers(ids) + ids[:, None].to(self.layers[0].weight.dtype)


@pytest.mark.parametrize("holds", [True, False])
def test_a_weight_that_changes_its_form_is_followed(holds):
    model, ids = Tokens(), torch.tensor([1, 4])
    fast, weight = compiled(model, options={"hold_weights": holds}), model.layers[1].weight
    changes = [lambda: None, model.half, model.float, model.double, weight.t_]
    changes += [lambda: setattr(weight, "data", torch.randn(4, 8).double()[:, ::2]), model.half]
    for change in changes:
        change()
        assert_same([fast(ids), fast(ids)], [model(ids)] * 2, 4 * torch.finfo(weight.dtype).eps * 10)
    assert left_to_pytorch() == {}


def test_each_module_of_one_graph_is_checked_for_its_own_form():
    models, ids = [Tokens(), Tokens()], torch.tensor([1, 4])
    fast = compiled(lambda models, ids: models["main"][0](ids))
    for change in (lambda: None, lambda: None, models[0].half, models[1].double):
        change()
        for model in models:
            assert_same(fast({"main": [model]}, ids), model(ids), 1e-2)


def test_whatever_replaces_a_weight_or_its_module_is_followed():
    model, other, x = *(nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))) for _ in range(2)), torch.randn(2, 4)
    fast = compiled(model, options={"hold_weights": False})

    def swap_attributes(first, second):
        first.__dict__, second.__dict__ = second.__dict__, first.__dict__

    def swap_modules():
        model[0], model[2] = model[2], model[0]

    changes = [
        lambda: model.load_state_dict(copy.deepcopy(other.state_dict()), assign=True),
        lambda: model[1]._parameters.update(bias=nn.Parameter(torch.randn(4))),
        lambda: setattr(model[1], "_parameters", dict(nn.Linear(4, 4).named_parameters())),
        lambda: setattr(model[2].weight, "data", torch.randn(4, 4)),
        lambda: model.__setitem__(1, nn.Linear(4, 4)),
        lambda: swap_attributes(model[0], other[1]),
        swap_modules,
    ]
    for choice in [*range(len(changes)), *torch.randint(len(changes), (40,)).tolist()]:
        assert_same([fast(x), fast(x)], [model(x)] * 2)
        changes[choice]()
    assert_same(fast(x), model(x))
    assert (total("builds"), left_to_pytorch()) == (1, {})


def test_any_change_to_a_tree_of_containers_is_followed():
    class Backwards(nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    def negate(module):
        kind = type(module)
        module.__class__ = type("Negating", (kind,), {"forward": lambda self, x: -kind.forward(self, x)})

    def replace_children(module):
        kept.append(module.__dict__)
        module.__dict__ = module.__dict__ | {"_modules": {"0": nn.Sigmoid()}}

    kept = []
    changes = [
        lambda model: model[0].append(nn.Tanh()),
        lambda model: model[1].__delitem__(1),
        lambda model: model[0].__setitem__(1, nn.Sigmoid()),
        lambda model: setattr(model[1][1], "negative_slope", 0.5),
        lambda model: setattr(model[1][1], "forward", torch.cos),
        lambda model: setattr(model[1], "__class__", Backwards),
        lambda model: negate(model[0][0]),
        lambda model: negate(model[2]),
        lambda model: negate(model[2][0]),
        lambda model: replace_children(model[1]),
        lambda model: replace_children(model[2]),
        replace_children,
    ]
    x = torch.randn(8, 4)
    for change in changes:
        torch.compiler.reset()
        blocks = [nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU()) for _ in range(2)]
        model = nn.Sequential(*blocks, nn.Sequential(nn.Tanh()))
        fast, before = compiled(model), model(x)
        assert_same([fast(x) for _ in range(3)], [before] * 3)
        change(model)
        assert not torch.allclose(model(x), before)
        assert_same([fast(x), fast(x)], [model(x)] * 2)


def test_modules_that_the_graph_does_not_use_may_change_freely():
    class Partly(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.unused, self.parent = nn.Linear(4, 4), nn.Tanh(), weakref.proxy(self)

        def forward(self, x):
            return self.used(x)

    model, x = Partly(), torch.randn(2, 4)
    fast = compiled(model)
    for kind in (nn.Tanh, nn.Sigmoid, nn.Identity):
        model.unused.__class__ = kind
        assert_same(fast(x), model(x))
    assert len(reports()) == 1


def test_a_tree_of_containers_is_guarded_as_one():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(3))

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    model = Stack()
    compiled(model)(torch.randn(2, 4))
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(Stack.forward.__code__)
    roots = [each for each in entry.guard_manager.root.get_child_managers() if each.is_tag_safe_root()]
    assert [each.get_source() for each in roots] == ["L['self']"]


def test_a_back_end_that_wraps_ours_gets_the_graphs_own_arguments():
    def comparing(module, examples):
        ours = camshaft.torch.backend(module, examples)
        return lambda *arguments: assert_same(ours(*arguments), module(*arguments), 1e-2) or ours(*arguments)

    model, ids = Tokens(), torch.tensor([1, 4])
    fast = torch.compile(model, backend=comparing)
    for change in (lambda: None, model.half):
        change()
        assert_same([fast(ids), fast(ids)], [model(ids)] * 2, 1e-2)


def test_weights_are_followed_where_the_caller_skips_guards():
    model, ids = Tokens(), torch.tensor([1, 4])
    unguarded = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    for options, skips in [(None, True), (unguarded, False)]:
        torch.compiler.reset()
        fast = compiled(model, options=options)
        fast(ids)
        with torch.compiler.set_stance(skip_guard_eval_unsafe=skips):
            model.layers[1].bias = nn.Parameter(torch.randn(4))
            assert_same(fast(ids), model(ids))
    model.half()
    with pytest.raises(camshaft.errors.InvalidArgumentError, match=r"torch.compiler.reset\(\)"):
        fast(ids)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.with_gaps, self.repeated = nn.Buffer(torch.randn(8)[::2]), nn.Buffer(torch.randn(1).expand(4))
        self.plain = torch.randn(4)

    def forward(self, x):
        return self.layers(x) * self.with_gaps * self.repeated + self.plain


def test_a_weight_can_be_swapped_after_a_call():
    model, x = Scaled(), torch.randn(2, 4)
    fast = compiled(model)
    for weight in model.parameters():
        assert_same(fast(x), model(x))
        torch.utils.swap_tensors(weight, nn.Parameter(torch.randn_like(weight)))
    assert_same(fast(x), model(x))


@pytest.mark.parametrize("name", ["with_gaps", "repeated", "plain"])
def test_a_tensor_that_stays_an_argument_is_followed_when_its_form_changes(name):
    model, x = Scaled(), torch.randn(2, 4)
    fast, tensor = compiled(model), getattr(model, name)
    for data in (tensor.data, torch.randn(4).double(), torch.randn(2, 4)):
        tensor.data = data
        assert_same([fast(x), fast(x)], [model(x)] * 2)
    assert left_to_pytorch() == {}


def test_a_buffer_of_raw_bits_is_followed(monkeypatch):
    class Packed(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.codes.view(torch.uint8)

    monkeypatch.setattr("torch._logging._internal.trace_log.handlers", [])  # PyTorch 2.11 cannot print this type.
    model, x = Packed(4, 4), torch.randn(2, 4)
    fast = compiled(model)
    for code in (1, 2):
        model.codes = nn.Buffer(torch.full((4,), code, dtype=torch.uint8).view(torch.bits8))
        assert_same(fast(x), model(x))


def test_a_module_compiles_where_pytorch_saves_its_guards(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model, x = Scaled(), torch.randn(2, 4)
    with torch._dynamo.config.patch(caching_precompile=True):
        fast = compiled(model)
        for _ in range(2):
            assert_same(fast(x), model(x))
            model.layers[0].weight.normal_()
    assert total("builds") == 1


def test_a_compiled_model_does_not_keep_its_weights_alive():
    model = Tokens()
    compiled(model)(torch.tensor([1, 4]))
    table = weakref.ref(model.layers[0].weight)
    del model
    gc.collect()
    assert table() is None


def test_writes_in_a_graph_reach_the_views_that_pytorch_would_show_them_in():
    def alone(x):
        y = (x * 2).view(3, 2)
        y += 1
        return y.relu_().pow_(2), y.half().mul_(y)

    def seen_through_a_view(x):
        y = x * 2
        row = y[0]
        y.relu_()
        return row + 1

    def seen_in_the_base(x):
        y = x * 2
        y[1].neg_()
        return y

    for function in (alone, seen_through_a_view, seen_in_the_base):
        x = torch.randn(2, 3)
        assert_same(compiled(function)(x), function(x), 2e-3)


def test_a_second_process_takes_its_plans_from_the_cache():
    program = """
import logging, torch
logging.basicConfig(); logging.getLogger("camshaft").setLevel(logging.DEBUG)
torch.manual_seed(0)
with torch.no_grad():
    torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4, device="cpu")), backend="camshaft")(torch.ones(2, 4))
"""
    logs = [subprocess.run([sys.executable, "-c", program], capture_output=True, text=True) for _ in "12"]
    assert [(log.returncode, "took the plan from the cache" in log.stderr) for log in logs] == [(0, False), (0, True)]


def test_options_reach_the_build():
    model, x = Block(), torch.randn(2, 3, 4, 4)
    assert 1e-6 < (compiled(model, options={"precision": "bf16"})(x) - model(x)).abs().max() < 0.1
    with pytest.raises(Exception, match="'max_batch' has no meaning under"):
        compiled(model, options={"max_batch": 4})(x)


def test_a_module_gives_an_ordinary_plan_that_can_be_refitted():
    model, x = Block(), torch.randn(3, 3, 4, 4)
    engine = camshaft.load(camshaft.build(model, x[:1], max_batch=4, refit=True).serialize())
    assert engine.profiles == ({"picture": ((1, 3, 4, 4), (4, 3, 4, 4), (4, 3, 4, 4))},)
    assert_same(engine.run(x.cpu())["output"], model(x).cpu())
    other = Block()
    engine.refit(other.state_dict(), strict=False)
    assert_same(engine.run(x.cpu())["output"], other(x).cpu())


def test_an_exported_program_keeps_its_ranges_branches_and_names():
    class Choice(nn.Module):
        def forward(self, x, factor):
            return {"chosen": torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "scaled": (x * factor, None)}

    sizes = ({0: torch.export.Dim("rows", min=3, max=9)}, None)
    engine = camshaft.build(torch.export.export(Choice(), (torch.ones(4, 2), 3), dynamic_shapes=sizes))
    assert engine.profiles == ({"x": ((3, 2), (4, 2), (9, 2))},)
    for x, expected in [(torch.ones(9, 2).cpu(), torch.sin), (-torch.ones(3, 2).cpu(), torch.cos)]:
        assert_same(engine.run(x), {"chosen": expected(x), "scaled_0": x * 3})


def test_a_plan_refuses_the_sizes_that_the_trace_does_not_hold_for():
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 else x - 1

    engine = camshaft.build(Branching(), torch.ones(3), max_batch=5)
    assert engine.run(torch.ones(5).cpu())["output"].tolist() == [2] * 5
    with pytest.raises(camshaft.Error, match=r"the module was traced for .*x.shape\[0\]"):
        engine.run(torch.ones(4).cpu())


@pytest.mark.parametrize("is_many", [lambda size: size != 1, lambda size: size > 1, lambda size: size - 1])
def test_a_plan_never_takes_the_wrong_branch_for_a_size_of_one(is_many):
    class Branching(nn.Module):
        def forward(self, x):
            x = (x.T * 2).T.contiguous().squeeze(1)  # These ask about the size first.
            return x + 1 if is_many(x.shape[0]) else x - 1

    sizes, refusal = ({0: torch.export.Dim.AUTO},), r"the module was traced for .*x.shape\[0\]"
    engine = camshaft.build(Branching(), torch.ones(3, 2), dynamic_shapes=sizes)
    assert engine.run(torch.ones(2, 2).cpu())["output"].tolist() == [[3, 3]] * 2
    with pytest.raises(camshaft.Error, match=refusal):
        engine.run(torch.ones(1, 2).cpu())
    with pytest.raises(camshaft.Error, match=refusal):
        camshaft.build(Branching(), torch.ones(1, 2), max_batch=3)


def test_a_buffer_that_changes_is_an_input_and_an_output_of_the_plan():
    engine = camshaft.build(Cached(), (torch.randn(1, 4), torch.randn(4)))
    assert {info.name for info in engine.inputs} == {"cache", "length", "x", "doubled"}
    assert [info.name for info in engine.outputs] == ["output", "cache_out", "length_out", "doubled_out"]


def test_a_plan_resizes_by_any_factor_as_pytorch_does():
    class Resizing(nn.Module):
        def forward(self, x):
            manners = [(0.7, "bilinear", True), (1.5, "bilinear", False), (2, "bicubic", True), (0.7, "nearest", None)]
            return [F.interpolate(x, None, *manner) for manner in manners]

    x = torch.randn(2, 1, 5, 10).cpu()
    assert_same(list(camshaft.build(Resizing(), x, max_batch=3).run(x).values()), Resizing()(x))


def test_build_names_what_it_lacks():
    class Odd(nn.Module):
        def forward(self, x):
            return torch.linalg.matrix_exp(x).relu()

    with pytest.raises(camshaft.errors.UnsupportedError, match=r"node 'linalg_matrix_exp' .*no ONNX form"):
        camshaft.build(Odd(), torch.eye(2))
    with pytest.raises(TypeError, match="needs example inputs"):
        camshaft.build(Odd())
