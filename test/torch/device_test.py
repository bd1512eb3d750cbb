"""What people do with a PyTorch device."""

import copy
import doctest
import gc
import io
import re
import runpy
import warnings

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import cleat.torch
from support import ON_OPENCL, SOURCE, Test, assert_close


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 5)

    def forward(self, images):
        tokens = self.norm(self.stem(images).flatten(2).mT).unsqueeze(1)
        return self.head(F.scaled_dot_product_attention(tokens, tokens, tokens).mean((1, 2)))


class DeviceTest(Test):
    def test_the_manual_prints_what_it_shows(self):
        result = doctest.testfile("../../docs/pytorch.md", verbose=False)
        self.assertEqual((result.failed, result.attempted > 0), (0, True))

    def test_the_list_of_ops_is_current(self):
        native, on_cpu = runpy.run_path(SOURCE / "tools/torch_ops.py")["names"]()
        page = (SOURCE / "docs/pytorch-ops.md").read_text().split("\n## ")
        said_native, said_on_cpu = (set(re.findall(r"`(\w+)`", part)) for part in page[1:])
        self.assertGreater(len(said_native & native), 200)
        # Which ops there are at all depends on PyTorch's version.
        self.assertFalse(said_native & on_cpu | said_on_cpu & native, "run tools/torch_ops.py")

    def test_batches_of_varying_length_hold_flat_memory(self):
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to("cleat")
        optimizer, used = torch.optim.AdamW(layer.parameters(), fused=True), []
        for length in [64, *torch.randint(33, 64, (40,)).tolist()]:
            layer(torch.ones(2, length, 16, device="cleat")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            used.append((torch.cleat.memory_allocated(), torch.cleat.memory_reserved()))
        self.assertLessEqual(used[-1][0], used[0][0])
        self.assertLess(used[-1][1], used[0][1] + 2**22)

    def test_training_follows_the_cpu(self):
        images, labels, original = torch.randn(4, 3, 8, 8), torch.randint(5, (4,)), Network()
        states = []
        for device in "cpu", "cleat":
            model = copy.deepcopy(original).to(device)
            optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, fused=True)
            for _ in range(3):
                optimizer.zero_grad()
                F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
            states.append(model.state_dict())
        assert_close(states[1], states[0])

    def test_tied_weights_stay_tied(self):
        model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 4, bias=False))
        model[1].weight = model[0].weight
        for device in "cleat", "cpu":
            self.assertIs(model.to(device)[0].weight, model[1].weight)

    def test_a_gradient_has_a_gradient(self):
        x = torch.tensor([1.0, 2.0], device="cleat", requires_grad=True)
        (slope,) = torch.autograd.grad((x * x * x).sum(), x, create_graph=True)
        self.assertEqual(torch.autograd.grad(slope.sum(), x)[0].tolist(), [6, 12])

    def test_a_scaler_skips_a_step_that_overflows_in_f16(self):
        weight = torch.ones(2, 2, device="cleat", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1)
        scaler = torch.amp.GradScaler("cleat", init_scale=2.0**16, backoff_factor=0.25)
        for expected in 1, -1:
            optimizer.zero_grad()
            with torch.autocast("cleat", torch.float16):
                y = torch.ones(2, 2, device="cleat") @ weight
            self.assertEqual(y.dtype, torch.float16)
            scaler.scale(y.float().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            self.assertEqual((weight[0, 0].item(), scaler.get_scale()), (expected, 2.0**14))

    def test_autocast_does_not_reach_inside_a_kernel(self):
        x = torch.ones(2, 2, dtype=torch.bfloat16, device="cleat")
        with torch.autocast("cleat", torch.bfloat16):
            self.assertEqual((x.trace().dtype, x.sum().dtype), (torch.bfloat16, torch.float32))

    def test_a_loader_forks_its_workers_after_the_device_is_open(self):
        total = torch.zeros((), device="cleat")
        for batch in DataLoader(range(8), batch_size=2, num_workers=2, pin_memory=True):
            total += batch.to("cleat", non_blocking=True).sum()
        self.assertEqual(total.item(), 28)

    def test_generators_repeat_and_keep_apart(self):
        def draw(**generator):
            return torch.rand(4, device="cleat", **generator).tolist()

        torch.manual_seed(5)
        first, state, second = draw(), torch.cleat.get_rng_state_all(), draw()
        self.assertNotEqual(first, second)
        torch.cleat.set_rng_state_all(state)
        self.assertEqual(draw(generator=torch.Generator("cleat").manual_seed(5)), first)
        self.assertEqual(draw(), second)

    def test_checkpointing_drops_the_same_elements_again(self):
        x = torch.ones(64, device="cleat", requires_grad=True)
        y = checkpoint(F.dropout, x, use_reentrant=False)
        y.sum().backward()
        self.assertEqual(x.grad.tolist(), y.tolist())
        self.assertEqual(set(y.tolist()), {0, 2})

    def test_tensors_of_any_type_and_rank_are_held_and_saved(self):
        for dtype in torch.int8, torch.int16, torch.bfloat16, torch.complex128:
            x = torch.arange(96).to(dtype).view(2, 1, 2, 2, 1, 2, 1, 2, 3).transpose(0, 8)[1:]
            file = io.BytesIO()
            torch.save(x.to("cleat").clone(), file)
            for place in "cpu", None:
                file.seek(0)
                loaded = torch.load(file, map_location=place)
                self.assertEqual(loaded.device.type, place or "cleat")
                assert_close(loaded.cpu(), x)

    def test_files_open_where_there_is_no_cleat(self):
        state = nn.Linear(3, 2).to("cleat").state_dict()
        torch.save(state, self.folder / "state.pt")
        safetensors.torch.save_file(state, self.folder / "state.safetensors")
        printed = self.python(
            "-c",
            "import torch, safetensors.torch as safe;"
            "print(torch.load('state.pt', map_location='cpu')['bias'].tolist(),"
            "      safe.load_file('state.safetensors')['bias'].tolist())",
        )
        self.assertEqual(printed.strip(), "{0} {0}".format(state["bias"].tolist()))

    def test_safetensors_loads_onto_the_device(self):
        path = self.folder / "state.safetensors"
        safetensors.torch.save_file({"x": torch.arange(4)}, path)
        with safetensors.safe_open(path, "pt", device="cleat:0") as file:
            found = [file.get_tensor(*file.keys()), file.get_slice("x")[:]]
        for x in *found, safetensors.torch.load_file(path, "cleat")["x"]:
            self.assertEqual((x.device.type, x.tolist()), ("cleat", [0, 1, 2, 3]))

    def test_an_expanded_tensor_can_be_filled(self):
        x = torch.ones(2, 1, device="cleat")
        self.assertEqual(x.expand(2, 2).zero_().tolist(), [[0, 0], [0, 0]])
        x.expand(2, 2).fill_(3)
        self.assertEqual(x.tolist(), [[3], [3]])

    def test_whole_floats_make_a_range_of_integers(self):
        self.follows_the_cpu(lambda at: torch.arange(5, -2, -1.0, dtype=torch.int64, device=at))

    def test_the_older_profiler_times_each_op(self):
        x = torch.ones(64, 64, device="cleat")
        with torch.autograd.profiler.profile(use_device="cleat") as profile:
            x @ x
        times = {event.key: event.device_time_total for event in profile.key_averages()}
        self.assertGreater(times["aten::mm"], 0)

    def test_a_tensor_is_shared_with_cleat_and_outlives_its_source(self):
        x = torch.arange(6.0, device="cleat").view(2, 3)
        shared = cleat.torch.as_cleat(x.T[1:])
        shared *= 2
        self.assertEqual(x.tolist(), [[0, 2, 4], [3, 8, 10]])
        back = cleat.torch.as_torch(shared)
        back += 1
        self.assertEqual(x.tolist(), [[0, 3, 5], [3, 9, 11]])
        made = cleat.torch.as_torch(shared + 1)
        del x, shared
        self.assertEqual((back.tolist(), made.tolist()), ([[3, 9], [5, 11]], [[4, 10], [6, 12]]))
        with self.assertRaisesRegex(ValueError, "on a cleat device"):
            cleat.torch.as_cleat(torch.ones(1))

    def test_a_users_own_kernel_works_on_a_tensor(self):
        if not ON_OPENCL:
            self.skipTest("a Kernel needs an OpenCL device")
        x = torch.ones(4, device="cleat")
        shared = cleat.torch.as_cleat(x)
        source = "kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }"
        cleat.Kernel(shared.device, source, "twice").run(4, shared)
        self.assertEqual(x.sum().item(), 8)

    def test_the_profiler_names_each_kernel_under_its_op(self):
        x = torch.ones(64, 64, device="cleat")
        with torch.profiler.profile() as profile:
            (x @ x).softmax(0).cpu()
        kernels = {event.name: event.kernels for event in profile.events() if event.kernels}
        self.assertLessEqual({"aten::mm", "aten::_softmax"}, set(kernels))
        self.assertIn("softmax", kernels["aten::_softmax"][0].name.lower())

    def test_pinned_memory_is_not_reused_under_a_copy(self):
        copies = [
            torch.full((1 << 16,), value).pin_memory().to("cleat", non_blocking=True)
            for value in range(20)
        ]
        back = [x.to("cpu", non_blocking=True) for x in copies]
        torch.cleat.synchronize()
        self.assertEqual([x.unique().tolist() for x in back], [[value] for value in range(20)])

    def test_streams_are_ordered_and_events_are_timed(self):
        start, end = (torch.cleat.Event(enable_timing=True) for _ in range(2))
        pinned = torch.ones(1000).pin_memory()
        self.assertTrue(pinned.is_pinned())
        with torch.cleat.stream(torch.cleat.Stream()):
            start.record()
            x = pinned.to("cleat", non_blocking=True) * 2
            end.record()
        self.assertEqual(torch.cleat.current_stream(), torch.cleat.default_stream())
        self.assertEqual(x.sum().item(), 2000)
        end.synchronize()
        self.assertGreaterEqual(start.elapsed_time(end), 0)

    def test_memory_is_counted_and_may_run_out(self):
        gc.collect()
        before = torch.cleat.memory_allocated()
        x = torch.ones(1024, device="cleat")
        with self.assertRaisesRegex(torch.OutOfMemoryError, r" out of memory\."):
            x.resize_(2**42)
        self.assertEqual(torch.cleat.memory_allocated(), before + 4096)
        self.assertGreater(torch.cleat.get_device_properties().total_memory, before)
        self.assertEqual(x.sum().item(), 1024)
        del x
        self.assertEqual(torch.cleat.memory_allocated(), before)

    def test_a_bad_index_raises_and_the_device_goes_on(self):
        x = torch.ones(3, 2, device="cleat")
        bad, good = (torch.tensor([value], device="cleat") for value in (-4, 1))
        for use in lambda: x[bad], lambda: x[good, bad], lambda: F.embedding(-good, x):
            with self.assertRaises(IndexError):
                use().cpu()
        self.assertEqual(x[good].tolist(), [[1, 1]])

    def test_synchronize_waits_and_so_reports_a_bad_index(self):
        with self.assertRaises(IndexError):
            torch.ones(3, device="cleat")[torch.tensor([3], device="cleat")]
            torch.accelerator.synchronize()

    def test_a_wrong_call_gets_the_error_of_pytorch(self):
        x = torch.ones(2, 3, device="cleat")
        with self.assertRaisesRegex(RuntimeError, "shapes cannot be multiplied"):
            x @ x
        with self.assertRaisesRegex(RuntimeError, "same device"):
            x + torch.ones(2, 3)

    def test_a_fallback_is_counted_told_once_and_can_be_forbidden(self):
        x = torch.tensor([1.0], device="cleat")
        with self.assertRaisesRegex(NotImplementedError, "special_airy_ai"):
            torch.special.airy_ai(x)
        cleat.torch.forbid_fallbacks(False)
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            for _ in range(2):
                assert_close(torch.special.airy_ai(x).cpu(), torch.special.airy_ai(x.cpu()))
        self.assertEqual(len(told), 1)
        self.assertEqual(cleat.torch.fallbacks()["aten::special_airy_ai.out"], 2)
