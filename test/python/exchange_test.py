"""Arrays and files of other libraries."""

import ctypes
import gc
import operator
import pickle
import time
import weakref

import numpy as np
import safetensors
import safetensors.numpy

import cleat
from harness import Test, needs_torch, on_every_device, on_opencl, random, torch

TYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


def contents(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


class OldProducer:
    """As NumPy 1.24 is: it knows no `max_version`."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class ArraysTest(Test):
    @on_every_device
    def test_any_array_arrives_right(self, device):
        base = abs(random(4, 6)) * 9
        arrays = [base.astype(name) for name in TYPES if name != "float64"]
        unaligned = np.frombuffer(bytearray(b"\0" + base.tobytes()), np.float32, offset=1)
        arrays += [base[1:], base.T, base[::-1, ::2], base[:0], base[1, 1], unaligned]
        arrays += [np.broadcast_to(base[0], (3, 6)), np.array(2, np.int32)]
        for array in arrays:
            self.same(cleat.asarray(array, device=device), array)
        self.same(cleat.asarray(base.astype(">f4"), device=device), base)
        for narrow, wide in ("int8", "int8"), ("uint16", "int32"), ("uint64", "int64"):
            self.same(cleat.asarray(base.astype(narrow), device=device), base.astype(wide))
        self.same(cleat.asarray(base, device=device, dtype=cleat.int32), base.astype(np.int32))
        self.same(cleat.asarray(base, device=device).bfloat16().float(), base, 2**-8)

    def test_pythons_values_get_the_default_types(self):
        for value, name in (1.5, "float32"), ([[1, 2]], "int64"), ([True], "bool"), ([], "float32"):
            self.same(cleat.asarray(value), np.array(value, name))
        self.assertEqual(cleat.asarray([0.1], dtype=cleat.float64, device="cpu").item(), 0.1)
        self.same(cleat.asarray([cleat.ones(2), cleat.zeros(2)]), [[1, 1], [0, 0]])
        for value in "text", None, [1j], np.array([2**63], np.uint64), [2**70]:
            self.assertRaisesRegex(TypeError, "cannot hold", cleat.asarray, value)
        self.assertRaises(ValueError, cleat.asarray, [[1], [1, 2]])
        self.assertRaisesRegex(ValueError, "at most 8 axes", cleat.asarray, np.zeros((1,) * 9))

    @on_every_device
    def test_an_operator_brings_an_array_to_the_tensor(self, device):
        array = random(2, 2)
        x = cleat.asarray(array, device=device)
        for operation in operator.add, operator.sub, operator.matmul, operator.lt, operator.eq:
            self.same(operation(x, array.T), operation(array, array.T), 1e-6)
            self.same(operation(array.T, x), operation(array.T, array), 1e-6)
        self.assertRaises(TypeError, operator.eq, x, [1, 2])

    def test_numpy_shares_memory_both_ways(self):
        for name in TYPES:
            array = np.zeros((3, 4), name)
            for x in cleat.from_dlpack(array[1:].T), cleat.asarray(array[1:].T, device="cpu"):
                for back in x.numpy(), np.asarray(x), np.from_dlpack(x):
                    self.assertEqual(back.__array_interface__, array[1:].T.__array_interface__)
        x = cleat.zeros(3, device="cpu")
        x[1:].numpy()[0] = 5
        self.same(x, [0, 5, 0])
        for copied in np.array(x), np.from_dlpack(x, copy=True), cleat.tensor(x.numpy()).numpy():
            self.assertFalse(np.shares_memory(copied, x.numpy()))

    def test_two_imports_of_one_array_may_overlap_in_an_update(self):
        array = np.arange(5000.0)
        cleat.from_numpy(array[1:]).add_(cleat.from_numpy(array[:-1]))
        np.testing.assert_array_equal(array[1:], np.arange(1, 9999, 2))

    def test_read_only_memory_is_never_written(self):
        array = np.ones(3, np.float32)
        array.flags.writeable = False
        cleat.from_dlpack(array).zero_()
        self.assertEqual(array.sum(), 3)
        for source in array, [1.0], np.ones(3)[::-1]:
            self.assertRaisesRegex(ValueError, "copy=False", cleat.asarray, source, copy=False)

    @needs_torch
    def test_pytorch_shares_memory_both_ways(self):
        for name in [*TYPES, "bfloat16"]:
            theirs = torch.ones(3, 4, dtype=getattr(torch, name))[1:].T
            for ours in cleat.from_dlpack(theirs), cleat.asarray(theirs, device="cpu"):
                self.assertEqual(ours.dtype.name, name)
                back = torch.from_dlpack(ours)
                self.assertEqual(back.data_ptr(), theirs.data_ptr())
                self.assertTrue(back.stride() == theirs.stride() and back.equal(theirs))

    def test_a_product_sees_weights_that_numpy_wrote(self):
        x, weights = cleat.ones(2, 128, device="cpu"), cleat.ones(128, 128, device="cpu")
        array = weights.numpy()
        for value in range(5):
            array[:] = value
            self.assertEqual((x @ weights)[0, 0].item(), 128 * value)

    def test_reading_a_saved_tensor_does_not_spoil_its_gradient(self):
        x = cleat.ones(2, requires_grad=True)
        y = (x * x).sum()
        x.numpy(), repr(x)
        y.backward()
        self.same(x.grad, [2, 2])

    def test_a_capsule_is_used_once_and_frees_its_array(self):
        array = random(5)
        alive = weakref.ref(array)
        capsule = array.__dlpack__()
        x = cleat.from_dlpack(capsule)
        self.assertRaisesRegex(BufferError, "used already", cleat.from_dlpack, capsule)
        self.assertTrue(np.shares_memory(cleat.from_dlpack(OldProducer(array)).numpy(), array))
        del array, capsule
        self.same(x[1:], random(5)[1:])
        self.assertIsNotNone(alive())
        del x
        self.assertIsNone(alive())
        self.assertIn("dltensor_versioned", repr(cleat.ones(1).__dlpack__(max_version=(1, 0))))

    @on_every_device
    def test_a_capsule_says_whether_it_holds_a_copy(self, device):
        def is_copy(**arguments):
            capsule = cleat.ones(2, device=device).__dlpack__(max_version=(1, 0), **arguments)
            kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            start = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
            return ctypes.c_uint64.from_address(start + 24).value == 2

        self.assertEqual([is_copy(copy=each) for each in (None, False, True)], [0, 0, 1])
        self.assertEqual(is_copy(dl_device=(1, 0)), device.type != "cpu")

    def test_a_pickle_keeps_its_device(self):
        devices = [cleat.Device("cpu { threads: 1 } seed: 7") for _ in range(2)]
        for device in *devices, cleat.Device("cpu"):
            self.assertEqual(
                pickle.loads(pickle.dumps(cleat.ones(1, device=device))).device, device
            )
        code = """
            import pickle, sys
            x, y = (pickle.loads(bytes.fromhex(sys.argv[1])) for _ in range(2))
            print((x + y).item(), "seed: 7" in x.device.spec)
        """
        pickled = pickle.dumps(cleat.ones(1, device=devices[0]))
        self.assertEqual(self.script(code, pickled.hex()), "2.0 True")

    def test_an_export_outlives_its_tensor_and_device(self):
        array = np.from_dlpack(cleat.ones(1000, device="cpu { threads: 1 }"))
        gc.collect()
        cleat.zeros(1000, device="cpu { threads: 1 }")
        self.assertEqual(array.sum(), 1000)

    @on_every_device
    def test_an_array_lives_as_long_as_queued_work_reads_it(self, device):
        busy = cleat.ones(600, 600, device=device)
        with cleat.Stream(device):
            for _ in range(10):
                busy @ busy
            array = np.full(1 << 20, 3, np.float32)
            alive = weakref.ref(array)
            x = cleat.asarray(array, device=device, copy=True)
            del array
            spoiler = np.zeros(1 << 20, np.float32)
        self.assertEqual(x.sum().item(), (3 << 20) + spoiler.sum())
        deadline = time.monotonic() + 60
        while alive() is not None and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertIsNone(alive())

    @on_opencl
    def test_an_upload_has_read_the_array_when_it_returns(self, device):
        array = np.ones(1 << 20, np.float32)
        x = cleat.asarray(array, device=device)
        array[:] = 0
        self.assertEqual(x.sum().item(), 1 << 20)

    @on_opencl
    def test_opencl_tensors_exchange_their_cl_mem(self, device):
        x = cleat.asarray(random(3, 4), device=device)
        self.assertEqual(x.__dlpack_device__(), (4, device.id))
        whole, capsule = x.__dlpack__(), x[1:].T.__dlpack__()
        exported = contents(capsule)
        self.assertEqual((exported.data, exported.byte_offset), (contents(whole).data, 16))
        self.assertEqual((exported.device[:], exported.strides[:2]), ([4, device.id], [1, 4]))

        context, cl_mem_context = ctypes.c_void_p(), 0x1106
        query = ctypes.CDLL("libOpenCL.so.1").clGetMemObjectInfo
        size = ctypes.c_size_t(ctypes.sizeof(context))
        query(ctypes.c_void_p(exported.data), cl_mem_context, size, ctypes.byref(context), None)
        self.assertEqual(context.value, device.opencl_context)

        y = cleat.from_dlpack(capsule, device=device)
        y *= 2
        self.same(x, random(3, 4) * np.float32([[1], [2], [2]]))
        del x, whole
        cleat.zeros(3, 4, device=device)  # Would take the buffer, had it gone back to the pool.
        self.same(y, random(3, 4)[1:].T * 2)
        self.same(y, np.from_dlpack(y, device="cpu"))
        self.assertRaises(BufferError, y.__dlpack__, dl_device=(2, 0))


class FilesTest(Test):
    @on_every_device
    def test_the_safetensors_package_reads_ours_and_we_read_its(self, device):
        arrays = {name: abs(random(2, 3)).astype(name) for name in TYPES}
        arrays |= {"scalar": np.array(1.5, np.float32), 'é "empty"': np.zeros((0, 3), np.int32)}
        ours, theirs = self.folder() / "ours.safetensors", self.folder() / "theirs.safetensors"
        safetensors.numpy.save_file(arrays, theirs, {"step": "7"})
        metadata = {}
        tensors = cleat.load_safetensors(theirs, device=device, metadata=metadata)
        cleat.save_safetensors(ours, tensors | {"T": tensors["int32"].T}, metadata)
        with safetensors.safe_open(ours, "numpy") as file:
            self.assertEqual(file.metadata(), {"step": "7"})
            for name, array in (arrays | {"T": arrays["int32"].T}).items():
                np.testing.assert_array_equal(file.get_tensor(name), array, name, strict=True)

    @on_every_device
    def test_npy_files_go_both_ways(self, device):
        path = self.folder() / "x.npy"
        for array in random(2, 3).T, np.arange(3, dtype=">i8"), np.array(True):
            np.save(path, array)
            cleat.save_npy(path, cleat.load_npy(str(path), device=device))
            np.testing.assert_array_equal(np.load(path), array)

    def test_bad_files_raise_pythons_errors(self):
        path = self.folder() / "x"
        for load in cleat.load_npy, cleat.load_safetensors, cleat.load_idx:
            self.assertRaises(FileNotFoundError, load, path.with_name("missing"))
            self.assertRaises(IsADirectoryError, load, path.parent)
            path.write_bytes(b"\xff" * 20)
            self.assertRaisesRegex(ValueError, "tést", load, path)
        self.assertRaises(OSError, cleat.save_npy, path / "inside", cleat.ones(1))
        self.assertRaises(ValueError, cleat.save_npy, path, cleat.ones(1).bfloat16())
        self.assertEqual(path.read_bytes(), b"\xff" * 20)
