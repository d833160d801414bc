import inspect
import itertools
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from random_dnns import random_dnn
from varied_dnns import VARIED

from snnkit.conversion.dnn import onnx_operators, read_dnn
from snnkit.conversion.dnn.onnx_operators import OPERATORS
from snnkit.errors import ConversionError

pytestmark = pytest.mark.filterwarnings("ignore")
WEIGHTS = {"k": (3, 2, 3, 2), "w": (84, 4), "b": (4,), "c": (2,), "image": (2, 6, 7)}


def runtime_output(path, batch):
    """onnxruntime's output, one sample at a time, with none of its own rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return np.stack([session.run(None, {name: x[None].numpy()})[0] for x in batch])


@pytest.fixture
def write(tmp_path):
    """Save a graph from x to y, in ONNX's text syntax, with random values for `WEIGHTS`."""

    def save(body, opset=19, inputs="float[N, 2, 6, 7] x", outputs="y", **options):
        header = f'<ir_version: 9, opset_import: ["": {opset}]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
        rng = np.random.default_rng(0)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(rng.uniform(-1, 1, shape).astype(np.float32), name)
            for name, shape in WEIGHTS.items()
        )
        onnx.save(model, tmp_path / "model.onnx", **options)
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def assert_reads(assert_gives):
    def check(path, shape=None):
        dnn = read_dnn(path)
        batch = torch.randn(3, *(shape or dnn.input_shape))
        assert_gives(dnn, batch, runtime_output(path, batch))

    return check


@pytest.mark.parametrize("name", ["zoo_mnist_opset8", "mnist_cnn_pytorch", "cifar_net_pytorch"])
def test_a_third_partys_model_gives_onnxruntimes_output(name, real_data, assert_reads):
    assert_reads(real_data(f"models/onnx/{name}.onnx"))


@pytest.mark.parametrize("opset", [1, 8])
def test_the_zoo_model_gives_its_published_outputs(opset, real_data, assert_gives):
    dnn = read_dnn(real_data(f"models/onnx/zoo_mnist_opset{opset}.onnx"))
    for index in range(3):
        with np.load(real_data(f"models/onnx/zoo_mnist_test_data_{index}.npz")) as reference:
            assert_gives(dnn, reference["inputs"][None], reference["outputs"])


# For seed 23 the TorchScript exporter misjudges a size after a ceil-mode pool, and writes a later
# kernel that is larger than its input. That file is refused.
EXPORTS = [(seed, False) for seed in range(30) if seed != 23] + [(seed, True) for seed in range(4)]


@pytest.mark.parametrize(("seed", "dynamo"), EXPORTS)
def test_what_torch_exports_gives_torchs_output(seed, dynamo, tmp_path, assert_gives):
    module, shape = random_dnn(seed)
    if dynamo:
        options = {"dynamic_shapes": [{0: "N"}]} if seed % 2 else {}
    else:
        options = {"opset_version": [11, 13, 17][seed % 3], "do_constant_folding": seed % 4 < 2}
        options |= {"dynamic_axes": {"x": [0]}} if seed % 2 else {}
    example = (torch.zeros(1 + seed % 2, *shape),)
    path = tmp_path / "model.onnx"
    torch.onnx.export(module, example, path, input_names=["x"], dynamo=dynamo, **options)
    batch = torch.randn(3, *shape)
    assert_gives(read_dnn(path), batch, module(batch))


