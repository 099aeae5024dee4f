"""A Hugging Face Trainer run that reports its progress, and goes on where it was after a restart.

A tiny GPT-2 learns to count, so nothing is downloaded.
"""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from slicewise import job

TOKENS = 100
LENGTH = 32


def counting_from(first: int) -> dict[str, torch.Tensor]:
    tokens = torch.arange(first, first + LENGTH) % TOKENS
    return {"input_ids": tokens, "labels": tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", default="train_trainer")
    options = parser.parse_args()

    set_seed(0)
    config = GPT2Config(vocab_size=TOKENS, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(
            options.output, max_steps=options.steps, learning_rate=3e-3, disable_tqdm=True, report_to=[]
        ),
        train_dataset=[counting_from(first) for first in range(TOKENS)],
        callbacks=[job.trainer_callback()],
    )
    trainer.train(resume_from_checkpoint=job.trainer_checkpoint(options.output))

    loss = trainer.evaluate([counting_from(42)])["eval_loss"]
    print(f"loss {loss:.3f} after {trainer.state.global_step} steps")


if __name__ == "__main__":
    main()
