"""Compile and run real architectures, cut to a block or two, with random weights.

    tunesmith profile benchmarks/architectures.py swin mamba    # these, as any other script
    python benchmarks/architectures.py --profile FOLDER [NAMES]  # a profile each, and a summary

Widths are the published models'. It needs timm, torchvision, transformers and diffusers. Profiles
that FOLDER already holds are kept, so the same command carries on.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import torch

LARGEST_GAPS = 3
BATCH = 4  # architectures that share one start of Ray


def language(kind, batch, length, **config):
    import transformers

    # Without the head, which would dwarf one block.
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, use_cache=False, vocab_size=32000, **config)
    )
    return model, [torch.randint(32000, (batch, length))]


def transformer(kind, shape, **config):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **config)
    return transformers.AutoModel.from_config(config), [torch.randn(shape)]


def image(name, batch, side=224, **config):
    import timm

    return timm.create_model(name, **config), [torch.randn(batch, 3, side, side)]


def vision(name, batch, first_layers):
    import torchvision

    layers = list(torchvision.models.get_model(name).children())[:first_layers]
    return torch.nn.Sequential(*layers), [torch.randn(batch, 3, 224, 224)]


def whisper():
    model, inputs = transformer("whisper", (1, 80, 3000), encoder_layers=1, decoder_layers=1)
    return model.encoder, inputs


def dac():
    """The encoder's first stage."""
    model, inputs = transformer("dac", (1, 1, 16384), decoder_hidden_size=64)
    return torch.nn.Sequential(model.encoder.conv1, model.encoder.block[0]), inputs


def univnet():
    """The vocoder's last block of location-variable convolutions."""
    model, _ = transformer("univnet", ())
    return model.resblocks[-1], [torch.randn(2, 32, 64 * 64), torch.randn(2, 100, 64)]


def volo():
    """One outlook-attention block."""
    import timm

    block = timm.create_model("volo_d1_224").network[0][0]
    return block, [torch.randn(4, 28, 28, 192, requires_grad=True)]


def raft():
    """The correlation pyramid, and one look-up in it."""
    from torchvision.models.optical_flow.raft import CorrBlock

    class Lookup(CorrBlock):
        def forward(self, first, second, coordinates):
            self.build_pyramid(first, second)
            pyramid = self.index_pyramid(coordinates)
            self.corr_pyramid = []
            return pyramid

    features = torch.randn(2, 1, 256, 46, 62)
    return Lookup(num_levels=4, radius=4), [*features, 46 * torch.rand(1, 2, 46, 62)]


def unet():
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(320, 320),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        mid_block_type=None,
        layers_per_block=1,
        cross_attention_dim=768,
    )
    return model, [torch.randn(1, 4, 32, 32), torch.tensor([500]), torch.randn(1, 77, 768)]


def autoencoder():
    import diffusers

    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    return model.decoder, [torch.randn(1, 4, 32, 32)]


def moe(kind, **config):
    return language(kind, 1, 256, num_hidden_layers=1, **config)


