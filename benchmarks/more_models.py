"""Whole-model workloads for models.py, with random weights: bfloat16 on a GPU, float32 on a CPU.

The first four are GPT-2, Llama, ResNet-50 and ConvNeXt, cut down to a CPU's size. The last two
have a size for each device, and no rule or search setting was developed against them.
"""

import torch

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)


def images(count):
    return torch.randn(count, 3, 224, 224, device=DEVICE, dtype=DTYPE)


def inference(model, x, result=lambda returned: returned):
    model.to(DEVICE, DTYPE).eval().requires_grad_(False)
    return model, lambda m: result(m(x))


def training(model, x, labels):
    model.to(DEVICE, DTYPE)
    return model, lambda m: torch.autograd.grad(m(x, labels=labels).loss, [*model.parameters()])


def calibrated(model):
    """With batch norm's initial statistics, activations fade to nothing over the layers."""
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], model)
    return model


def small_gpt2_train():
    from transformers import GPT2Config, GPT2LMHeadModel

    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    words = {"vocab_size": 8191, "bos_token_id": 0, "eos_token_id": 0}
    config = GPT2Config(n_layer=2, n_embd=256, n_head=4, use_cache=False, **words, **no_dropout)
    x = torch.randint(config.vocab_size, (2, 128), device=DEVICE)
    return training(GPT2LMHeadModel(config), x, x)


def small_llama_16_tokens():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=2,
        hidden_size=1536,
        intermediate_size=6144,
        num_attention_heads=24,
        num_key_value_heads=6,
        vocab_size=8000,
        use_cache=False,
    )
    x = torch.randint(config.vocab_size, (1, 16), device=DEVICE)
    return inference(LlamaForCausalLM(config), x, lambda returned: returned.logits)


def small_resnet_infer():
    from torchvision.models.resnet import Bottleneck, ResNet

    return inference(calibrated(ResNet(Bottleneck, [1, 1, 1, 1])), images(2))


def small_convnext_infer():
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    widths = [(96, 192), (192, 384), (384, 768), (768, None)]
    model = ConvNeXt([CNBlockConfig(*pair, num_layers=1) for pair in widths], layer_scale=1.0)
    return inference(model, images(2))


def vit_train():
    from transformers import ViTConfig, ViTForImageClassification

    layers, heads, batch = (4, 12, 64) if ON_GPU else (2, 3, 4)
    config = ViTConfig(
        num_hidden_layers=layers,
        num_attention_heads=heads,
        hidden_size=64 * heads,
        intermediate_size=256 * heads,
        num_labels=1000,
    )
    labels = torch.randint(config.num_labels, (batch,), device=DEVICE)
    return training(ViTForImageClassification(config), images(batch), labels)


def mobilenet_v3_infer():
    from torchvision.models import mobilenet_v3_large

    model = calibrated(mobilenet_v3_large())
    return inference(model, images(128)) if ON_GPU else inference(model.features[:8], images(8))


MODELS = {
    make.__name__: make
    for make in (
        small_gpt2_train,
        small_llama_16_tokens,
        small_resnet_infer,
        small_convnext_infer,
        vit_train,
        mobilenet_v3_infer,
    )
}
NAMES = list(MODELS)


def build(name):
    return MODELS[name]()
