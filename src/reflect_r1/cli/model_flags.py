"""Naming a model on the command line: one that runs here, in transformers or vLLM, or one behind a server."""

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reflect_r1.cli.flags import url, within
from reflect_r1.errors import UserError

if TYPE_CHECKING:
    from reflect_r1.protocol.stages import Protocol
    from reflect_r1.rollout.reflector import Reflector

MODEL_HELP = "a checkpoint folder, a Hub id, or a server's name for its model"
_LOCAL_BATCH, _SERVER_BATCH = 8, 16


def add_engine_flags(add: Callable[..., Any], batches: bool = True) -> None:
    add("--base_url", type=url, help="an OpenAI-compatible server, such as http://localhost:8000/v1")
    add("--retries", type=within(int, 0), default=5, help="of a request that times out, or finds the server busy")
    add("--timeout", type=within(float, 0.001), default=600.0, help="seconds to wait for the server's reply")
    if batches:
        add(
            "--batch_size",
            "--concurrency",
            type=within(int, 1),
            help=f"questions in hand at once: {_LOCAL_BATCH} by default, and {_SERVER_BATCH} with a server",
        )
    add("--temperature", type=within(float, 0), default=0.0, help="0 is greedy")
    add("--seed", type=int, default=0)
    add("--use_vllm", action="store_true", help="generate with vLLM, one engine on each GPU")
    add("--vllm_gpu_memory_utilization", type=float, default=0.8, help="leave some for the search model")
    add("--vllm_max_model_length", type=int, help="the default is the context, or at most 65,536")


def batch_size(args: Namespace) -> int:
    return getattr(args, "batch_size", None) or (_SERVER_BATCH if args.base_url else _LOCAL_BATCH)


def check_model(args: Namespace) -> None:
    """Raise whatever can be known to be wrong without loading the weights."""
    from reflect_r1.backbones.loading import load_backbone
    from reflect_r1.rollout.vllm_engine import require_vllm

    if args.base_url and args.use_vllm:
        raise UserError("--base_url cannot be used with --use_vllm.")
    if args.use_vllm:
        require_vllm()
    if not args.base_url:
        load_backbone(args.model_name_or_path)  # its errors are the clearest


def describe_model(args: Namespace) -> dict[str, Any]:
    """What its replies depend on, once it is checked. A local model's weights are all read, for their digest."""
    from reflect_r1.backbones.loading import checkpoint_identity

    check_model(args)
    name = args.model_name_or_path
    return {
        "model": name if args.base_url else checkpoint_identity(name),
        "engine": "openai" if args.base_url else "vllm" if args.use_vllm else "transformers",
        "temperature": args.temperature,
        "seed": args.seed,
    }


def load_reflector(args: Namespace, protocol: Protocol) -> Reflector:
    from reflect_r1.rollout.engine import Endpoint, Sampling
    from reflect_r1.rollout.reflector import Reflector
    from reflect_r1.rollout.vllm_engine import VLLMSettings

    name, sampling = args.model_name_or_path, Sampling(args.temperature, seed=args.seed)
    if args.base_url:
        endpoint = Endpoint(args.base_url, batch_size(args), args.retries, args.timeout)
        return Reflector.from_endpoint(endpoint, name, protocol, sampling)
    vllm = VLLMSettings(args.vllm_gpu_memory_utilization, args.vllm_max_model_length) if args.use_vllm else None
    return Reflector.from_pretrained(name, protocol, sampling, vllm)
