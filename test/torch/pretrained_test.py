"""Published weights give the outputs of PyTorch's CPU."""

import unittest

import peft
import torch
import transformers

from support import ON_OPENCL, SOURCE, Test

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(kind, name, **options):
    try:
        return kind.from_pretrained(name, **options)
    except OSError as error:
        raise unittest.SkipTest(f"{name}, an optional download, is missing: {error}") from None


class PretrainedTest(Test):
    def check(self, model, **inputs):
        @torch.no_grad()
        def compute(device):
            return model.to(device)(**{k: x.to(device) for k, x in inputs.items()}).logits

        self.follows_the_cpu(compute, rtol=1e-4, atol=1e-3)

    def test_gpt2_as_the_readme_loads_it(self):
        load(transformers.AutoModelForCausalLM, "openai-community/gpt2")
        names = {}
        exec((SOURCE / "README.md").read_text().split("```python")[1].split("```")[0], names)
        model = names["model"]
        self.assertEqual(model.device.type, "cleat")
        tokens = load(transformers.AutoTokenizer, "openai-community/gpt2")(
            "A cleat is a fitting that", return_tensors="pt"
        )
        self.check(model, **tokens)
        self.follows_the_cpu(
            lambda device: model.to(device).generate(**tokens.to(device), max_new_tokens=3)
        )

    def test_a_model_loads_straight_onto_the_device(self):
        model = load(transformers.AutoModelForCausalLM, "openai-community/gpt2", device_map="cleat")
        self.assertEqual(model.train().device.type, "cleat")
        self.assertIs(model.lm_head.weight, model.transformer.wte.weight)

    def test_resnet50(self):
        model = load(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
        self.check(model, pixel_values=torch.randn(1, 3, 64, 64))

    def test_whisper(self):
        model = load(transformers.AutoModelForSpeechSeq2Seq, "openai/whisper-tiny")
        start = torch.tensor([[model.config.decoder_start_token_id, 50259, 50359]])
        self.check(model, input_features=torch.randn(1, 80, 3000), decoder_input_ids=start)

    def test_the_loss_of_the_lora_example_follows_the_cpu(self):
        name = "openai-community/gpt2"
        load(transformers.AutoModelForCausalLM, name)
        example = SOURCE / "examples/python/finetune_lora.py", SOURCE / "LICENSE"
        options = f"--model {name} --batch 1 --length 16 --steps {2 if ON_OPENCL else 5}".split()

        def compute(device):
            printed = self.python(*example, *options, *["--cpu"][: device == "cpu"])
            self.assertRegex(printed, f"Trained on {device}.*, with 0 ops that fell back")
            return [float(loss) for loss in printed.split("Losses:")[1].split()]

        self.follows_the_cpu(compute, rtol=1e-3, atol=0)
        model = load(transformers.AutoModelForCausalLM, name).to("cleat")
        tuned = peft.PeftModel.from_pretrained(model, self.folder / "finetuned-lora")
        self.assertTrue(all(x.any() for key, x in tuned.named_parameters() if "lora_B" in key))

    def test_a_pipeline_chooses_the_device(self):
        name = "openai-community/gpt2"
        load(transformers.AutoModelForCausalLM, name)
        for device, expected in (None, "cleat"), (0, "cleat"), (-1, "cpu"):
            pipeline = transformers.pipeline("text-generation", name, device=device)
            self.assertEqual(pipeline.model.device.type, expected)
