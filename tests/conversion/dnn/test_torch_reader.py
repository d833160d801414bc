import copy
import itertools
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from random_dnns import Forward, random_dnn, trained_look
from torch import nn
from torch.nn.utils import parametrizations, prune

from snnkit.conversion.dnn import read_dnn

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPE = (2, 6, 7)


def conv(**options):
    return nn.Conv2d(2, 2, 3, padding=1, **options)


@pytest.mark.parametrize("seed", range(100))
def test_a_random_architecture_gives_torchs_output(seed, assert_gives):
    module, shape = random_dnn(seed)
    batch = torch.randn(3, *shape)
    assert_gives(read_dnn(module, shape), batch, module(batch))


def test_every_pooling_geometry_gives_torchs_output(assert_gives):
    batch = torch.randn(2, *SHAPE)
    for kernel, stride, padding, ceil in itertools.product([2, 3, 7], [1, 2, 4], [0, 1], [0, 1]):
        if kernel > 6 and not (padding or (ceil and stride > 1)):
            continue
        for pool in (
            nn.MaxPool2d(kernel, stride, padding, ceil_mode=bool(ceil)),
            nn.AvgPool2d(kernel, stride, padding, bool(ceil), count_include_pad=True),
            nn.AvgPool2d(kernel, stride, padding, bool(ceil), count_include_pad=False),
            nn.AvgPool2d(kernel, stride, padding, bool(ceil), divisor_override=3),
        ):
            assert_gives(read_dnn(pool, SHAPE), batch, pool(batch))


def relu_as_a_statement(x, f):
    y = f(x)
    y.relu_()
    return y


def add_in_place(x, f):
    y = alias = f(x)
    y += x
    return alias


def branch_on_shape(x, f):
    batch, channels, *_ = x.shape
    assert len(x) == batch
    return f(x).view(batch, -1) if channels == 2 and x.dim() == 4 else x


FORMS = {
    "F.relu": lambda x, f: F.relu(f(x)),
    "torch.relu": lambda x, f: torch.relu(input=f(x)),
    "method": lambda x, f: f(x).relu(),
    "relu_": relu_as_a_statement,
    "+=": add_in_place,
    "in place before a skip": lambda x, f: f(F.relu(x, inplace=True)) + x,
    "used twice": lambda x, f: f(f(x).relu()),
    "added to itself": lambda x, f: (y := f(x)) + y,
    "shapes": branch_on_shape,
    "functional conv": lambda x, f: F.conv2d(x, 2 * f.weight, None, 2, "valid"),
    "matmul": lambda x, f: x.flatten(1) @ torch.ones(84, 3) + 1,
    "arithmetic": lambda x, f: 1 - (-f(x / 255 - 0.5) * 3).add(x, alpha=2) - x,
    "per-pixel mean": lambda x, f: f(x - torch.arange(42.0).view(6, 7)),
    "uneven adaptive pool": lambda x, f: F.adaptive_avg_pool2d(f(x), (4, None)),
    "pool by size": lambda x, f: F.avg_pool2d(f(x), x.size()[2:]).squeeze(),
    "amax": lambda x, f: f(x).amax(dim=(-2, -1), keepdim=True),
    "casts": lambda x, f: f(x.float().to(f.weight.device).contiguous()).clone().view_as(x),
    "log of softmax": lambda x, f: f(x).flatten(1).softmax(1).log(),
    "softmax for each pixel": lambda x, f: F.softmax(f(x), dim=1),
    "dropout": lambda x, f: F.dropout(f(x), training=f.training),
    "cat": lambda x, f: torch.cat([f(x).relu(), x, x], 1),
    "concat of flat samples": lambda x, f: torch.concatenate(
        (f(x).flatten(1), x.flatten(1)), axis=-1
    ),
    "channels last to flatten": lambda x, f: f(x).permute(0, 2, 3, 1).contiguous().flatten(1),
    "there and back": lambda x, f: f(f(x).movedim(1, -1).relu().transpose(1, 3).mT),
    "interpolate": lambda x, f: f(F.interpolate(x, scale_factor=(2, 3))),
    "interpolate to a size": lambda x, f: F.interpolate(f(x), (18, 7), mode="nearest-exact"),
    "relu6": lambda x, f: F.relu6(9 * f(x), inplace=True),
    "clamp": lambda x, f: torch.clamp(f(x), min=0).clamp_max_(0.5),
    "hardtanh": lambda x, f: F.hardtanh_(f(x)),
    "leaky": lambda x, f: F.leaky_relu_(f(F.leaky_relu(x)), 0.2),
    "prelu": lambda x, f: F.prelu(f(x), torch.tensor([0.1, 0.4])),
    "final sigmoid": lambda x, f: f(x).sigmoid(),
    "unused branch": lambda x, f: (torch.tanh(x), f(x))[1],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_way_to_write_a_layer_is_read(form, assert_gives):
    module = Forward(FORMS[form], conv()).eval()
    batch = torch.randn(3, *SHAPE)
    assert_gives(read_dnn(module, SHAPE), batch, module(batch.clone()))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.Conv1d(2, 3, 4, padding="same"),
        nn.BatchNorm1d(2),
        nn.MaxPool1d(3, 2, 1, ceil_mode=True),
        nn.AvgPool1d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool1d(5),
        nn.AdaptiveMaxPool1d(1),
        nn.Upsample(scale_factor=3),
        nn.ConstantPad1d((2, 0), 0),
        nn.PReLU(2),
    ],
    ids=str,
)
def test_a_layer_on_sequences_gives_torchs_output(layer, assert_gives):
    module = trained_look(nn.Sequential(nn.Conv1d(2, 2, 1), layer)).eval()
    batch = torch.randn(3, 2, 12)
    assert_gives(read_dnn(module, (2, 12)), batch, module(batch))


