"""Times ResNet-50 in JAX on one GPU: jax_peer.py resnet50:infer|train:BATCH

The network is written in Flax, as JAX's users would have it: channels last, BF16 arithmetic on FP32
parameters, and one jitted function for the step, which donates the state of momentum SGD.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other processes share the card

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from turns import lock_the_gpu, timed_alone


class ResNet50(nn.Module):
    train: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(x: jax.Array, width: int, size: int, stride: int = 1) -> jax.Array:
            shape = {"kernel_size": (size, size), "strides": stride, "padding": size // 2}
            x = nn.Conv(width, **shape, use_bias=False, dtype=jnp.bfloat16)(x)
            return nn.BatchNorm(not self.train, momentum=0.9, dtype=jnp.bfloat16)(x)

        x = nn.max_pool(nn.relu(layer(x, 64, 7, 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                width, stride = 64 << stage, 2 if stage > 0 and block == 0 else 1
                y = nn.relu(layer(nn.relu(layer(x, width, 1)), width, 3, stride))
                shortcut = layer(x, 4 * width, 1, stride) if block == 0 else x
                x = nn.relu(shortcut + layer(y, 4 * width, 1))
        return nn.Dense(1000, dtype=jnp.bfloat16)(x.mean((1, 2)))


def make_step(train: bool, batch: int) -> Callable[[], Any]:
    key = jax.random.key(0)
    images = jax.random.normal(key, (batch, 224, 224, 3), jnp.bfloat16)
    labels = jax.random.randint(key, (batch,), 0, 1000)
    model = ResNet50(train)
    variables = jax.jit(model.init)(key, images[:1])
    if not train:
        return partial(jax.jit(model.apply), variables, images)

    optimizer = optax.sgd(1e-3, momentum=0.9)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, images: jax.Array, labels: jax.Array) -> Any:
        parameters, moments, momentum = state

        def loss_of(parameters: Any) -> tuple[jax.Array, Any]:
            held = {"params": parameters, "batch_stats": moments}
            logits, changed = model.apply(held, images, mutable="batch_stats")
            losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype(float), labels)
            return losses.mean(), changed["batch_stats"]

        gradients, moments = jax.grad(loss_of, has_aux=True)(parameters)
        changes, momentum = optimizer.update(gradients, momentum)
        return optax.apply_updates(parameters, changes), moments, momentum

    state = (variables["params"], variables["batch_stats"], optimizer.init(variables["params"]))

    def step() -> Any:
        nonlocal state
        state = update(state, images, labels)
        return state

    return step


def measure(step: Callable[[], Any]) -> dict[str, float]:
    """Median step time over one second, after half a second of warm-up."""

    def sample_for(seconds: float) -> list[float]:
        samples, deadline = [], time.monotonic() + seconds
        while (start := time.monotonic()) < deadline:
            jax.block_until_ready([step() for _ in range(10)][-1])
            samples.append((time.monotonic() - start) * 100)
        return samples

    sample_for(0.5)
    return {"ms": round(statistics.median(sample_for(1)), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    workload = parser.parse_args().workload
    _, task, batch = workload.split(":")
    step = make_step(task == "train", int(batch))
    with lock_the_gpu():  # XLA times its candidates as it compiles
        jax.block_until_ready(step())
    timed_alone(
        {"workload": workload, "variant": "jax-bf16", "mode": "default"}, lambda: measure(step)
    )


if __name__ == "__main__":
    main()
