"""Layers give PyTorch's values and gradients, and refuse bad input by name."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, nn
from layers_api.against_torch import F, assert_close, compare, key, normal, torch

ROWS, IMAGES = (2, 3, 8), (2, 4, 7, 9)
SAME_ARGUMENTS = [
    ("Linear", (8, 5), ROWS),
    ("Linear", (8, 5, False), (8,)),
    ("LayerNorm", (8,), ROWS),
    ("LayerNorm", ((3, 8), 1e-2), ROWS),
    ("RMSNorm", (8, 1e-5), ROWS),
    ("RMSNorm", ((3, 8), 1e-2, False), ROWS),
    ("Conv2d", (4, 6, 3), IMAGES),
    ("Conv2d", (4, 6, (3, 2), (2, 1), (1, 2)), IMAGES),
    ("Conv2d", (4, 6, 3, 2, 2, 2, 2), IMAGES),
    ("Conv2d", (4, 4, 3, 1, 1, 1, 4, False), IMAGES),
    ("Conv2d", (4, 6, (2, 3), 1, "same"), IMAGES),
    ("Conv2d", (4, 6, 1, 1, "valid"), IMAGES[1:]),
    ("Conv1d", (3, 4, 3, 2, 1), ROWS),
    ("Conv1d", (3, 6, 2, 1, "same", 3, 3), ROWS[1:]),
    ("Conv3d", (2, 4, (1, 2, 3), (1, 2, 1), 1), (2, 2, 3, 4, 5)),
    ("ConvTranspose2d", (4, 6, 2, 2), IMAGES),
    ("ConvTranspose2d", (4, 6, (3, 4), (2, 3), (1, 4), (1, 2), 2), IMAGES),
    ("ConvTranspose2d", (4, 3, 3, 1, 0, 1, 1, False, 2), IMAGES[1:]),
    ("GroupNorm", (2, 4), IMAGES),
    ("GroupNorm", (1, 3, 0.1, False), ROWS),
    ("GroupNorm", (2, 8), (3, 8)),
    ("Upsample", (None, 2), IMAGES),
    ("Upsample", ((10, 4),), IMAGES),
    ("Upsample", ((10, 4), None, "nearest-exact"), IMAGES),
    ("Upsample", (None, 1.5, "linear"), ROWS),
    ("Upsample", ((3, 20), None, "bilinear"), IMAGES),
    ("Upsample", (None, (2, 3), "bilinear", True), IMAGES),
    ("Upsample", ((1, 5), None, "bilinear", True), IMAGES),
    ("Upsample", (None, 2, "bicubic"), IMAGES),
    ("Upsample", (None, 2, "trilinear"), (1, 2, 2, 3, 4)),
    ("MaxPool2d", (2,), IMAGES),
    ("MaxPool2d", (3, 2, 1), IMAGES),
    ("MaxPool2d", ((3, 2), (1, 2), (1, 0)), IMAGES[1:]),
    ("AvgPool2d", (2,), IMAGES),
    ("AvgPool2d", (3, 2, 1), IMAGES),
    ("AdaptiveAvgPool2d", (1,), IMAGES),
    ("AdaptiveAvgPool2d", ((7, 3),), IMAGES),
    ("AdaptiveAvgPool2d", ((3, 4),), IMAGES),
    ("AdaptiveAvgPool2d", (10,), IMAGES[1:]),
    ("Flatten", (), IMAGES),
    ("Flatten", (0, 2), IMAGES),
    ("Identity", (), ROWS),
    ("ReLU", (), ROWS),
    ("SiLU", (), ROWS),
    ("ELU", (0.5,), ROWS),
    ("Sigmoid", (), ROWS),
    ("Tanh", (), ROWS),
    ("LeakyReLU", (0.2,), ROWS),
    ("Softmax", (1,), ROWS),
    ("LogSoftmax", (-1,), ROWS),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "arguments", "shape"), SAME_ARGUMENTS, ids=str)
def test_layers_that_pytorch_has(name, arguments, shape):
    options = {"key": key()} if name.startswith(("Linear", "Conv")) else {}
    ours = getattr(layers, name)(*arguments, **options)
    compare(ours, getattr(torch.nn, name)(*arguments), normal(*shape))


gelu = lambda x: F.gelu(x, approximate="tanh")
qgelu = lambda x: x * torch.sigmoid(1.702 * x)
srelu = lambda x: F.relu(x) ** 2
gated = lambda gate: lambda x: gate(x[..., :4]) * x[..., 4:]


def clamped(x, limit=1.0, alpha=1.5, offset=0.5):
    gate = x[..., :4].clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (x[..., 4:].clamp(-limit, limit) + offset)


CLAMPS = {"limit": 1.0, "alpha": 1.5, "linear_offset": 0.5}
FORMULAS = [
    (layers.GELU(), gelu),
    (layers.GELU(False), F.gelu),
    (layers.QGELU(), qgelu),
    (layers.SReLU(), srelu),
    (layers.GLU(), gated(torch.sigmoid)),
    (layers.GEGLU(), gated(gelu)),
    (layers.QGEGLU(), gated(qgelu)),
    (layers.ReGLU(), gated(F.relu)),
    (layers.SReGLU(), gated(srelu)),
    (layers.SwiGLU(), gated(F.silu)),
    (layers.SwiGLU(interleave=2), lambda x: F.silu(x[..., [0, 1, 4, 5]]) * x[..., [2, 3, 6, 7]]),
    (layers.ClampedSwiGLU(**CLAMPS), clamped),
    (layers.L2Normalization(0.1), lambda x: x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 0.1)),
    (layers.Reshape((-1, 4)), lambda x: x.reshape(-1, 4)),
    (layers.ConstantScale(2.5), lambda x: 2.5 * x),
]


@pytest.mark.parametrize(("ours", "theirs"), FORMULAS, ids=[str(ours) for ours, _ in FORMULAS])
def test_layers_against_their_formulas(ours, theirs):
    compare(ours, theirs, normal(*ROWS))


def test_scaled_gates():
    inputs = normal(*ROWS), normal(2, 3)
    compare(layers.ScaledSwiGLU(), lambda x, s: gated(F.silu)(x) * s[..., None], *inputs)
    compare(layers.ScaledClampedQGeGLU(**CLAMPS), lambda x, s: clamped(x) * s[..., None], *inputs)


def test_clamped_values_keep_their_gradient_at_the_limit():
    compare(layers.ClampedSwiGLU(**CLAMPS), clamped, np.float32([1, 1, 2, -1, 1, -1, 1, -2]))


@pytest.mark.parametrize("kind", [bool, np.float32])
def test_attention_takes_a_mask_and_a_scale(kind):
    mask = (normal(2, 1, 3, 5) + np.float32([9, 0, 0, 0, 0])).clip(0).astype(kind)
    compare(
        lambda *x: nn.scaled_dot_product_attention(*x, mask=mask, scale=0.7),
        lambda *x: F.scaled_dot_product_attention(*x, torch.tensor(mask), scale=0.7),
        *(normal(2, 2, length, 8, seed=seed) for seed, length in enumerate([3, 5, 5])),
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.Conv3d(2, 2, (3, 3), key=key()), "one or three integers"),
        (lambda: layers.Conv1d(2, 2, 3, key=key())(normal(*ROWS)), r"x\[..., in, length\]"),
        (lambda: layers.ConvTranspose2d(2, 2, 3, 2, 0, 2, key=key()), "below the stride"),
        (lambda: layers.ConvTranspose2d(4, 2, 1, 1, 4, key=key())(normal(*IMAGES)), "nothing"),
        (lambda: layers.GroupNorm(3, 4), "must divide"),
        (lambda: layers.GroupNorm(3, 6)(normal(*IMAGES)), "3 equal groups"),
        (lambda: layers.Upsample(), "either `size` or `scale_factor`"),
        (lambda: layers.Upsample(2, mode="bilinaer"), "bilinear"),
        (lambda: layers.Upsample(2, align_corners=True), "needs a linear mode"),
        (lambda: layers.Upsample(None, (2, 2))(normal(*ROWS)), "does not suit"),
    ],
)
def test_a_wrong_geometry_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_functional_norms_and_bias():
    x, weight = normal(*ROWS), normal(8)
    compare(nn.rms_norm, lambda x, weight: F.rms_norm(x, (8,), weight, 1e-6), x, weight)
    bias = layers.Bias(8).load_state_dict({"bias": weight})
    assert_close(bias(x), x + weight)


@pytest.mark.parametrize("kind", [layers.LayerNorm, layers.RMSNorm])
def test_zero_centred_gains_are_one_more_than_the_weight(kind):
    x, weight = normal(*ROWS), normal(8)
    centred = kind(8, zero_centered_gamma=True)
    assert_close(centred(x), np.asarray(kind(8)(x)))
    shifted = kind(8).load_state_dict({"weight": weight + 1}, strict=False)
    assert_close(centred.load_state_dict({"weight": weight}, False)(x), np.asarray(shifted(x)))


@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 2}, {"padding_idx": -1}, {"max_norm": 1.5}]
)
def test_embedding(options):
    ours, indices = layers.Embedding(6, 4, **options, key=key()), np.int32([[2, 5, 2], [0, 5, 3]])
    if "padding_idx" in options:
        assert not ours.weight[options["padding_idx"]].any()
    compare(ours, torch.nn.Embedding(6, 4, **options), indices)


def test_an_index_outside_the_table_gives_nan():
    rows = nn.embedding(normal(6, 4), np.int32([5, 6]))
    assert np.isnan(np.asarray(rows)).all(-1).tolist() == [False, True]


def test_sequential_has_the_parameter_names_of_pytorch():
    ours = layers.Sequential([layers.Linear(8, 4, key=key()), nn.relu, layers.LayerNorm(4)])
    theirs = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU(), torch.nn.LayerNorm(4))
    compare(ours, theirs, normal(*ROWS))


def test_first_weights():
    linear, conv = layers.Linear(400, 300, key=key()), layers.Conv2d(8, 64, 5, groups=2, key=key())
    for x, bound in [(linear.weight, 0.05), (linear.bias, 0.05), (conv.weight, 0.1)]:
        assert 0.97 * bound < float(abs(x).max()) <= bound * (1 + 1e-6)
    assert float(layers.Embedding(100, 100, key=key()).weight.std()) == pytest.approx(1, abs=0.03)
    he = {"weight_init": nn.initializers.he_normal(), "key": key()}
    for layer, fan_in in [
        (layers.Linear(800, 20, **he), 800),
        (layers.Conv2d(32, 64, 3, **he), 288),
    ]:
        assert float(layer.weight.std()) == pytest.approx((2 / fan_in) ** 0.5, rel=0.03)


def test_linear_can_hold_back_its_bias_and_name_its_slices():
    x = normal(*ROWS)
    whole = layers.Linear(8, 6, split={"q": 4, "k": 2}, key=key())
    y, bias = layers.Linear(8, 6, return_bias=True, key=key())(x)
    assert_close(y + bias, np.asarray(whole(x)))
    assert_close(nn.linear(x, *whole.part("k")), np.asarray(whole(x)[..., 4:]))


def test_dropout():
    x, layer = jnp.ones(20000), layers.Dropout(0.2)
    y = np.asarray(layer(x, key=key()))
    assert set(y.tolist()) == {0, 1.25}
    assert (y == 0).mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(fl.grad(lambda x: layer(x, key=key()).sum())(x), y)
    np.testing.assert_array_equal(layer.eval()(x), x)
    assert not fl.grad(lambda x: layers.Dropout(1)(x, key=key()).sum())(x).any()


def every_kind():
    return [
        layers.Conv2d(4, 4, 3, padding=1, key=key()),
        layers.BatchNorm2d(4, track_running_stats=False),
        layers.MaxPool2d(2, 1),
        layers.AvgPool2d(2, 1),
        layers.AdaptiveAvgPool2d((2, 3)),
        layers.Linear(3, 8, key=key()),
        layers.Bias(8),
        layers.LayerNorm(8),
        layers.RMSNorm(8, zero_centered_gamma=True),
        layers.ClampedSwiGLU(),
        layers.L2Normalization(),
    ]


def test_narrow_inputs_stay_narrow_with_float32_parameters():
    model, x = layers.Sequential(every_kind()), normal(*IMAGES)
    y = fl.jit(model.__call__)(x.astype(jnp.bfloat16))
    assert y.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.asarray(y, np.float32), model(x), atol=0.05)


def test_leading_axes_and_vmap_agree():
    model = layers.Sequential(x for x in every_kind() if not isinstance(x, layers.BatchNorm2d))
    x = normal(3, *IMAGES)
    assert_close(fl.jit(fl.vmap(fl.vmap(model)))(x), np.asarray(fl.jit(model)(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.Linear(0, 2, key=key()), "`in_features` must be a positive integer"),
        (lambda: layers.Linear(3, 2, key=key())(normal(4)), r"x\[..., in\]"),
        (lambda: layers.Linear(3, 4, split={"q": 3}, key=key()), "add up to 4"),
        (lambda: layers.LayerNorm(3)(normal(3, 1)), r"must end in \(3,\)"),
        (lambda: layers.Conv2d(3, 4, 3, groups=2, key=key()), "groups=2 must divide"),
        (lambda: layers.Conv2d(3, 4, 3, 2, "same", key=key()), "with stride 1"),
        (
            lambda: layers.Conv2d(3, 4, 3, key=key())(normal(1, 8, 8, 3)),
            r"x\[..., in, height, width\]",
        ),
        (lambda: layers.Conv2d(3, 4, 3, key=key())(normal(3, 2, 8)), "does not fit"),
        (lambda: layers.MaxPool2d(2, padding=2), "more than half"),
        (lambda: layers.MaxPool2d(2)(normal(4, 4)), "images must be"),
        (lambda: layers.AvgPool2d((1, 2, 3)), "one or two integers"),
        (lambda: layers.Embedding(3, 2, padding_idx=3, key=key()), "outside a table"),
        (lambda: layers.Embedding(3, 2, key=key())(normal(2)), "integers"),
        (lambda: layers.Dropout(1.5), "from 0 to 1"),
        (lambda: layers.Dropout()(normal(2)), "needs a `key=`"),
        (lambda: layers.Flatten(1, 0)(normal(2, 2)), "wrong order"),
        (lambda: nn.swiglu(normal(3)), "equal halves"),
        (lambda: nn.swiglu(normal(6), interleave=2), "interleave=2"),
        (lambda: nn.scaled_swiglu(normal(2, 4), normal(2, 1)), "`scales` must have shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
