import pytest


@pytest.fixture(scope="session")
def save_zarr():
    """Lays out an image as the CryoET Data Portal does or, in version 3, as OME-Zarr 0.5."""
    zarr = pytest.importorskip("zarr")

    def save(path, values, scale=(10, 10, 10), version=2, names="zyx", unit="angstrom", **options):
        group = zarr.create_group(path, zarr_format=version, overwrite=True)
        shift = options.pop("translation", None)
        options = {"chunks": (16,) * values.ndim} | options
        if version == 2:
            options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
        levels = []
        for level in range(2):
            binned = values[(slice(None, None, 2**level),) * values.ndim]
            group.create_array(str(level), shape=binned.shape, dtype=binned.dtype, **options)
            group[str(level)][...] = binned
            steps = [{"type": "scale", "scale": [2**level * size for size in scale]}]
            steps += [{"type": "translation", "translation": shift}] * bool(shift)
            levels.append({"path": str(level), "coordinateTransformations": steps})
        axes = [{"name": name} | ({"unit": unit} if unit else {}) for name in names]
        image = {"axes": axes, "datasets": levels, "name": "/"}
        if version == 2:
            group.attrs["multiscales"] = [image | {"version": "0.4"}]
        else:
            group.attrs["ome"] = {"version": "0.5", "multiscales": [image]}
        return path

    return save