def test_every_window_geometry_gives_onnxruntimes_output(write, assert_reads):
    paddings = [f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    paddings += ["pads=[1, 0, 2, 1]", "pads=[0, 1, 0, 0]"]
    for padding, stride in itertools.product(paddings, ["[1, 1]", "[2, 2]", "[3, 2]"]):
        window = f"kernel_shape=[3, 2], strides={stride}, {padding}"
        assert_reads(write(f"y = Conv<{window}>(x, k)"))
        for ceil in (0, 1) if "pads" in padding else (0,):
            assert_reads(write(f"y = MaxPool<{window}, ceil_mode={ceil}>(x)"))
            for count in 0, 1:
                options = f"{window}, ceil_mode={ceil}, count_include_pad={count}"
                assert_reads(write(f"y = AveragePool<{options}>(x)"))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (19, "f = Flatten(x) y = Gemm<alpha=0.5, beta=-2.0>(f, w, b)"),
        (19, "f = Flatten<axis=-3>(x) t = Transpose(w) y = Gemm<transB=1>(f, t)"),
        (19, "f = Flatten(x) m = MatMul(f, w) a = Add(b, m) s = Softmax(a) y = Log(s)"),
        (19, "s = Constant<value_ints=[0, 1, -1]>() f = Reshape(x, s) y = MatMul(f, w)"),
        (19, "s = Sub(image, x) d = Div(s, image) m = Mul(image, d) n = Neg(m) y = Sum(n, x, s)"),
        (19, "v = Mul(c, c) r = Relu(x) y = BatchNormalization<epsilon=0.1>(r, c, c, c, v)"),
        (19, "p = Constant<value_ints=[0, 0, 1, 2, 0, 0, 0, 1]>() q = Pad(x, p) y = Conv(q, k)"),
        (19, "d, mask = Dropout(x) i = Identity(d) f = Cast<to=1>(i) y = GlobalMaxPool(f)"),
        (19, "r = Relu(x) y = Concat<axis=-3>(r, x)"),
        (19, "six = Constant<value_float=0.6>() r = Relu(x) y = Clip(r, , six)"),
        (
            19,
            "h = Constant<value_float=0.6>() o = Sub(h, h) m = Max(o, x) y = Min(m, h)",
        ),
        (9, "y = Clip<min=0.0, max=0.6>(x)"),
        (9, "l = LeakyRelu(x) y = LeakyRelu<alpha=0.3>(l)"),
        (11, "s = Constant<value=float[2, 1, 1] {0.1, 0.3}>() y = PRelu(x, s)"),
        (19, "f = Flatten(x) g = Gemm(f, w, b) y = Sigmoid(g)"),
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
        (9, "s = Constant<value=float[4] {1, 1, 2, 3}>() y = Upsample(x, s)"),
        (10, "s = Constant<value=float[4] {1, 1, 2, 3}>() y = Resize(x, s)"),
        (19, "s = Constant<value_ints=[12, 21]>() y = Resize<axes=[2, 3]>(x, , , s)"),
        (11, "g = GlobalAveragePool(x) s = Softmax(g) y = Squeeze<axes=[2, 3]>(s)"),
        (11, "g = GlobalAveragePool(x) s = Squeeze(g) a = Add(s, c) y = LogSoftmax<axis=0>(a)"),
        (11, "m = ReduceMean<axes=[-1, 2], keepdims=0>(x) y = Unsqueeze<axes=[2, 3]>(m)"),
        (
            11,
            """s = Shape(x) zero = Constant<value=int64 {0}>() n = Gather(s, zero)
            u = Unsqueeze<axes=[0]>(n) rest = Constant<value=int64[1] {-1}>()
            shape = Concat<axis=0>(u, rest) f = Reshape(x, shape) y = MatMul(f, w)""",
        ),
    ],
)
def test_a_hand_built_graph_gives_onnxruntimes_output(opset, body, write, assert_reads):
    assert_reads(write(body, opset))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", VARIED)
def test_each_operator_as_torch_exports_it_gives_onnxruntimes_output(
    name, dynamo, tmp_path, assert_reads
):
    module, shape = VARIED[name]()
    torch.onnx.export(module, (torch.zeros(1, *shape),), tmp_path / "model.onnx", dynamo=dynamo)
    assert_reads(tmp_path / "model.onnx", shape)


def test_a_resize_is_read_just_where_onnxruntime_repeats_each_pixel(
    write, assert_reads, assert_refused
):
    batch = torch.randn(1, 2, 6, 7)
    repeated = batch.numpy().repeat(2, 2).repeat(3, 3)
    outcomes = set()
    for coordinates, rounding in itertools.product(
        ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"],
        ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"],
    ):
        modes = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
        body = f"s = Constant<value_floats=[1.0, 1.0, 2.0, 3.0]>() y = Resize<{modes}>(x, , s)"
        path = write(body, 13)
        repeats = np.array_equal(runtime_output(path, batch)[0], repeated)
        outcomes.add(repeats)
        assert_reads(path) if repeats else assert_refused("does not repeat each pixel", path)
    assert outcomes == {True, False}


