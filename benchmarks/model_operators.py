"""The second suite: operators at the widths of named models. A name gives (function, arguments).

Arguments that require grad add the backward pass. WORKLOAD_DEVICE picks the device. Each kind of
rewrite that was ever probed is here, including those that lost. Batch sizes are our choice.
"""

import os

import torch
from torch.nn import functional as F

DEVICE = os.environ.get("WORKLOAD_DEVICE", "cuda")
F32 = torch.float32


def t(*shape, grad=False, dtype=torch.bfloat16, nhwc=False):
    layout = torch.channels_last if nhwc else torch.contiguous_format
    tensor = torch.empty(shape, dtype=dtype, device=DEVICE, memory_format=layout)
    return tensor.normal_().requires_grad_(grad)


def ids(high, *shape):
    return torch.randint(0, high, shape, device=DEVICE)


def trained(*shapes, **kind):
    return tuple(t(*shape, grad=True, **kind) for shape in shapes)


def router(k):
    def route(logits):
        weights, experts = logits.softmax(-1).topk(k)
        return weights / weights.sum(-1, keepdim=True), experts

    return route


def softmax_of_top_4(logits):
    chosen, experts = logits.topk(4)
    return chosen.softmax(-1), experts


def patches(pixels, weight, bias=None):
    convolve = F.conv2d if pixels.dim() == 4 else F.conv3d
    return convolve(pixels, weight, bias, stride=weight.shape[2:]).flatten(2).transpose(1, 2)


def place_in_queue(experts):
    chosen = F.one_hot(experts, 128)
    return ((chosen.cumsum(0) - 1) * chosen).sum(1)


def causal_normaliser(queries, keys):
    return (queries.relu() * keys.relu().cumsum(0)).sum(-1)


def causal_conv(x, weight, bias=None):
    taps = weight.shape[-1]
    return F.conv1d(x, weight, bias, padding=taps - 1, groups=x.shape[1])[..., : 1 - taps]


def doubled(x):
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


def unpatch(x, weight, bias):
    return F.conv_transpose2d(x, weight, bias, stride=weight.shape[2:])


def log_probability(logits, tokens):
    return logits.gather(1, tokens[:, None])[:, 0] - logits.logsumexp(1)


def head_loss(hidden, weight, labels):
    return F.cross_entropy(F.linear(hidden, weight).float(), labels)


def lora(x, weight, down, up):
    return F.linear(x, weight) + 8 * F.linear(F.linear(x, down), up)


def depthwise_7x7(x, weight, bias):
    return F.conv2d(x, weight, bias, padding=3, groups=x.shape[1])


WORKLOADS = {
    # Top-k of a short row: tokens by experts.
    "mixtral_8x7b_router": lambda: (router(2), (t(32768, 8, dtype=F32),)),
    "qwen3_30b_router": lambda: (router(8), (t(16384, 128, dtype=F32),)),
    "olmoe_router_train": lambda: (router(8), trained((16384, 64), dtype=F32)),
    "gpt_oss_20b_router": lambda: (softmax_of_top_4, (t(16384, 32, dtype=F32),)),
    # A convolution whose stride is its kernel.
    "qwen2_vl_patches": lambda: (patches, (t(4096, 3, 2, 14, 14), t(1280, 3, 2, 14, 14))),
    "videomae_base_tubelets": lambda: (
        patches,
        (t(8, 3, 16, 224, 224), t(768, 3, 2, 16, 16), t(768)),
    ),
    "clip_vit_l14_patches": lambda: (patches, (t(64, 3, 224, 224), t(1024, 3, 14, 14))),
    "vit_b16_patches_train": lambda: (
        patches,
        (t(64, 3, 224, 224), *trained((768, 3, 16, 16), (768,))),
    ),
    # The least of a few very long rows: queries by entities.
    "transe_wikidata5m_nearest": lambda: (lambda d: d.argmin(1), (t(4, 4594485, dtype=F32),)),
    "transe_yago3_10_nearest": lambda: (lambda d: d.min(1), (t(16, 123182, dtype=F32),)),
    # Cumulative sums down columns.
    "nllb_moe_expert_queue": lambda: (place_in_queue, (ids(128, 16384),)),
    "performer_causal_normaliser": lambda: (
        causal_normaliser,
        (t(8192, 8, 256, dtype=F32), t(8192, 8, 256, dtype=F32)),
    ),
    # Causal depthwise convolutions, forward and backward.
    "mamba_370m_conv_train": lambda: (
        lambda x, weight, bias: F.silu(causal_conv(x, weight, bias)),
        trained((8, 2048, 1024), (2048, 1, 4), (2048,)),
    ),
    "lfm2_350m_conv_train": lambda: (
        lambda gate, x, weight: gate * causal_conv(x, weight),
        trained((4, 1024, 4096), (4, 1024, 4096), (1024, 1, 3)),
    ),
    # Nearest upsampling, forward and backward.
    "sd15_unet_upsample_train": lambda: (doubled, trained((16, 640, 32, 32))),
    "mask_rcnn_fpn_merge_train": lambda: (
        lambda coarse, lateral: doubled(coarse) + lateral,
        trained((4, 256, 100, 168), (4, 256, 200, 336), nhwc=True),
    ),
    # A transposed convolution whose stride is its kernel.
    "sam_mask_upscaling": lambda: (unpatch, (t(32, 256, 64, 64), t(256, 64, 2, 2), t(64))),
    "depth_anything_large_reassemble": lambda: (
        unpatch,
        (t(8, 256, 37, 37), t(256, 256, 4, 4), t(256)),
    ),
    # Logsumexp over a few long rows: sequences by vocabulary.
    "gemma3_log_probability": lambda: (log_probability, (t(8, 262144, dtype=F32), ids(262144, 8))),
    "qwen2_log_partition": lambda: (lambda x: x.logsumexp(-1), (t(16, 151936, dtype=F32),)),
    # The kinds whose probes gained little, or lost.
    "gpt2_head_loss_train": lambda: (
        head_loss,
        (*trained((4096, 768), (50257, 768)), ids(50257, 4096)),
    ),
    "smpl_skinning": lambda: (
        torch.matmul,
        (t(64, 6890, 4, 4, dtype=F32), t(64, 6890, 4, 1, dtype=F32)),
    ),
    "gpt2_medium_lora_train": lambda: (
        lora,
        (t(4096, 1024, grad=True), t(1024, 1024), *trained((4, 1024), (1024, 4))),
    ),
    "llama3_top_50": lambda: (lambda logits: logits.topk(50), (t(32, 128256, dtype=F32),)),
    "convnext_tiny_depthwise": lambda: (
        depthwise_7x7,
        (t(64, 96, 56, 56, nhwc=True), t(96, 1, 7, 7), t(96)),
    ),
}