# Name: (family, whether it runs backward, a function that gives the module and its inputs).
ARCHITECTURES = {
    "gpt2": ("language", True, lambda: language("gpt2", 2, 256, n_layer=1)),
    "llama": (
        "language",
        False,
        lambda: language(
            "llama",
            1,
            256,
            num_hidden_layers=1,
            hidden_size=2048,
            intermediate_size=8192,
            num_key_value_heads=8,
        ),
    ),
    "deberta": (
        "language",
        True,
        lambda: language(
            "deberta-v2",
            1,
            512,
            num_hidden_layers=1,
            hidden_size=768,
            intermediate_size=3072,
            num_attention_heads=12,
            relative_attention=True,
            position_buckets=256,
            pos_att_type=["p2c", "c2p"],
        ),
    ),
    "granite_moe": (
        "mixture of experts",
        True,
        lambda: moe(
            "granitemoe",
            hidden_size=1024,
            intermediate_size=512,
            num_attention_heads=16,
            num_key_value_heads=8,
            num_local_experts=32,
            num_experts_per_tok=8,
        ),
    ),
    "qwen3_moe": ("mixture of experts", False, lambda: moe("qwen3_moe", num_experts=32)),
    "mamba": ("state space", False, lambda: language("mamba", 4, 16, num_hidden_layers=1)),
    "mamba2": (
        "state space",
        False,
        lambda: language(
            "mamba2", 1, 256, num_hidden_layers=1, hidden_size=768, num_heads=24, n_groups=1
        ),
    ),
    "resnet": ("vision", True, lambda: vision("resnet18", 4, first_layers=5)),
    "shufflenet": ("vision", False, lambda: vision("shufflenet_v2_x1_0", 8, first_layers=3)),
    "convnext": ("vision", False, lambda: image("convnext_tiny", 4, depths=(1, 1, 1, 1))),
    "swin": ("vision", True, lambda: image("swin_tiny_patch4_window7_224", 2, depths=(2,))),
    "volo": ("vision", True, volo),
    "raft": ("vision", False, raft),
    "sd_unet": ("diffusion", False, unet),
    "sd_vae": ("diffusion", False, autoencoder),
    "whisper": ("audio", False, whisper),
    "wav2vec2": ("audio", False, lambda: transformer("wav2vec2", (1, 32000), num_hidden_layers=1)),
    "dac": ("audio", True, dac),
    "univnet": ("audio", True, univnet),
}


def run(name):
    _, trains, make = ARCHITECTURES[name]
    torch.manual_seed(0)
    model, inputs = make()
    model.train(trains)

    def step(*inputs):
        return model(*inputs)

    step.__code__ = step.__code__.replace(co_name=name, co_qualname=name)  # names the graph
    with torch.set_grad_enabled(trains):
        output = torch.compile(step, dynamic=False, fullgraph=True)(*inputs)
        if trains:
            (output if isinstance(output, torch.Tensor) else output[0]).square().mean().backward()


def profile(names, folder):
    command = ["-m", "tunesmith", "profile", "--json", "--capture", "all", __file__, *names]
    done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True)
    for graph in [] if done.returncode else json.loads(done.stdout)["graphs"]:
        if graph["seconds"]:
            (folder / f"{graph['name']}.json").write_text(json.dumps(graph, indent=2))


def summary(name, file):
    """A row of the table: the operators with the largest gaps, each summed over its sites."""
    family, trains, _ = ARCHITECTURES[name]
    cells = ["-", "failed"]
    if file.exists():
        graph, gaps = json.loads(file.read_text()), Counter()
        for site in graph["sites"]:
            gaps[site["site"].split()[0].partition(".")[0]] += site["gap"] or 0
        largest = (f"`{op}` {gap:.0%}" for op, gap in gaps.most_common(LARGEST_GAPS))
        cells = [f"{graph['seconds'] * 1e3:.0f}", ", ".join(largest)]
    return f"| {' | '.join([name, family, 'both' if trains else 'forward', *cells])} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(ARCHITECTURES)}")
    parser.add_argument("--profile", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ARCHITECTURES]:
        parser.error(f"no such architecture: {', '.join(unknown)}")
    names = args.names or list(ARCHITECTURES)
    if not args.profile:
        for name in names:
            run(name)
        return
    args.profile.mkdir(parents=True, exist_ok=True)
    files = {name: args.profile / f"{name}.json" for name in names}
    waiting = [name for name in names if not files[name].exists()]
    for first in range(0, len(waiting), BATCH):
        profile(waiting[first : first + BATCH], args.profile)
    print("| architecture | family | pass | step, ms | largest gaps |\n|---|---|---|---|---|")
    print(*(summary(name, file) for name, file in files.items()), sep="\n")
    sys.exit(0 if all(file.exists() for file in files.values()) else 1)


if __name__ == "__main__":
    main()
