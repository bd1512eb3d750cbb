"""Fine-tunes a pretrained language model on a text file, with LoRA and transformers' Trainer.

    pip install transformers accelerate peft
    python finetune_lora.py TEXT [--model NAME] [--steps N] [--bf16] [--cpu]

This is an ordinary PyTorch program but for `import cleat.torch`. With --cpu it runs on PyTorch's
own CPU instead, and prints nearly the same losses.

The default model is openai-community/gpt2 (OpenAI, modified MIT licence), from Hugging Face.
"""

import argparse
import sys
from pathlib import Path

import peft
import torch
import transformers

import cleat.torch


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=64, help="tokens in a row of a batch")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="run on PyTorch's CPU")
    parser.add_argument("--output", default="finetuned-lora", help="the adapter's folder")
    return parser.parse_args()


def main() -> None:
    args = parse()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    text = args.text.read_text(encoding="utf-8-sig")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < args.length:
        sys.exit(f"{args.text} has {len(tokens)} tokens, and --length asks for {args.length}")
    rows = tokens.unfold(0, args.length, args.length)

    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    # Each device draws its own random numbers, so only without dropout do their losses agree.
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    trainer = transformers.Trainer(
        peft.get_peft_model(model, lora),
        transformers.TrainingArguments(
            args.output,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch,
            learning_rate=1e-3,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            bf16=args.bf16,
            use_cpu=args.cpu,
        ),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
    )
    trainer.train()
    trainer.save_model()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(f"Trained on {model.device}, with {len(cleat.torch.fallbacks())} ops that fell back.")
    print("Losses:", *(f"{loss:.4f}" for loss in losses))


if __name__ == "__main__":
    main()
