"""What is changed after a recording takes effect, or stops its runs until it is undone."""

import copy
import ctypes
from concurrent.futures import ThreadPoolExecutor

import cleat
from cleat import nn, optim
from harness import Test, descend, on_every_device


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.5))
        self.register_buffer("factor", cleat.ones(1))
        self.shifts = [1.0]
        self.calls = 0

    def features(self, x):
        self.calls += 1
        return self.layers(x) * self.factor + self.shifts[0]


class Recorded(Test):
    def refuses(self, sequence, cause):
        for run in sequence.run, sequence.run_async:
            self.assertRaisesRegex(cleat.InvalidArgument, cause, run)


class OtherThreadTest(Recorded):
    def test_a_thread_that_is_handed_the_context_adds_to_the_premises(self):
        # Only C++ can hand it over, as an extension module would, with a ThreadContextScope.
        library = ctypes.CDLL(cleat._core.__file__)
        current = library._ZN5cleat13ThreadContext7CurrentEv
        current.restype = ctypes.c_void_p
        context, scope = ctypes.c_void_p(current()), ctypes.create_string_buffer(1024)
        net, x = Net(), cleat.randn(4, 2)

        def record():
            library._ZN5cleat18ThreadContextScopeC1ERKNS_13ThreadContextE(scope, context)
            try:
                return net.features(x)
            finally:
                library._ZN5cleat18ThreadContextScopeD1Ev(scope)

        with cleat.Sequence() as sequence, ThreadPoolExecutor() as pool:
            pool.submit(record).result()
        sequence.run()
        net.shifts[0] = 2.0
        self.refuses(sequence, "Net.shifts has changed")
        net.shifts[0] = 1.0
        x.data = cleat.ones(4, 2)
        self.refuses(sequence, "other memory")


class ModulesTest(Recorded):
    def setUp(self):
        self.net, x = Net(), cleat.randn(4, 2)
        with cleat.Sequence() as self.sequence:
            self.y = self.net.features(x)
        self.sequence.run()

    def test_an_attribute_that_was_read_must_be_as_it_was(self):
        linear, norm, dropout = self.net.layers
        for owner, name, value in [
            (dropout, "training", False),
            (dropout, "p", 0.1),
            (dropout, "forward", abs),
            (norm, "momentum", 0.5),
            (norm, "running_var", cleat.ones(2)),
            (linear, "weight", nn.Parameter(linear.weight.detach().clone())),
            (linear, "bias", None),
            (self.net, "factor", cleat.zeros(1)),
            (self.net, "layers", nn.Identity()),
        ]:
            old = getattr(owner, name)
            setattr(owner, name, value)
            self.refuses(self.sequence, rf"{type(owner).__name__}\.{name} has changed")
            delattr(owner, name) if name == "forward" else setattr(owner, name, old)
            self.sequence.run()
        self.assertEqual(norm.num_batches_tracked.item(), 10)

    def test_a_validation_may_come_between_runs(self):
        self.net.eval()
        self.refuses(self.sequence, "training has changed .* back to True")
        self.net.train()
        self.sequence.run()

    def test_containers_must_hold_what_they_held(self):
        self.net.layers.append(nn.ReLU())
        self.refuses(self.sequence, "Sequential.children")
        delattr(self.net.layers, "3")
        self.sequence.run()
        self.net.shifts[0] = 2.0
        self.refuses(self.sequence, "Net.shifts")

    def test_other_changes_take_effect_or_do_not_matter(self):
        self.net.epoch, self.net.head = 3, nn.Linear(1, 1)
        Net().eval()
        self.net.load_state_dict(self.net.state_dict() | {"factor": cleat.zeros(1)})
        self.sequence.run()
        self.same(self.y, [[1, 1]] * 4)
        self.assertNotIn("__getattribute__", vars(nn.Module.__base__))

    def test_a_tensor_must_have_its_memory_for_each_sequence(self):
        weight = self.net.layers[0].weight
        with cleat.Sequence() as later:
            weight.sum()
        del later
        old, weight.data = weight.data, cleat.zeros(2, 2)
        self.refuses(self.sequence, r"shape \[2, 2\] has been given other memory")
        weight.data = old
        self.sequence.run()
        self.net.to(cleat.float16)
        self.refuses(self.sequence, "other memory")

    def test_a_recording_may_set_what_it_reads_but_not_replace_a_tensor(self):
        x = cleat.ones(4, 2)
        with cleat.Sequence() as validation:
            self.net.eval().features(x)
        self.net.train()
        validation.run()
        with self.assertRaisesRegex(ValueError, "Net.factor.*copy_"), cleat.Sequence():
            self.net.factor = self.net.factor * 2

    def test_a_discarded_block_depends_on_nothing(self):
        dropout, x = nn.Dropout(), cleat.ones(1)
        with self.assertRaises(KeyError), self.sequence:
            dropout(x)
            raise KeyError
        dropout.eval()
        self.sequence.run()
        self.assertEqual(self.net.layers[1].num_batches_tracked.item(), 2)


class OptimizersTest(Recorded):
    def record(self, kind, device="cpu", **settings):
        self.w = nn.Parameter(cleat.zeros(1, device=device))
        self.optimizer = kind([self.w], lr=1, **settings)
        self.group = self.optimizer.param_groups[0]
        with cleat.Sequence(device) as self.step:
            descend(self.optimizer, self.w)

    def test_every_setting_must_be_as_it_was(self):
        others = {"betas": [0.5, 0.5], "nesterov": True, "decoupled_weight_decay": True}
        for kind in optim.SGD, optim.Adam, optim.RMSprop, optim.Adagrad, optim.Adadelta:
            self.record(kind)
            for name in self.optimizer.defaults.keys() - {"lr"}:
                old, self.group[name] = self.group[name], others.get(name, 0.5)
                self.refuses(self.step, f"changed its {name} since")
                self.group[name] = old
                self.step.run()

    @on_every_device
    def test_a_rate_takes_effect_however_it_is_set(self, device):
        self.record(optim.SGD, device)
        self.group["lr"] = 2
        self.step.run()
        self.group.update(lr=10, note="mine")
        self.step.run()
        self.group |= {"lr": 100}
        self.step.run_async()
        self.same(self.w, [-112])

    def test_the_groups_must_be_as_they_were(self):
        self.record(optim.SGD)
        other = nn.Parameter(cleat.zeros(1, device="cpu"))
        self.optimizer.add_param_group({"params": other})
        self.refuses(self.step, "other groups")
        self.optimizer.param_groups.pop()
        self.group["params"].append(other)
        self.refuses(self.step, "parameters")
        self.group["params"].pop()
        self.step.run()
        self.same(self.w, [-1])

    def test_a_loaded_state_takes_effect_unless_its_settings_differ(self):
        self.record(optim.SGD, momentum=0.5)
        self.step.run()
        state = copy.deepcopy(self.optimizer.state_dict())
        self.step.run()
        state["param_groups"][0]["lr"] = 10
        self.optimizer.load_state_dict(state)
        self.step.run()
        self.same(self.w, [-1 - 1.5 - 15])
        state["param_groups"][0]["momentum"] = 0.9
        self.optimizer.load_state_dict(state)
        self.refuses(self.step, "momentum")

    def test_a_run_goes_on_from_a_step_that_had_other_settings(self):
        self.record(optim.SGD, momentum=0.5)
        self.step.run()
        self.group["momentum"] = 0.25
        descend(self.optimizer, self.w)
        self.group.update(momentum=0.5, lr=8)
        self.step.run()
        self.same(self.w, [-1 - 1.25 - 8 * 1.625])
