import unittest

import torch

from support import ON_OPENCL, Test, assert_close


class DeferralTest(Test):
    def test_training_gives_the_same_bits_with_and_without_it(self):
        (self.folder / "train.py").write_text(f"""
import os, sys
os.environ["CLEAT_DEVICE"] = sys.argv[1]
import torch, cleat.torch, transformers

torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=2, attention_dropout=0.1)
model = transformers.LlamaForCausalLM(config).to("cleat").train()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in range(5):
    tokens = torch.randint(64, {(2, 8) if ON_OPENCL else (8, 64)}).to("cleat")
    optimizer.param_groups[0]["lr"] = 1e-3 * (1 + step)
    optimizer.zero_grad()
    with torch.autocast("cleat", torch.bfloat16):
        model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    cleat.torch.await_fused_kernels()
torch.save([x.cpu() for x in model.parameters()], sys.argv[2])
""")
        backend = "opencl {}" if ON_OPENCL else "cpu {}"
        for setting in "ON", "OFF":
            self.python("train.py", f"deferral: {setting} {backend}", setting)
        deferred, immediate = (torch.load(self.folder / setting) for setting in ("ON", "OFF"))
        assert_close(deferred, immediate, atol=0, rtol=0)


if __name__ == "__main__":
    unittest.main()
