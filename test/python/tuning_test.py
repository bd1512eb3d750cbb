"""`cleat.tune`."""

import _thread

import cleat
from harness import Test, on_opencl


class TuningTest(Test):
    def with_own_table(self, device):
        table = self.folder() / "table.textproto"
        return table, cleat.Device(f'opencl {{ index: {device.id} tuning_table: "{table}" }}')

    @on_opencl
    def test_it_tunes_a_step_without_running_it_until_told_to_stop(self, device):
        table, device = self.with_own_table(device)
        x = cleat.ones(24, 40, device=device)
        result = cleat.tune(
            device, step=lambda: x.mul_(2) @ x.T, progress=lambda so_far: not so_far.matmuls
        )
        self.assertEqual([each.name for each in result.matmuls], ["24x24x40 NT"])
        self.assertEqual((result.table, result.is_final), (str(table), True))
        self.assertIn("m: 24 n: 24 k: 40", table.read_text())
        self.assertEqual(x.sum().item(), 24 * 40)

    @on_opencl
    def test_ctrl_c_stops_it_and_keeps_what_it_has_found(self, device):
        table, device = self.with_own_table(device)

        def interrupt(so_far):
            if so_far.matmuls:
                _thread.interrupt_main()  # A real signal would also spoil a build by PoCL.

        with self.assertRaises(KeyboardInterrupt):
            cleat.tune(device, progress=interrupt)
        self.assertIn("m: 16 n: 16 k: 16", table.read_text())

    def test_what_cannot_be_tuned_is_refused(self):
        with self.assertRaisesRegex(cleat.InvalidArgument, "nothing to tune"):
            cleat.tune("cpu")
        with cleat.Sequence(), self.assertRaisesRegex(cleat.InvalidArgument, "being recorded"):
            cleat.tune("cpu")
        with self.assertRaisesRegex(cleat.InvalidArgument, "not both"):
            cleat.tune("cpu", cleat.float32, step=list)
        for name in "dtype", "step", "seconds", "progress":
            with self.assertRaisesRegex(TypeError, f"^{name} must be .*, got str$"):
                cleat.tune("cpu", **{name: "f32"})