TO_FIRST, TO_LAST = "Transpose<perm=[0, 3, 1, 2]>", "Transpose<perm=[0, 2, 3, 1]>"
KERAS = {
    "batch norm, ReLU6 and a flatten of dynamic shape": f"""
        m = Mul(x, c) a = Add(m, c) o = Constant<value_float=0.0>() h = Constant<value_float=0.6>()
        r = Clip(a, o, h) t = {TO_FIRST}(r)
        p = MaxPool<kernel_shape=[2, 2], auto_pad="SAME_UPPER">(t) l = {TO_LAST}(p)
        s = Shape(l) s32 = Cast<to=6>(s) i = Constant<value_ints=[0]>() n = Gather(s32, i)
        rest = Constant<value=int32[1] {{84}}>() both = Concat<axis=0>(n, rest)
        shape = Cast<to=7>(both) f = Reshape(l, shape) d = MatMul(f, w) e = Add(d, b)
        z = Softmax(e) y = Identity(z)""",
    "pad, concat and global pool": f"""
        widths = Constant<value_ints=[0, 0, 1, 0, 0, 1, 0, 0]>() p = Pad(x, widths)
        t = {TO_FIRST}(p) v = Conv<auto_pad="SAME_UPPER">(t, k) l = {TO_LAST}(v) r = PRelu(p, c)
        j = Concat<axis=3>(l, r) axes = Constant<value_ints=[1, 2]>()
        y = ReduceMean<keepdims=0>(j, axes)""",
    "a mask": f"""
        t = {TO_FIRST}(x) v = Conv(t, k) l = {TO_LAST}(v)
        s = Constant<value_floats=[1.0, 2.0, 2.0, 1.0]>() u = Resize(l, , s) y = Softmax(u)""",
    "a binary mask": f"t = {TO_FIRST}(x) v = Conv(t, k) l = {TO_LAST}(v) y = Sigmoid(l)",
}


@pytest.mark.parametrize("name", KERAS)
def test_a_graph_with_channels_last_gives_onnxruntimes_output(name, write, assert_gives):
    path = write(KERAS[name], inputs="float[N, 6, 7, 2] x")
    dnn, batch = read_dnn(path), torch.randn(3, 6, 7, 2)
    expected = runtime_output(path, batch)[:, 0]
    assert dnn.input_shape == (2, 6, 7)
    assert_gives(dnn, batch.movedim(-1, 1), np.moveaxis(expected, -1, 1))


def test_a_1d_convolution_written_as_a_2d_one_gives_onnxruntimes_output(write, assert_gives):
    body = f"""one = Constant<value_ints=[1]>() u = Unsqueeze(x, one) t = {TO_FIRST}(u)
        v = Conv<pads=[1, 0, 1, 0]>(t, k) l = {TO_LAST}(v) s = Squeeze(l, one) r = Relu(s)
        y = ReduceMax<keepdims=0>(r, one)"""
    path = write(body, inputs="float[N, 9, 2] x")
    dnn, batch = read_dnn(path), torch.randn(3, 9, 2)
    assert_gives(dnn, batch if dnn.input_shape == (9, 2) else batch.mT, runtime_output(path, batch))


def test_weights_listed_among_the_inputs_are_weights(write, assert_reads):
    assert_reads(write("y = Conv(x, k)", 7, inputs="float[1, 2, 6, 7] x, float[3, 2, 3, 2] k"))


