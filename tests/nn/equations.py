"""The blocks as their papers write them: slow, literal, and sharing nothing with the shipped forms but parameters.

Equation and algorithm numbers are those of the DERNet paper.
"""

import math

import torch
from torch.nn import functional as F


def batch_norm(norm, x, affine=None):
    affine = affine or norm
    if norm.training:
        variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    else:
        variance, mean = norm.running_var, norm.running_mean
    return per_channel(affine.weight / (variance + norm.eps).sqrt()) * (x - per_channel(mean)) + per_channel(
        affine.bias
    )


def per_channel(vector):
    return vector[:, None, None]


def same_conv(x, weight, bias=None):
    return F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2, groups=x.shape[1] // weight.shape[1])


def conv_norm(block, x):
    return batch_norm(block.norm, same_conv(x, block.conv.weight))


def conv_norm_silu(block, x):
    return F.silu(conv_norm(block, x))


def dwt(x):
    """Eq. 15."""
    x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
    x00, x01, x10, x11 = x[..., ::2, ::2], x[..., ::2, 1::2], x[..., 1::2, ::2], x[..., 1::2, 1::2]
    return (
        (x00 + x01 + x10 + x11) / 2,
        (x00 - x01 + x10 - x11) / 2,
        (x00 + x01 - x10 - x11) / 2,
        (x00 - x01 - x10 + x11) / 2,
    )


def idwt(ll, lh, hl, hh, size):
    """Eq. 14, cropped to `size`."""
    h2 = ll.new_tensor([[1, 1], [1, -1]])
    subbands = torch.stack([torch.stack([ll, lh], -1), torch.stack([hl, hh], -1)], -2)
    blocks = h2.T @ subbands @ h2 / 2
    return blocks.transpose(3, 4).flatten(4, 5).flatten(2, 3)[..., : size[0], : size[1]]


def rep_cdc(block, z):
    """Eq. 3."""
    return same_conv(z, block.weight) - torch.einsum("oc,bcpq->bopq", block.theta, z)


def wdg(block, x):
    """Algorithm 2."""
    ll, lh, hl, hh = dwt(conv_norm_silu(block.project, x))
    refined = F.silu(batch_norm(block.refine.norm, rep_cdc(block.refine.conv, ll)))
    gate = conv_norm(block.gate, torch.cat([lh, hl, hh], 1)).sigmoid()
    y = conv_norm_silu(block.restore, idwt(refined * (1 + gate), lh, hl, hh, x.shape[2:]))
    return x + y if x.shape == y.shape else y


def log_gabor(s, k, orientations):
    """Eq. 18."""

    def tap(u, v):
        phi = k * math.pi / orientations
        u, v = u * math.cos(phi) + v * math.sin(phi), -u * math.sin(phi) + v * math.cos(phi)
        r, rho = math.sqrt(u**2 + v**2) + 1e-8, 0.5 + s * 0.3
        return math.exp(-(math.log(r / rho) ** 2) / (2 * math.log(2) ** 2)) * math.cos(math.atan2(v, u))

    return torch.tensor([[tap(u, v) for v in (-1, 0, 1)] for u in (-1, 0, 1)])


def wt_conv(block, z):
    """Algorithm 4."""
    first = block.levels[0]
    base = per_channel(first.base_scale) * same_conv(z, first.base.weight, first.base.bias)
    ll, stack = z, []
    for level in block.levels:
        size, bands = ll.shape[2:], dwt(ll)
        ll = bands[0]
        mixed = per_channel(level.band_scale) * same_conv(torch.stack(bands, 2).flatten(1, 2), level.bands.weight)
        stack.append((*mixed.unflatten(1, (-1, 4)).unbind(2), size))
    deeper = 0
    for ll, lh, hl, hh, size in reversed(stack):
        deeper = idwt(ll + deeper, lh, hl, hh, size)
    return base + deeper


