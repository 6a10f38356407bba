"""The examples in C and the example modules, run briefly."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, shell

TRAIN, TRAIN_MPI = BUILD / "examples/train", BUILD / "examples/train-mpi"
DATA = Path("/usr/share/datasets/fashion-mnist")
# Shared memory and loopback only.
MPIRUN = (
    "mpirun -n 2 --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
)

needs_zlib = pytest.mark.skipif(not TRAIN.exists(), reason="examples/train needs zlib1g-dev")
needs_data = pytest.mark.skipif(not DATA.exists(), reason="examples/train needs dataset-fashion-mnist")
needs_mpi = pytest.mark.skipif(
    not (TRAIN_MPI.exists() and shutil.which("mpirun")), reason="examples/train-mpi needs libopenmpi-dev"
)


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def accuracy(output):
    return float(re.search(r"test accuracy (\S+)%", output)[1])


def test_embedding_prints_the_lowering_and_three_results():
    lowered, results = shell(f"'{BUILD}/examples/embed'").split("\ny\n")
    assert lowered.count(" convolution(") == 3
    assert " ".join(results.split()) == (
        "348 252 274 175 dx 1 2 5 4 4 5 14 10 10 14 36 24 12 15 34 20 dw 78 88 36 118 128 52 31 34 11"
    )


@pytest.mark.parametrize("module", sorted(ROOT.glob("examples/*.hlo")), ids=lambda path: path.name)
def test_module_matches_the_evaluator(module):
    shell(f"'{BUILD}/tests/compare' '{module}'")


@needs_zlib
@needs_data
def test_training_learns():
    output = shell(f"'{TRAIN}' 100 32")
    assert losses(output)[-1] < losses(output)[0] / 2
    assert accuracy(output) > 70


@needs_data
@needs_mpi
def test_two_ranks_match_one_with_twice_the_batch():
    one, two = shell(f"'{TRAIN}' 6 16"), shell(f"{MPIRUN} '{TRAIN_MPI}' 6 8")
    assert len(losses(one)) == 6
    assert losses(two) == pytest.approx(losses(one), rel=1e-4)
    assert accuracy(two) == pytest.approx(accuracy(one), abs=0.2)


@needs_zlib
@pytest.mark.parametrize(
    ("content", "message"), [(None, "dataset-fashion-mnist"), (b"\0\0\x08\x03", "expected 60000 images")]
)
def test_training_says_what_is_wrong_with_its_files(tmp_path, content, message):
    if content:
        (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(content)
    done = subprocess.run([TRAIN, "1", "1", tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert message in done.stderr