def test_the_input_shape_fills_only_what_the_file_leaves_open(write, assert_refused):
    assert read_dnn(write("y = Relu(x)"), (84,)).input_shape == (2, 6, 7)
    path = write("y = Relu(x)", inputs="float[N, 1, H, W] x")
    assert read_dnn(path, (1, 4, 5)).input_shape == read_dnn(path, (4, 5)).input_shape == (1, 4, 5)
    assert_refused(r"shape \(1, \?, \?\): give the input shape", path)
    assert_refused(r"shape \(1, \?, \?\), got \(3, 4, 5\)", path, (3, 4, 5))


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("[gate] y = Tanh(x)", "Tanh node 'gate': this operator is not supported"),
        ("y = my.domain.Relu(x)", "Relu node 'y'.*'my.domain'"),
        ("y = Relu<slope=0.1>(x)", "Relu node 'y'.*'slope'"),
        ("y = MaxPool<kernel_shape=[2, 2], dilations=[2, 2]>(x)", "MaxPool node.*dilations"),
        (
            'y = AveragePool<kernel_shape=[1, 1], strides=[3, 3], auto_pad="SAME_UPPER">(x)',
            "ambiguous",
        ),
        ("y = MaxPool<kernel_shape=[9, 9]>(x)", "larger than its input"),
        ("y = MaxPool<kernel_shape=[2, 2], strides=[0, 0]>(x)", "must be positive"),
        ("m, y = MaxPool<kernel_shape=[2, 2]>(x)", "reads 'y', which no supported operator"),
        ('y = Pad<mode="reflect">(x, c)', "Pad node.*'reflect'"),
        ("y = Conv<group=2>(x, k)", "Conv node.*needs 4 channels, and gets 2"),
        ("y = Conv(x, x)", "Conv node.*needs a constant"),
        ("y = Div(image, x)", "Div node"),
        ("f = Flatten(x) y = Gemm<transA=1>(f, w)", "Gemm node.*transA"),
        ("y = Flatten<axis=2>(x)", "Flatten node.*batch axis"),
        ("y = Softmax(x)", "Softmax node.*axis -1"),
        ("s = Softmax<axis=1>(x) y = Relu(s)", "Relu node 'y'.*follows a softmax"),
        ("y = Cast<to=7>(x)", "Cast node"),
        ("y = BatchNormalization<training_mode=1>(x, c, c, c, c)", "training mode"),
        ("nan = Sqrt(k) y = Conv(x, nan)", "Conv node 'y'.*NaN"),
        ("s = Constant<value_ints=[99999, 99999]>() y = ConstantOfShape(s)", "the limit is"),
        ("y = Identity(k)", "does not depend on its input"),
        ("y = Relu(y)", "reads 'y'"),
    ],
)
def test_anything_else_is_refused_by_name_and_place(body, pattern, write, assert_refused):
    assert_refused(pattern, write(body))


def test_a_model_needs_one_float_input_and_one_output(write, assert_refused):
    two = "float[N, 3] x, float[N, 3] z"
    assert_refused("one input, and has 2", write("y = Add(x, z)", inputs=two))
    assert_refused("one output, and has 2", write("y = Relu(x) z = Neg(x)", outputs="y, z"))
    assert_refused("floats", write("y = Relu(x)", inputs="int64[N, 3] x"))
    assert_refused("must hold 1 to", write("y = Relu(x)", inputs="float[N, 999999, 999999] x"))


def test_external_data_must_be_whole_and_beside_the_model(write, assert_reads, assert_refused):
    path = write("y = Conv(x, k)", save_as_external_data=True, location="data", size_threshold=0)
    assert_reads(path)

    model = onnx.load(path, load_external_data=False)
    moved = path.parent / "inner" / "model.onnx"
    moved.parent.mkdir()
    for location in "data", "../data", str(path.with_name("data")):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        moved.write_bytes(model.SerializeToString())
        assert_refused("external data", moved)

    path.with_name("data").write_bytes(b"short")
    assert_refused("external data", path)


def test_a_truncated_file_is_refused_wherever_it_ends(write, assert_refused):
    path = write("y = Conv(x, k)")
    whole = path.read_bytes()
    for end in [*range(0, len(whole), 50), *range(len(whole) - 10, len(whole))]:
        path.write_bytes(whole[:end])
        assert_refused("truncated|empty", path)


