"""Devices, streams, sequences and kernels, and how they treat the interpreter."""

import gc
import threading
import time

import numpy as np

import cleat
from harness import Test, on_every_device, on_opencl, random

# Defines `keep_busy`, which queues some seconds of work in a few launches, with `x` as its result.
BUSY = """
    import os, signal, sys, threading, timeit
    import cleat

    device = cleat.Device(sys.argv[1])
    size, seconds = 256, 0
    while seconds < 0.05:
        size *= 2
        a = cleat.ones(size, size, device=device)
        with cleat.Sequence(device) as work:
            product = a @ a
        seconds = min(timeit.repeat(work.run, number=1, repeat=4))
    with work:
        for _ in range(int(0.4 / seconds)):
            cleat.matmul(a, a, out=product)
    work.describe()
    x = product[0]

    def keep_busy():
        return [work.run_async() for _ in range(10)][-1]
"""


class DevicesTest(Test):
    def test_short_names_share_a_device_and_specs_open_their_own(self):
        infos = cleat.devices()
        self.assertEqual((infos[0].spec, infos[0].type), ("cpu", "CPU"))
        self.assertIn("precisions=['f64'", repr(infos[0]))
        self.assertEqual(len({cleat.Device(spec) for spec in ("cpu", " CPU", infos[0])}), 1)
        if len(infos) > 1:
            self.assertEqual(cleat.Device("opencl"), cleat.Device(infos[1]))
        path = self.folder() / "device.textproto"
        path.write_text("cpu { threads: 1 } seed: 5")
        for spec in path, str(path), path.read_text():
            device = cleat.Device(spec)
            self.assertNotEqual(device, cleat.Device("cpu"))
            self.assertIn("seed: 5", cleat.Device(device.spec).spec)
            self.assertEqual(cleat.ones(1, device=device).device, device)

    def test_the_default_is_cleat_device_or_the_cpu(self):
        code = """
            import os, sys
            os.environ["CLEAT_DEVICE"] = sys.argv[1]
            import cleat
            print(cleat.ones(1).device, "seed: 9" in cleat.asarray([1]).cpu().device.spec)
        """
        self.assertEqual(self.script(code, ""), "cpu False")
        self.assertEqual(self.script(code, "cpu {} seed: 9"), "cpu True")

    def test_errors_are_pythons_own_kinds(self):
        x = cleat.ones(2, 3)
        small = cleat.Device("cpu {} memory_limit: '1 MiB'")
        for kind, pattern, call in [
            (ValueError, "thread", lambda: cleat.Device("cpu { thread: 2 }")),
            (ValueError, r"\[2, 3\] and \[2, 3\]", lambda: x @ x),
            (ValueError, "share a device", lambda: x + cleat.ones(1, device=small)),
            (IndexError, "no axis 2", lambda: cleat.sum(x, axis=2)),
            (MemoryError, "limit of 1", lambda: cleat.empty(1 << 20, device=small)),
            (NotImplementedError, "OpenCL", lambda: cleat.Kernel("cpu", "", "k")),
        ]:
            with self.assertRaisesRegex(kind, pattern) as caught:
                call()
            self.assertIsInstance(caught.exception, cleat.Error)
        for call in lambda: x + "1", lambda: x & "1", lambda: cleat.Device(3):
            self.assertRaises(TypeError, call)
        for call in lambda: x + 2**64, lambda: cleat.asarray([2**40], dtype=cleat.int32):
            self.assertRaises(OverflowError, call)

    def test_the_log_reaches_logging(self):
        code = """
            import logging, sys, cleat
            logging.basicConfig(stream=sys.stdout, level=logging.INFO)
            cleat.Device("auto")
        """
        self.assertIn("INFO:cleat:auto chose", self.script(code))

    @on_every_device
    def test_memory_goes_back_as_soon_as_python_drops_it(self, device):
        own = cleat.Device(device.spec)
        gc.disable()
        self.addCleanup(gc.enable)
        x = cleat.ones(1000, device=own, requires_grad=True)
        self.assertGreaterEqual(own.memory_stats().in_use, 4000)
        (x[[1, 2]] * x[:2]).sum().backward()
        del x
        own.synchronize()
        own.trim_memory()
        self.assertEqual((own.memory_stats().in_use, own.memory_stats().cached), (0, 0))

    @on_every_device
    def test_streams_are_ordered_and_profiled(self, device):
        own = cleat.Device(device.spec.replace("profiling: false", "profiling: true"))
        x, stream = cleat.ones(100, device=own), cleat.Stream(own)
        with stream:
            x += 1
        self.same(x * 2, [4] * 100)
        self.assertTrue(stream.mark().wait(60))
        seen = {(record.name, record.stream) for record in own.take_profile()}
        self.assertLessEqual({("Add", 1), ("Multiply", 0)}, seen)
        self.assertRaisesRegex(ValueError, "profiling: true", device.take_profile)
        self.assertRaisesRegex(ValueError, "innermost first", stream.__exit__)

    @on_every_device
    def test_a_sequence_is_recorded_by_with_and_fused(self, device):
        x = cleat.ones(4, device=device)
        with cleat.Sequence(device) as step:
            x += cleat.tanh(x * 0) + 1
            fresh = cleat.asarray(np.zeros(1, np.float32), device=device)
            fresh += 1
        with self.assertRaisesRegex(ValueError, "Record"), step:
            x *= 100
            self.assertIn("recording", repr(x))
            x.sum().item()
        self.same(x, [1] * 4)
        step.run()
        step.run_async().wait()
        self.same(x, [3] * 4)
        self.same(fresh, [1])
        self.assertIn("Multiply+Tanh+Add", step.describe())

    @on_opencl
    def test_a_kernel_takes_tensors_and_numpy_scalars(self, device):
        source = """
            kernel void axpy(float a, global float* x, long i, global float* y, long j) {
              y[j + get_global_id(0)] += a * x[i + get_global_id(0)];
            }"""
        axpy = cleat.Kernel(device, source, "axpy")
        x, y = cleat.asarray(random(8), device=device), cleat.ones(4, device=device)
        axpy.run(4, np.float32(2), cleat.read(x[4:]), y, local_size=2)
        self.same(y, 1 + 2 * random(8)[4:])
        self.assertRaisesRegex(TypeError, "numpy.float32", axpy.run, 4, 2, x, y)
        self.assertRaises(cleat.Error, axpy.run, 4, np.float64(2), x, y)
        self.assertRaises(ValueError, axpy.run, 4, x, x, y)

    @on_opencl
    def test_a_kernel_takes_local_memory(self, device):
        source = """
            kernel void reverse(global float* x, local float* tile) {
              tile[get_local_id(0)] = x[get_global_id(0)];
              barrier(CLK_LOCAL_MEM_FENCE);
              x[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)];
            }"""
        reverse = cleat.Kernel(device, source, "reverse")
        x = cleat.asarray([1.0, 2.0, 3.0, 4.0], device=device)
        reverse.run(4, x, cleat.local_memory(8), local_size=2)
        self.same(x, [2, 1, 4, 3])
        too_much = cleat.local_memory(x.device.info().local_memory_bytes + 1)
        self.assertRaisesRegex(ValueError, "the device has", reverse.run, 4, x, too_much)
        self.assertRaisesRegex(ValueError, "__local", reverse.run, 4, x, x)
        self.assertRaisesRegex(ValueError, "positive", cleat.local_memory, -1)
        self.assertRaises(TypeError, cleat.local_memory, 8.0)

    @on_every_device
    def test_events_give_the_time_between_them(self, device):
        device = cleat.Device(device)
        before = time.perf_counter()
        start = device.mark(timing=True)
        start.wait()
        time.sleep(0.02)
        end = cleat.Stream(device).mark(timing=True)
        self.assertTrue(0.019 < start.seconds_until(end) < 1.05 * (time.perf_counter() - before))
        self.assertRaisesRegex(ValueError, "timing", start.seconds_until, device.mark())
        with self.assertRaisesRegex(ValueError, "Record"), cleat.Sequence(device):
            device.mark(timing=True)

    def test_the_cpus_limits(self):
        info = cleat.Device("cpu { threads: 3 }").info()
        self.assertEqual((info.compute_units, info.max_buffer_bytes), (3, info.memory_bytes))
        self.assertEqual((info.max_work_group_size, info.local_memory_bytes), (0, 0))
        self.assertEqual(info.subgroup_sizes, [])

    @on_every_device
    def test_threads_share_a_device(self, device):
        totals = [None] * 4

        def count(number):
            with cleat.Stream(device), cleat.no_grad():
                x = cleat.zeros(64, device=device)
                for _ in range(200):
                    x += cleat.asarray(np.full(64, number, np.float32), device=device)
                totals[number] = x.sum().item()

        threads = [threading.Thread(target=count, args=[i]) for i in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        self.assertEqual(totals, [12800 * i for i in range(4)])


class InterpreterTest(Test):
    @on_every_device
    def test_waits_release_the_gil_and_heed_ctrl_c(self, device):
        # The timer's thread needs the GIL to send the signal, and the work outlasts every wait.
        code = """
    end = keep_busy()
    waits = [device.synchronize, end.wait, x.numpy, x[0].item, x.tolist]
    for wait in waits:
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            wait()
        except KeyboardInterrupt:
            print("pending" if not end.wait(0) else "ended")
    print(x[0].item() == size)
        """
        self.assertEqual(self.script(BUSY + code, device).split(), ["pending"] * 5 + ["True"])

    @on_every_device
    def test_exit_is_clean_with_work_pending(self, device):
        code = """
            import sys, threading, time
            import numpy as np
            import cleat

            device = cleat.Device(sys.argv[1])

            class Twice(cleat.autograd.Function):
                forward = backward = staticmethod(lambda ctx, x: 2 * x)

            def work(started):
                with cleat.Stream(device):
                    while True:
                        x = cleat.asarray(np.ones((200, 200), np.float32), device=device)
                        Twice.apply(x.requires_grad_() @ x).sum().backward()
                        started.set()

            for _ in range(2):
                started = threading.Event()
                threading.Thread(target=work, args=[started], daemon=True).start()
                started.wait()
            cleat.Stream(device).__enter__()
            a = cleat.asarray(np.ones((500, 500), np.float32), device=device)
            products = [a @ a for _ in range(20)]
            cleat.Sequence(device).__enter__()
            sys.exit(3)
        """
        for _ in range(5):
            self.assertEqual(self.script(code, device, status=3), "")
