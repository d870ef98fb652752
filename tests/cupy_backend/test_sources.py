import numpy as np
import pytest

import tosa_core
from tosa_core.plugin import Options
from tosa_cupy_backend.devices import nvrtc


@pytest.fixture
def model():
    try:
        nvrtc.library()
    except tosa_core.BackendError as error:
        pytest.skip(str(error))
    b = tosa_core.Builder()
    x = b.input("x\n#error secret */", "int8", (1, 8, 8, 16))
    y = b.rescale(b.conv2d(x, np.ones((64, 3, 3, 16)), pad=1, name="secret\\"), scale=0.01)
    return tosa_core.Model(b.build(b.reduce_max(y, axis=3)), "cupy", Options(fast_paths={"chained_rows": False}))


@pytest.mark.parametrize(("arch", "multiplier"), [("sm_75", "plain"), ("sm_80", "mma"), ("sm_90", "wgmma")])
def test_each_launch_has_a_source_and_a_cubin_with_no_gpu(model, arch, multiplier):
    files = model.sources(arch=arch)
    stems = "0000_elements", f"0001_product_int8_{multiplier}", "0002_rows"
    assert list(files) == [stem + suffix for stem in stems for suffix in (".cu", ".cubin")]
    assert all(files[f"{stem}.cubin"].startswith(b"\x7fELF") for stem in stems)
    assert not any(b"secret" in text for text in files.values())


@pytest.mark.parametrize("arch", ["hopper", "sm_90 -G", "sm_11"])
def test_an_unknown_architecture_is_refused(model, arch):
    with pytest.raises(tosa_core.BackendError, match=arch):
        model.sources(arch=arch)