def test_a_damaged_file_never_raises_another_error(write):
    path = write("p = Conv<pads=[1, 1, 1, 1]>(x, k) r = Relu(p) y = GlobalAveragePool(r)")
    whole = path.read_bytes()
    refused = 0
    for index in [*range(140), *range(len(whole) - 60, len(whole))]:
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x84]) + whole[index + 1 :])
        try:
            read_dnn(path)
        except ConversionError:
            refused += 1
    assert refused > 100


def test_a_foreign_file_is_named_for_what_it_is(tmp_path, assert_refused):
    path = tmp_path / "model.onnx"
    assert_refused("No such file", path)
    assert_refused("cannot read", tmp_path)
    for content, pattern in [
        (b"x,y\n1,2\n", "not an ONNX model"),
        (b"\x89HDF\r\n\x1a\n", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"snnkit model\n{}", "is a snnkit model"),
    ]:
        path.write_bytes(content)
        assert_refused(pattern, path)


def test_every_attribute_of_the_schemas_is_known_and_has_their_default():
    unknown = set()
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain or schema.name not in OPERATORS:
            continue
        ours = dict(inspect.signature(OPERATORS[schema.name]).parameters)
        if "window" in ours:
            ours |= inspect.signature(onnx_operators._window).parameters
        for name, attribute in schema.attributes.items():
            if name not in ours:
                unknown.add((name, schema.since_version))
            elif attribute.default_value.type and ours[name].default is not None:
                default = onnx.helper.get_attribute_value(attribute.default_value)
                assert ours[name].default == pytest.approx(default), (schema.name, name)
    first_set = ("consumed_inputs", "paddings", "height_scale", "width_scale")
    assert unknown == {(name, 1) for name in first_set}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (6, "y = BatchNormalization(x, c, c, c, c)"),
        (6, "y = Dropout(x)"),
        (9, "y, m, v, sm, sv = BatchNormalization(x, c, c, c, c)"),
    ],
)
def test_training_mode_is_refused_as_older_operator_sets_mark_it(
    opset, body, write, assert_refused
):
    assert_refused("training mode", write(body, opset))


def test_constants_cannot_broadcast_to_a_huge_one(write, assert_refused):
    body = """r = Constant<value_ints=[99999, 1]>() s = Constant<value_ints=[99999]>()
        u = ConstantOfShape(r) v = ConstantOfShape(s) y = """
    for last in "Add(u, v)", "Expand(u, s)":
        assert_refused("the limit is", write(body + last))


def test_a_file_too_large_for_onnx_is_not_read(tmp_path, assert_refused):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(1 << 31)
    assert_refused("less than 2 GiB", tmp_path / "model.onnx")


def external(location):
    tensor = onnx.TensorProto(name="t", data_type=onnx.TensorProto.FLOAT, dims=[7])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


@pytest.mark.parametrize("location", [".hidden", "folder/file", "link"])
def test_external_data_is_no_hidden_file_nor_link_nor_in_a_subfolder(
    location, write, assert_refused
):
    path = write("y = Add(x, t)")
    (path.parent / "folder").mkdir()
    for name in ".hidden", "folder/file":
        (path.parent / name).write_bytes(bytes(28))
    (path.parent / "link").symlink_to(path.parent / "folder/file")
    model = onnx.load(path)
    model.graph.initializer.append(external(location))
    path.write_bytes(model.SerializeToString())
    assert_refused("external data", path)


def test_external_data_is_never_sought_in_the_working_directory(write, assert_refused, monkeypatch):
    path = write("t = Call() y = Add(x, t)")
    model = onnx.load(path)
    model.graph.node[0].domain = model.opset_import.add(domain="local", version=1).domain
    function = onnx.parser.parse_function(
        """<domain: "local", opset_import: ["": 19]> Call () => (z) {
        yes = Constant<value=bool {1}>()
        z = If(yes) <then_branch = a () => (u) { u = Identity(t) },
                     else_branch = b () => (v) { v = Identity(yes) }> }"""
    )
    function.node[1].attribute[0].g.initializer.append(external("private"))
    model.functions.append(function)
    path.write_bytes(model.SerializeToString())
    (path.parent / "here").mkdir()
    monkeypatch.chdir(path.parent / "here")
    Path("private").write_bytes(bytes(28))
    assert_refused("external data", path)