@pytest.mark.parametrize(
    "pack",
    [
        lambda y: {"out": y},
        lambda y: {"features": -y, "logits": y},
        lambda y: SimpleNamespace(scores=y, loss=None),
        lambda y: SimpleNamespace(hidden=(-y,), logits=y),
        lambda y: namedtuple("Outputs", "aux logits")(-y, y),
    ],
)
def test_an_output_is_its_logits_or_its_one_tensor(pack, assert_gives):
    layer, batch = conv(), torch.randn(3, *SHAPE)
    assert_gives(read_dnn(Forward(lambda x, f: pack(f(x)), layer), SHAPE), batch, layer(batch))


@pytest.mark.parametrize(("layer", "shape"), [(conv(), (6, 7, 2)), (nn.Conv1d(2, 3, 3), (9, 2))])
def test_a_module_that_takes_channels_last_is_read_with_them_first(layer, shape, assert_gives):
    module, batch = Forward(lambda x, f: f(x.movedim(-1, 1)), layer), torch.randn(3, *shape)
    assert_gives(read_dnn(module, shape), batch.movedim(-1, 1), module(batch))


def test_a_residual_sum_keeps_both_paths():
    f = nn.Linear(1, 1, bias=False)
    f.weight.data.fill_(10)
    dnn = read_dnn(Forward(lambda x, f: F.relu(f(x) + x), f), (1,))
    assert dnn([[2.0], [-1.0]]).tolist() == [[22], [0]]


def test_max_pooling_stays_max_pooling():
    dnn = read_dnn(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)), (1, 2, 2))
    assert dnn([[[[0.5, 0.3], [0.2, 0.37]]]]).item() == 0.5


def test_a_module_for_one_sample_at_a_time_is_read(assert_gives):
    module = Forward(lambda x, f: f(x.view(1, -1)), nn.Linear(84, 3))
    batch = torch.randn(3, *SHAPE)
    assert_gives(read_dnn(module, SHAPE), batch, torch.cat([module(x) for x in batch]))


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: layer.register_forward_hook(lambda _, x, y: 2 * y) and layer,
        lambda layer: layer.register_forward_hook(lambda _, x, y: y.std().shape or None) and layer,
        nn.DataParallel,
    ],
)
def test_hooks_and_wrappers_are_read_as_they_run(wrap, assert_gives):
    module = wrap(conv()).eval()
    batch = torch.randn(3, *SHAPE)
    assert_gives(read_dnn(module, SHAPE), batch, module(batch))


