"""The files that people bring: those that the command reads, and advice for the others."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import tarfile
import unittest
import zipfile

from support import CLEAT, JobTest, npy, rows, run, safetensors, tensors

JOB = """data { train_inputs: "given" train_labels: "y" }
layers { linear { outputs: 2 } } device { cpu { threads: 1 } }"""
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def zipped(name):
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        archive.writestr(name, "contents")
    return contents.getvalue()


class FilesTest(JobTest):
    def setUp(self):
        super().setUp()
        self.given = self.folder / "given"
        self.given.write_bytes(npy((2, 1), "<f4", [0, 0]))
        (self.folder / "y").write_bytes(npy((2,), "|u1", [0, 1]))

    def test_another_format_is_named_with_a_way_to_convert_it(self):
        table = "width;height\n1,5;2\n"
        for contents, parts in [
            (b"width,height\n1.5,2\n", ["CSV", "numpy.save"]),
            (b"1\t2\n", ["CSV", "numpy.save"]),
            (table.encode("utf-16"), ["CSV"]),
            ('{"x": [1, 2]}'.encode("utf-32"), ["JSON"]),
            (gzip.compress(table.encode("utf-8-sig")), ["CSV"]),
            (b'{"x": [1, 2]}\n', ["JSON", "numpy.save"]),
            (b"\n<html>", ["web page"]),
            (zipped("x.npy"), ["NPZ", "unzip"]),
            (zipped("model/data.pkl"), ["torch.save", "save_file"]),
            (zipped("[Content_Types].xml"), ["spreadsheet", "read_excel"]),
            (zipped("photos/1.png"), ["zip archive", "unzip"]),
            (gzip.compress(tarfile.TarInfo("x.npy").tobuf()), ["tar archive", "unpack"]),
            (bz2.compress(b"x"), ["bzip2", "unpack"]),
            (lzma.compress(b"x"), ["xz", "unpack"]),
            (pickle.dumps([1]), ["pickle", "numpy.save"]),
            (PNG, ["an image", "numpy.save"]),
            (b"\xff\xd8\xff\xdb\0C", ["an image"]),
            (b"\x89HDF\r\n\x1a\n", ["HDF5", "h5py"]),
            (b"PAR1\x15\x04", ["Parquet", "pandas"]),
            (b"\1\2\3", ["not an IDX", "numpy.save"]),
        ]:
            with self.subTest(parts):
                self.given.write_bytes(contents)
                self.fail_with(2, [self.given, *parts], "train", self.job(JOB))

    def test_a_folder_or_a_pipe_is_explained(self):
        self.given.unlink()
        (self.given / "cats").mkdir(parents=True)
        self.fail_with(2, ["a directory; name one file"], "train", self.job(JOB))
        (self.given / "cats/1.PNG").write_bytes(PNG)
        self.fail_with(2, ["directory of images", "numpy.save"], "train", self.job(JOB))
        os.mkfifo(self.folder / "pipe")
        self.fail_with(2, ["is a pipe"], "train", self.job(JOB.replace("given", "pipe")))

    def test_another_format_is_never_learned_as_text_or_bare_tokens(self):
        layers = "layers { embedding { count: 256 width: 2 } } layers { tied_logits {} }"
        for fields, contents, cause in [
            ('text: "given"', bz2.compress(b"words " * 99), "unpack"),
            ('text: "given"', b"%PDF-1.7\n" * 99, "PDF"),
            ('text: "given"', ("words " * 99).encode("utf-16-le"), "is not text"),
            ('text: "given"', ("words\n" * 99).encode("utf-32")[:-1], "given:99: is not valid"),
            ('text: "given:2"', b"words " * 99, "no such file"),
            ('tokens: "given" token_bytes: 1', lzma.compress(b"words " * 99), "unpack"),
            ('tokens: "given" token_bytes: 1', safetensors({"x": ([9], [0] * 9)}), "header"),
        ]:
            self.given.write_bytes(contents)
            job = self.job(f"data {{ {fields} context: 2 }} {layers} device {{ cpu {{}} }}")
            self.fail_with(2, [cause], "train", job)

    def test_a_texts_tokens_are_its_bytes_even_where_they_are_not_utf8(self):
        text = "déjà vu\n".encode("latin-1") * 20
        layers = "layers { embedding { count: 256 width: 2 } } layers { tied_logits {} }"
        losses = []
        for fields, contents in [
            ('tokens: "given" token_bytes: 1', text),
            ('text: "given"', text),
            ('text: "given"', text.replace(b"\n", b"\r\n")),
        ]:
            self.given.write_bytes(contents)
            job = f"data {{ {fields} context: 2 }} {layers} device {{ cpu {{}} seed: 1 }}"
            losses.append(self.train(self.job(job))[-1]["loss"])
        self.assertEqual(losses, losses[:1] * 3)

    def test_sharded_weights_load_through_their_index(self):
        model = self.folder / "model"
        model.mkdir()
        first, second = (model / f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
        first.write_bytes(safetensors({"0.weight": ([2, 1], [3, 4])}))
        second.write_bytes(safetensors({"0.bias": ([2], [0, 1])}))
        index = model / "model.safetensors.index.json"
        index.write_text(
            json.dumps({"weight_map": {"0.weight": first.name, "0.bias": second.name}}), "utf-16"
        )
        job, saved = self.job(JOB), self.folder / "saved"
        predict = ["predict", job, "--input", self.given, "--weights"]
        guess = rows(self.succeed(CLEAT, *predict, index, "--json"))[0]
        self.assertAlmostEqual(guess["probability"], 0.7310586, 6)
        # Inputs of 0 leave the weight as it was.
        self.train(job, "--weights", index, "--save", saved)
        self.assertEqual(tensors(saved)["0.weight"], tensors(first)["0.weight"])
        self.fail_with(2, ["one shard of several", "index"], "train", job, "--weights", first)
        self.fail_with(2, [index], *predict, model)
        self.fail_with(2, ["is an input"], "train", job, "--weights", index, "--save", second)
        self.fail_with(2, ["is an input"], *predict, index, "--output", second)

    def test_files_may_have_names_that_are_not_utf8_and_layers_any_that_are(self):
        self.given.rename(self.folder / os.fsdecode(b"donn\xe9es"))
        text = JOB.replace("given", r"donn\351es").replace("linear", 'name: "tête" linear')
        saved = self.folder / os.fsdecode(b"entra\xeen\xe9")
        result = run(CLEAT, "train", self.job(text), "--checkpoint", saved)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertIn("tête.weight", tensors(saved))


if __name__ == "__main__":
    unittest.main()
