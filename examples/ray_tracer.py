"""Spheres that mirror each other over a chequered floor: structs, vectors and helpers, in one kernel."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_image

import shoal
from shoal import Array, Const, dot, f32, global_id, kernel, normalize, vec3

EYE, SUN = vec3(0.137, 1.419, -5), normalize(vec3(-1, 2, -1.5))
HORIZON, ZENITH = vec3(0.9, 0.9, 1), vec3(0.25, 0.45, 0.9)
BOUNCES, FLOOR_SHINE, NEAREST = 4, 0.2, 1e-3


@shoal.struct
class Sphere:
    centre: vec3
    radius: f32
    colour: vec3
    shine: f32

    def distance_along(self, origin: vec3, direction: vec3) -> float:
        apart = self.centre - origin
        middle = dot(apart, direction)
        half_chord_squared = middle**2 - dot(apart, apart) + self.radius**2
        distance = middle - math.sqrt(max(half_chord_squared, 0))
        return distance if half_chord_squared > 0 and distance > NEAREST else math.inf


def first_hit(spheres: Array[Sphere], origin: vec3, direction: vec3) -> tuple[float, int]:
    """The distance, and the sphere's index, which is -1 for the floor."""
    hit = (-origin.y / direction.y if direction.y < -NEAREST else math.inf, -1)
    for k in range(len(spheres)):
        hit = min(hit, (spheres[k].distance_along(origin, direction), k))
    return hit


def trace(spheres: Array[Sphere], origin: vec3, direction: vec3) -> vec3:
    light, share = vec3(0), 1.0
    for _ in range(BOUNCES):
        distance, k = first_hit(spheres, origin, direction)
        if math.isinf(distance):
            return light + share * (HORIZON + (ZENITH - HORIZON) * math.sqrt(max(direction.y, 0)))
        origin += distance * direction
        if k >= 0:
            normal, colour, shine = normalize(origin - spheres[k].centre), spheres[k].colour, spheres[k].shine
        else:
            is_dark = (math.floor(origin.x) + math.floor(origin.z)) % 2
            normal, colour, shine = vec3(0, 1, 0), vec3(0.15 if is_dark else 0.9), FLOOR_SHINE
        is_sunlit = math.isinf(first_hit(spheres, origin, SUN)[0])
        light += share * (1 - shine) * colour * (0.2 + 0.8 * is_sunlit * max(dot(normal, SUN), 0))
        share *= shine
        direction -= 2 * dot(direction, normal) * normal
    return light


@kernel
def render(spheres: Array[Sphere], image: Array[vec3], samples: Const[int]) -> None:
    """Each pixel is the mean of `samples` x `samples` rays."""
    row, column = global_id(0), global_id(1)
    height, width = image.shape
    total = vec3(0)
    for k in range(samples**2):
        x, y = column + (k % samples + 0.5) / samples, row + (k // samples + 0.5) / samples
        total += trace(spheres, EYE, normalize(vec3(x - width / 2, 0.4 * height - y, 1.2 * height)))
    image[row, column] = total / samples**2


def scene() -> NDArray[Any]:
    spheres = [
        ((0, 1, 0.5), 1, (0.9, 0.9, 0.9), 0.8),
        ((-1.9, 0.7, -0.3), 0.7, (0.9, 0.15, 0.1), 0.25),
        ((1.8, 0.6, -0.6), 0.6, (0.1, 0.4, 0.9), 0.25),
        ((0.5, 0.3, -1.6), 0.3, (1, 0.75, 0.1), 0.4),
    ]
    return np.array(spheres, np.dtype(Sphere))


def photograph(spheres: NDArray[Any], height: int, width: int, samples: int) -> NDArray[np.float32]:
    image = np.empty((height, width, 3), np.float32)
    render[height, width](spheres, image, samples)
    return image


def main() -> None:
    options = picture_options(__doc__, "ray_tracer.png", height=540, width=960, samples=3)
    image = photograph(scene(), options.height, options.width, options.samples)
    save_image(options.output, image.clip(0, 1) ** (1 / 2.2))


if __name__ == "__main__":
    main()