def test_the_callers_module_and_random_state_are_left_alone(assert_gives):
    module = trained_look(nn.Sequential(conv(), nn.BatchNorm2d(2), nn.Dropout())).double().train()
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    with torch.inference_mode():
        dnn = read_dnn(module, SHAPE)
    assert all(part.training and not part._forward_hooks for part in module.modules())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    batch = torch.randn(3, *SHAPE, dtype=torch.float64)
    assert_gives(dnn, batch, before.eval()(batch))


def test_nodes_bear_their_modules_names():
    module = Forward(lambda x, f: f(F.relu(f(x))), conv())
    assert [node.name for node in read_dnn(module, SHAPE).nodes] == ["parts.0", "relu", "parts.0#2"]


def change_through_a_view(x):
    y = 2 * x
    y.flatten(1).relu_()
    return y


def with_nan(layer):
    layer.weight.data[0] = torch.nan
    return layer


@pytest.mark.parametrize(
    ("layer", "pattern"),
    [
        (nn.GELU(), r"GELU '1' \(gelu\): this operator is not supported"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "Upsample '1'.*'bilinear'"),
        (nn.Upsample(scale_factor=1.5), "Upsample '1'.*whole factors"),
        (nn.GroupNorm(1, 2), "GroupNorm '1'"),
        (nn.ConvTranspose2d(2, 2, 1), "ConvTranspose2d '1'"),
        (conv(padding_mode="reflect"), "Conv2d '1'.*'reflect'"),
        (nn.MaxPool2d(2, dilation=2), "MaxPool2d '1'.*dilation=2"),
        (nn.AdaptiveMaxPool2d(4), "AdaptiveMaxPool2d '1'.*must divide"),
        (nn.BatchNorm2d(2, track_running_stats=False), "BatchNorm2d '1'.*own statistics"),
        (nn.Linear(7, 3), "Linear '1'.*flat sample"),
        (nn.ConstantPad2d(1, 2.0), "ConstantPad2d '1'.*pads with 2"),
        (nn.Sequential(nn.Softmax(1), conv()), "Conv2d '1.1'.*follows a softmax"),
        (nn.Softmax(0), "Softmax '1'.*axis 0"),
        (with_nan(conv()), "Conv2d '1'.*NaN"),
        (nn.LazyLinear(3), "lazy"),
        (nn.Conv2d(5, 1, 1), r"does not run on one input of shape \(2, 6, 7\)"),
        (nn.Sequential(nn.Sigmoid(), conv()), "Conv2d '1.1'.*follows a sigmoid"),
        (Forward(F.dropout), "dropout in Forward '1'.*stays on"),
        (Forward(lambda x: x * x), "mul in Forward '1'.*constant"),
        (Forward(lambda x: x / 0), "div in Forward '1'.*infinity"),
        (Forward(lambda x: x.mean(1)), "mean in.*height and width"),
        (Forward(lambda x: x - x.mean((2, 3), keepdim=True)), "sub in.*broadcasts"),
        (Forward(lambda x: x.permute(1, 0, 2, 3)), "permute in"),
        (Forward(lambda x: x.view(-1, 7)), "view in.*batch axis"),
        (Forward(lambda x: x.to(torch.int32)), "to in.*int32"),
        (Forward(lambda x: x if x.sum() > 0 else -x), "bool in.*out of the graph"),
        (Forward(lambda x: torch.from_numpy(x.detach().numpy())), "numpy in"),
        (Forward(change_through_a_view), "in place through a view"),
        (Forward(lambda x: x + torch.randn(SHAPE)), "differs from that of the layers"),
        (Forward(lambda x: (x, x)), "one output tensor, and has 2"),
        (Forward(torch.zeros_like), "not a torch function of its input"),
    ],
)
def test_anything_else_is_refused_by_name_and_place(layer, pattern, assert_refused):
    assert_refused(pattern, nn.Sequential(conv(), layer), SHAPE)


def test_what_is_not_a_whole_python_module_is_refused(assert_refused):
    assert_refused("TorchScript", torch.jit.trace(conv(), torch.zeros(1, *SHAPE)), SHAPE)
    assert_refused("got OrderedDict", conv().state_dict(), SHAPE)
    assert_refused("needs the shape", conv())
    assert_refused("must hold 1 to", conv(), (2, 10**6, 10**6))
    assert_refused("no layers", nn.Identity(), SHAPE)
    assert_refused("missing 1 required", nn.Bilinear(2, 2, 2), (2,))
