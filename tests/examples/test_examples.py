"""Each example beside the same computation in NumPy, written without tiles, grids or early exits."""

import os
import subprocess
import sys
from pathlib import Path

import breadth_first_search
import elastic_throw
import fluid
import nbclient
import nbformat
import nbody
import numpy as np
import pytest
import ray_tracer
import ripples
from matplotlib.image import imread

from shoal.testing import check_gradients

EXAMPLES = Path(nbody.__file__).parent


def test_nbody(plain_device):
    start, moving = nbody.two_galaxies(300)
    positions, velocities, masses = start[:, :3].astype(float), moving.astype(float), start[:, 3]
    for _ in range(3):
        apart = positions[None] - positions[:, None]
        velocities += 0.01 * (apart * (masses / ((apart**2).sum(2) + nbody.SOFTENING**2) ** 1.5)[..., None]).sum(1)
        positions += 0.01 * velocities
    np.testing.assert_allclose(nbody.simulate(start, moving, 3, 0.01)[:, :3], positions, atol=1e-5)


def test_breadth_first_search(plain_device):
    walls = breadth_first_search.maze(16)
    expected = np.full(walls.shape, -1)
    expected[8, 8] = 0
    for level in range(walls.size):
        edge = np.pad(expected == level, 1)
        touched = edge[:-2, 1:-1] | edge[2:, 1:-1] | edge[1:-1, :-2] | edge[1:-1, 2:]
        expected[touched & ~walls & (expected < 0)] = level + 1
    assert expected.max() > 8
    np.testing.assert_array_equal(breadth_first_search.search(walls, (8, 8)), expected)


def test_elastic_throw(sim_device, monkeypatch):
    start = elastic_throw.block(3) - np.float32([0, 0.24])  # so that it meets the floor at once
    throw = np.float32([0.5, -2])
    check_gradients(lambda throw: elastic_throw.simulate(throw, start, 12), throw, eps=1e-2)
    monkeypatch.setattr(elastic_throw, "TARGET", tuple(np.add(start.mean(0), (0.005, 0.002))))
    aimed = elastic_throw.aim(start, 5, 4)
    assert elastic_throw.miss(aimed, start, 5) < elastic_throw.miss(0 * aimed, start, 5) / 25


