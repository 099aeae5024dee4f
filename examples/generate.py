"""Text generation whose key-value cache grows with every token, and which reports its progress.

It uses CUDA if there is any. On an emulated GPU its resident memory stands in for GPU memory.
"""

import argparse
import ctypes
import platform

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from slicewise import job

M_MMAP_THRESHOLD = -3


def return_freed_memory() -> None:
    """Each token copies the cache, and glibc would keep ten times its size in freed copies."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--prompt", default="The trouble with sharing a GPU is")
    parser.add_argument("--texts", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=160)
    options = parser.parse_args()

    return_freed_memory()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).to(device)
    prompts = tokenizer([options.prompt] * options.texts, return_tensors="pt").input_ids.to(device)

    torch.manual_seed(0)
    pieces, cache = [prompts], None
    with torch.inference_mode():
        for done in range(1, options.tokens + 1):
            output = model(pieces[-1], past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache = output.past_key_values
            likeliest = output.logits[:, -1].topk(40)
            pieces.append(likeliest.indices.gather(1, torch.multinomial(likeliest.values.softmax(dim=1), 1)))
            job.report(done, options.tokens)

    print(tokenizer.decode(torch.cat(pieces, dim=1)[0]))
    print(f"generated {options.tokens} tokens for each of {options.texts} texts")


if __name__ == "__main__":
    main()