def lge(block, x, mix=conv_norm_silu):
    """Algorithm 3."""
    bank = block.bank
    filters = bank.filters.expand(x.shape[1], -1, -1, -1).unflatten(1, (len(bank.scale_logits), -1))
    h = sum(
        scale_share * orientation_share * same_conv(x, filters[:, s, k, None])
        for s, scale_share in enumerate(bank.scale_logits.softmax(0))
        for k, orientation_share in enumerate(bank.orientation_logits.softmax(0))
    )
    return x + mix(block.mixer, bank.gate_logit.sigmoid() * h)


def lge_w(block, x):
    return lge(block, x, wt_conv)


def de_conv(block, u):
    """Table 19: five branches, each weighing differences between pixels."""
    height, width = u.shape[2:]
    padded = F.pad(u, (1, 1, 1, 1))
    taps = torch.stack([padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)], 2)
    differences = {
        block.central: taps - taps[:, :, [4]],
        block.horizontal: taps[:, :, [0, 3, 6]] - taps[:, :, [2, 5, 8]],
        block.vertical: taps[:, :, [0, 1, 2]] - taps[:, :, [6, 7, 8]],
        block.angular: taps - taps[:, :, [1, 2, 5, 0, 4, 8, 3, 6, 7]],  # Each pixel less its clockwise neighbour.
        block.plain: taps,
    }
    return sum(
        torch.einsum("oct,bcthw->bohw", branch.weight.flatten(2), pixels) + per_channel(branch.bias)
        for branch, pixels in differences.items()
    )


def spectral_haar_gate(block, f):
    """Eq. 21."""
    fa, fb = f[:, : block.gated], f[:, block.gated :]
    h = sum(share * band.abs() for share, band in zip(block.band_logits.softmax(0), dwt(fa)[1:], strict=True))
    g = block.excite(F.silu(block.squeeze(h.mean((2, 3))))).sigmoid()
    return torch.cat([fa * (1 + block.strength * g[..., None, None]), fb], 1)


def fd_head(head, *features):
    """Algorithm 5."""
    outputs = []
    for i, (x, align) in enumerate(zip(features, head.align, strict=True)):
        f = F.silu(F.group_norm(same_conv(x, align.conv.weight), 16, align.norm.weight, align.norm.bias))
        f = F.silu(F.group_norm(de_conv(head.detail.conv, f), 16, head.detail.norm.weight, head.detail.norm.bias))
        for shared in (head.depthwise, head.pointwise):
            f = F.silu(batch_norm(shared.statistics[i], same_conv(f, shared.conv.weight), shared))
        for_boxes = spectral_haar_gate(head.gate, f) if i == 0 else f
        boxes = head.box_scales[i] * same_conv(for_boxes, head.box.weight[..., None, None], head.box.bias)
        outputs.append((boxes, same_conv(f, head.classify.weight, head.classify.bias)))
    return outputs


def faster(block, x):
    quarter = x.shape[1] // 4
    mixed = torch.cat([same_conv(x[:, :quarter], block.expand.conv.partial), x[:, quarter:]], 1)
    return x + same_conv(conv_norm_silu(block.expand, mixed), block.reduce.weight)


def deep(block, x):
    main = faster(block.blocks[1], faster(block.blocks[0], conv_norm_silu(block.enter, x)))
    return conv_norm_silu(block.merge, torch.cat([main, conv_norm_silu(block.bypass, x)], 1))


def csp(block, x, inner):
    a, b = conv_norm_silu(block.split, x).chunk(2, 1)
    return conv_norm_silu(block.merge, torch.cat([a, b, inner(block.block, b)], 1))


def c2psa(block, x):
    a, b = conv_norm_silu(block.split, x).chunk(2, 1)
    heads = max(1, b.shape[1] // 64)
    width = b.shape[1] // heads
    projected = conv_norm(block.attention.project, b).flatten(2).unflatten(1, (heads, -1))
    q, k, v = projected.split([width // 2, width // 2, width], 2)
    attended = v @ (q.mT @ k / math.sqrt(width // 2)).softmax(-1).mT
    positions = conv_norm(block.attention.position, v.reshape(b.shape))
    b = b + conv_norm(block.attention.restore, attended.reshape(b.shape) + positions)
    b = b + conv_norm(block.reduce, conv_norm_silu(block.expand, b))
    return conv_norm_silu(block.merge, torch.cat([a, b], 1))