def test_ripples(plain_device):
    walls = ripples.two_slits(48)
    before, now = np.zeros((2, 48, 48))
    for step in range(1, 41):
        curvature = sum(np.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * now
        after = np.pad(np.where(walls, 0, 2 * now - before + ripples.SPEED**2 * curvature)[1:-1, 1:-1], 1)
        after[0] = np.sin(2 * np.pi * step / ripples.PERIOD)
        before, now = now, after
    assert abs(now[12:]).max() > 0.01  # it has passed the slits
    np.testing.assert_allclose(ripples.simulate(walls, 20), now, atol=1e-4)


def test_fluid(plain_device):
    start = fluid.dam(12)
    positions, velocities = start["position"].astype(float), start["velocity"].astype(float)
    for _ in range(8):
        apart = positions[None] - positions[:, None]
        distances = np.linalg.norm(apart, axis=2, keepdims=True)
        weights = np.maximum(1 - distances, 0)
        pressures = fluid.STIFFNESS * np.maximum((weights**2).sum(1) - fluid.REST_DENSITY, 0)
        pushes = (pressures[None] + pressures[:, None]) / 2 * apart / np.maximum(distances, 1e-6)
        forces = (weights * (fluid.VISCOSITY * (velocities[None] - velocities[:, None]) - pushes)).sum(1)
        velocities += fluid.DT * (forces - (0, fluid.GRAVITY))
        unbounded = positions + fluid.DT * velocities
        positions = unbounded.clip(0, 12 - 0.001)
        velocities = np.where(positions == unbounded, velocities, -0.5 * velocities)
    found = fluid.simulate(start, 12, 8)
    twins = np.linalg.norm(found["position"][None] - positions[:, None], axis=2).argmin(1)  # it sorts them
    assert len(set(twins)) == len(start)
    np.testing.assert_allclose(found["position"][twins], positions, atol=1e-4)
    np.testing.assert_allclose(found["velocity"][twins], velocities, atol=2e-3)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def nearest_hits(spheres, origins, directions):
    apart = spheres["centre"] - origins[:, None]
    middle = (apart * directions[:, None]).sum(2)
    ahead = middle - np.sqrt(middle**2 - (apart**2).sum(2) + spheres["radius"] ** 2)
    floor = np.where(directions[:, 1] < -ray_tracer.NEAREST, -origins[:, 1] / directions[:, 1], np.inf)
    distances = np.c_[floor, np.where(ahead > ray_tracer.NEAREST, ahead, np.inf)]
    return distances.min(1)[:, None], distances.argmin(1) - 1


@np.errstate(all="ignore")
def test_ray_tracer(plain_device):
    spheres, sun, horizon = ray_tracer.scene(), np.array(ray_tracer.SUN), np.array(ray_tracer.HORIZON)
    y, x = np.indices((30, 50)).reshape(2, -1) + 0.5
    directions = unit(np.c_[x - 25, 12 - y, np.full(x.shape, 36)])
    origins, light, share = np.tile(ray_tracer.EYE, (len(x), 1)), 0, 1
    for _ in range(ray_tracer.BOUNCES):
        distances, k = nearest_hits(spheres, origins, directions)
        missed, on_floor = np.isinf(distances), k[:, None] < 0
        sky = horizon + (np.array(ray_tracer.ZENITH) - horizon) * np.sqrt(directions[:, 1:2].clip(0))
        origins = origins + np.where(missed, 0, distances) * directions
        normals = np.where(on_floor, (0, 1, 0), unit(origins - spheres["centre"][k]))
        tiles = np.where(np.floor(origins[:, ::2]).sum(1, keepdims=True) % 2, 0.15, 0.9)
        colours = np.where(on_floor, tiles, spheres["colour"][k])
        shine = np.where(missed, 0, np.where(on_floor, ray_tracer.FLOOR_SHINE, spheres["shine"][k, None]))
        sunlit = np.isinf(nearest_hits(spheres, origins, np.tile(sun, (len(x), 1)))[0])
        surface = (1 - shine) * colours * (0.2 + 0.8 * sunlit * (normals @ sun).clip(0)[:, None])
        light, share = light + share * np.where(missed, sky, surface), share * shine
        directions = directions - 2 * (directions * normals).sum(1, keepdims=True) * normals
    errors = abs(ray_tracer.photograph(spheres, 30, 50, 1).reshape(-1, 3) - light).max(1)
    assert (errors < 1e-3).mean() > 0.995  # a ray that grazes an edge may fall on either side of it


@pytest.mark.parametrize(
    "command",
    [
        "nbody.py --bodies 64 --steps 2",
        "ripples.py --size 32",
        "breadth_first_search.py --size 12",
        "elastic_throw.py --side 2 --steps 2 --rounds 1",
        "fluid.py --side 8 --steps 2",
        "ray_tracer.py --height 9",
    ],
)
def test_each_draws_a_picture(command, tmp_path):
    script, *options = command.split()
    line = [sys.executable, EXAMPLES / script, *options, "--output", tmp_path / "picture.png"]
    subprocess.run(line, check=True, env={**os.environ, "SHOAL_DEVICE": "sim"})
    assert imread(tmp_path / "picture.png")[..., :3].std() > 0


def test_the_demo():
    assert "ok" in subprocess.check_output([sys.executable, EXAMPLES / "saxpy.py"], text=True)


def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    notebook = nbclient.execute(nbformat.read(EXAMPLES / "tour.ipynb", 4), cwd=tmp_path, timeout=300)
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert (shown.count("image/png"), shown.count("text/html")) == (2, 1)
