"""Real models and training steps, for the GPU checks and the benchmarks."""

import random

import torch
from torch import nn


def trainer(model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(*sizes):
        loss = loss_of(*sizes)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    step.model, step.loss_of = model, loss_of
    return step


def gpt2(**config):
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(**config))

    def loss_of(n, length=512):
        ids = torch.randint(0, 50257, (n, length), device="cuda")
        return model(ids, labels=ids, use_cache=False).loss

    return trainer(model, loss_of)


def vision(name):
    import timm

    with torch.device("cuda"):
        model = timm.create_model(name)

    def loss_of(n, side=224):
        return model(torch.randn(n, 3, side, side, device="cuda")).logsumexp(1).mean()

    return trainer(model, loss_of)


def generate(model, prompts, tokens):
    ids = torch.randint(0, 50257, (prompts, 16), device="cuda")
    lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
    return model.generate(ids, do_sample=False, pad_token_id=0, **lengths)


def convolutions():
    """A ResNet on images of changing size."""
    step, sizes = vision("resnet18"), random.Random(0)
    for _ in range(8):
        step(sizes.randint(48, 128), sizes.choice([160, 192, 224]))


def streams():
    """Three streams, each with a model and blocks of its own."""
    sizes = random.Random(0)
    lanes = [
        (stream, nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda())
        for stream in STREAMS
    ]
    torch.cuda.synchronize()
    for _ in range(12):
        for stream, model in lanes:
            with torch.cuda.stream(stream):
                model(torch.randn(sizes.randint(2000, 20000), 1024, device="cuda")).sum().backward()
        torch.cuda.synchronize()


STREAMS = []
