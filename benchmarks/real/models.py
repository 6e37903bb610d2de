"""Public models under torch.compile, with random weights. Needs transformers and torchvision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Step = Callable[[], Any]
#: A model, and what gives its loss or its output.
Task = tuple[Any, Callable[[Any], Any]]


def pretrained_shape(kind: str, **sizes: Any) -> Any:
    import transformers

    model = getattr(transformers, kind)
    return model(model.config_class(**sizes))


def language(kind: str, batch: int, length: int, **sizes: Any) -> Task:
    model = pretrained_shape(kind, use_cache=False, **sizes)
    tokens = torch.randint(5, model.config.vocab_size, (batch, length))
    return model, lambda forward: forward(input_ids=tokens, labels=tokens).loss


def vision(name: str, batch: int) -> Task:
    import torchvision

    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    model = torchvision.models.get_model(name)
    return model, lambda forward: torch.nn.functional.cross_entropy(forward(images), labels)


def whisper() -> Task:
    heads = {"encoder_attention_heads": 6, "decoder_attention_heads": 6}
    model = pretrained_shape("WhisperForConditionalGeneration", use_cache=False, **heads)
    sound, tokens = torch.randn(16, 80, 3000), torch.randint(5, 50000, (16, 128))
    return model, lambda forward: forward(input_features=sound, labels=tokens).loss


def wav2vec2() -> Task:
    sound = torch.randn(8, 160000)
    return pretrained_shape("Wav2Vec2ForCTC"), lambda forward: forward(sound).logits


def decoder(width: int, inner: int, heads: int, groups: int, head: int, words: int) -> Any:
    """Six layers, since each further one launches the same kernels."""
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "head_dim": head,
        "vocab_size": words,
        "num_hidden_layers": 6,
    }


def compiled_step(task: Callable[[], Task], is_training: bool) -> Step:
    """Training is in mixed precision and inference in bf16. A first step lets Inductor tune."""
    import torch._inductor.config

    torch._inductor.config.compile_threads = 1
    with torch.device("cuda"):
        model, outcome = task()
    # Biases start as zeros, whose padded rows a norm would turn into pure rounding errors.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) / 50
    model.train(is_training).to(torch.float32 if is_training else torch.bfloat16)
    forward = torch.compile(model, dynamic=False)

    def step() -> None:
        with torch.set_grad_enabled(is_training), torch.autocast("cuda", torch.bfloat16):
            result = outcome(forward)
        if is_training:
            result.backward()
            model.zero_grad()

    step()
    return step


def training(task: Any, *arguments: Any, **keywords: Any) -> Callable[[], Step]:
    return partial(compiled_step, partial(task, *arguments, **keywords), True)


def inference(task: Any, *arguments: Any, **keywords: Any) -> Callable[[], Step]:
    return partial(compiled_step, partial(task, *arguments, **keywords), False)


LLAMA_1B = decoder(2048, 8192, 32, 8, 64, 128256)
QWEN3_SMALL = decoder(1024, 3072, 16, 8, 128, 151936)
GEMMA2_2B = decoder(2304, 9216, 8, 4, 256, 256000)

WORKLOADS = {
    "resnet18-training": training(vision, "resnet18", 128),
    "resnet50-inference": inference(vision, "resnet50", 64),
    "efficientnet-b0-inference": inference(vision, "efficientnet_b0", 64),
    "convnext-tiny-training": training(vision, "convnext_tiny", 32),
    "swin-tiny-inference": inference(vision, "swin_t", 64),
    "vit-base-training": training(vision, "vit_b_16", 32),
    "bert-base-training": training(language, "BertForMaskedLM", 16, 512),
    "gpt2-training": training(language, "GPT2LMHeadModel", 4, 1024),
    "t5-small-training": training(
        language, "T5ForConditionalGeneration", 8, 512, decoder_start_token_id=0
    ),
    "qwen3-training": training(language, "Qwen3ForCausalLM", 2, 1024, **QWEN3_SMALL),
    "llama-inference": inference(language, "LlamaForCausalLM", 2, 2048, **LLAMA_1B),
    "gemma2-inference": inference(language, "Gemma2ForCausalLM", 1, 2048, **GEMMA2_2B),
    "whisper-tiny-training": training(whisper),
    "wav2vec2-inference": inference(wav2vec2),
}
