"""Convolutional networks in two and three dimensions."""

import math

from jax_style import bf16, cross_entropy, dense, f32, fl, lax, nn, random, trainer, xp

from programs.common import (
    affine,
    conv,
    integers,
    kernel,
    linear,
    mlp,
    mlp_params,
    norm,
    normal,
    size,
    squared_error,
    standardize,
    workload,
)


@workload(0.1)
def unet():
    """A diffusion step of a two-level U-Net: group norm, time embedding, attention and resizing."""
    batch, side, width, groups = size((32, 64, 128, 32), (2, 8, 8, 2))

    def group_norm(x, gain, bias):
        y = standardize(x.reshape(*x.shape[:3], groups, -1), (1, 2, 4)).reshape(x.shape)
        return (y * gain + bias).astype(x.dtype)

    def residual(b, x, time):
        y = conv(nn.silu(group_norm(x, *b["norm1"])), *b["conv1"])
        y = y + dense(nn.silu(time), *b["time"])[:, None, None]
        y = conv(nn.silu(group_norm(y, *b["norm2"])), *b["conv2"])
        return y + (dense(x, *b["skip"]) if "skip" in b else x)

    def attention(b, x):
        y = group_norm(x, *b["norm"]).reshape(batch, -1, width)
        q, k, v = xp.split(dense(y, b["qkv"]), 3, -1)
        weights = nn.softmax(xp.einsum("bqc,bkc->bqk", q, k) * width**-0.5)
        return x + dense(xp.einsum("bqk,bkc->bqc", weights, v), b["out"]).reshape(x.shape)

    def loss(p, images, key):
        first, second = random.split(key)
        t, noise = random.randint(first, (batch,), 0, 1000), random.normal(second, images.shape)
        kept = xp.cumprod(1 - xp.linspace(1e-4, 0.02, 1000))[t][:, None, None, None]
        x = (xp.sqrt(kept) * images + xp.sqrt(1 - kept) * noise).astype(bf16)
        angle = t[:, None] * xp.exp(-math.log(10_000) * xp.arange(width // 2) / (width // 2))
        time = xp.concatenate([xp.sin(angle), xp.cos(angle)], -1).astype(bf16)
        time = mlp(p["time"], time, nn.silu)
        skip = residual(p["blocks"][0], conv(x, *p["first"]), time)
        x = residual(p["blocks"][1], conv(skip, *p["shrink"], stride=2), time)
        x = fl.image.resize(attention(p["mix"], x), skip.shape, "nearest")
        x = residual(p["blocks"][2], xp.concatenate([x, skip], -1), time)
        return squared_error(conv(nn.silu(group_norm(x, *p["norm"])), *p["last"]), noise)

    block = lambda n: (
        ({"skip": linear(n, width)} if n != width else {})
        | {
            "norm1": affine(n),
            "conv1": linear(3, 3, n, width),
            "time": linear(4 * width, width),
            "norm2": affine(width),
            "conv2": linear(3, 3, width, width),
        }
    )
    mix = {"norm": affine(width), "qkv": kernel(width, 3 * width), "out": kernel(width, width)}
    params = {
        "time": mlp_params(width, 4 * width, 4 * width),
        "first": linear(3, 3, 4, width),
        "blocks": [block(width), block(width), block(2 * width)],
        "mix": mix,
        "shrink": linear(3, 3, width, width),
        "norm": affine(width),
        "last": linear(3, 3, width, 4),
    }
    return trainer(loss, params, normal(batch, side, side, 4), random.key(0))


@workload(0.1)
def convnext():
    """Two stages of ConvNeXt-T, two blocks each: depthwise 7x7, layer norm and layer scale."""
    batch, side, width, classes = size((64, 224, 96, 1000), (4, 32, 8, 10))

    def loss(p, x, labels):
        for stage, stride in zip(p["stages"], (4, 2), strict=True):
            x = norm(conv(x, *stage["patch"], stride=stride), *stage["norm"])
            for b in stage["blocks"]:
                y = norm(conv(x, *b["depthwise"], feature_group_count=x.shape[-1]), *b["norm"])
                x = x + b["scale"].astype(bf16) * mlp(b["mlp"], y, nn.gelu)
        return cross_entropy(dense(norm(x.mean((1, 2)), *p["top"]), *p["vote"]), labels)

    block = lambda n: {
        "depthwise": linear(7, 7, 1, n),
        "norm": affine(n),
        "mlp": mlp_params(n, 4 * n, n),
        "scale": xp.full(n, 0.5, f32),
    }
    stage = lambda s, n, m: {
        "patch": linear(s, s, n, m),
        "norm": affine(m),
        "blocks": [block(m), block(m)],
    }
    params = {
        "stages": [stage(4, 3, width), stage(2, width, 2 * width)],
        "top": affine(2 * width),
        "vote": linear(2 * width, classes),
    }
    return trainer(loss, params, normal(batch, side, side, 3, dtype=bf16), integers(classes, batch))


@workload(0.2)  # Batch norm amplifies rounding.
def resnet_nchw():
    """ResNet-50's stem and first three bottlenecks as ported from PyTorch: NCHW and float32."""
    batch, side, width, classes = size((64, 224, 64, 1000), (4, 32, 4, 10))

    def unit(x, weight, gain, bias, stride=1):
        pad = weight.shape[-1] // 2
        y = lax.conv_general_dilated(x, weight, (stride, stride), [(pad, pad)] * 2)
        return norm(y, gain[:, None, None], bias[:, None, None], (0, 2, 3))

    def loss(p, images, labels):
        x = nn.relu(unit(images, *p["stem"], 2))
        pads = (0, 0), (0, 0), (1, 1), (1, 1)
        x = lax.reduce_window(x, -xp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), pads)
        for (narrow, middle, wide, shortcut), stride in zip(p["blocks"], (1, 1, 2), strict=True):
            y = unit(nn.relu(unit(nn.relu(unit(x, *narrow)), *middle, stride)), *wide)
            x = nn.relu(y + (unit(x, *shortcut, stride) if shortcut else x))
        return cross_entropy(dense(x.mean((2, 3)), *p["head"]), labels)

    layer = lambda s, n, m, gain=1.0: (normal(m, n, s, s, std=n**-0.5 / s), *affine(m, gain))
    block = lambda n, m: (
        layer(1, n, m),
        layer(3, m, m),
        layer(1, m, 4 * m, 0.1),
        layer(1, n, 4 * m) if n != 4 * m else None,
    )
    params = {
        "stem": layer(7, 3, width),
        "head": linear(8 * width, classes),
        "blocks": [block(width, width), block(4 * width, width), block(4 * width, 2 * width)],
    }
    return trainer(loss, params, normal(batch, 3, side, side), integers(classes, batch))


@workload(0.15)
def conv3d():
    """A 3-D segmentation net: instance norm, pooling, a transposed convolution and a Dice loss."""
    batch, side, width, classes = size((2, 96, 32, 4), (2, 8, 4, 3))

    def unit(x, weight, gain, bias):
        return nn.leaky_relu(norm(conv(x, weight), gain, bias, (1, 2, 3)))

    def loss(p, volumes, labels):
        skip = unit(unit(volumes, *p["convs"][0]), *p["convs"][1])
        x = lax.reduce_window(skip, -xp.inf, lax.max, (1, 2, 2, 2, 1), (1, 2, 2, 2, 1), "VALID")
        x = lax.conv_transpose(unit(x, *p["convs"][2]), p["up"].astype(bf16), (2, 2, 2), "SAME")
        x = unit(xp.concatenate([x, skip], -1), *p["convs"][3])
        odds, truth = nn.softmax(dense(x, *p["head"]).astype(f32)), nn.one_hot(labels, classes)
        return 1 - xp.mean(2 * (odds * truth).sum((1, 2, 3)) / (odds + truth).sum((1, 2, 3)))

    shapes = (1, width), (width, width), (width, 2 * width), (2 * width, width)
    params = {
        "convs": [(kernel(3, 3, 3, n, m), *affine(m)) for n, m in shapes],
        "up": kernel(2, 2, 2, 2 * width, width),
        "head": linear(width, classes),
    }
    volumes = normal(batch, side, side, side, 1, dtype=bf16)
    labels = xp.clip(volumes[..., 0] + classes / 2, 0, classes - 1).astype(xp.int32)
    return trainer(loss, params, volumes, labels)
