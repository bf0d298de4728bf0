"""Generated videos of a small team. All dance one routine, but some are out of time, and some out of line."""

import math
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from cache.files import atomic_path
from pipeline.pictures.drawing import Colour

WIDTH = 320
HEIGHT = 180
FPS = 25
SECONDS = 6
SUPERSAMPLING = 2
TEAM_SIZE = 5
LONGEST_DELAY = 0.3  # seconds, early or late
FURTHEST_STRAY = np.array([12, 20])  # pixels aside, and to the front or back
ENCODING = {"preset": "veryfast", "crf": "20", "threads": "1", "mbtree": "0"}  # with mbtree, no two runs are alike
SKINS = [(240, 200, 170), (215, 165, 125), (165, 115, 80), (110, 75, 55)]

Point = tuple[float, float]


@dataclass(frozen=True)
class Dancer:
    place: np.ndarray  # of the feet, in pixels
    stray: np.ndarray  # from that place, while the line is broken
    delay: float
    height: float
    skin: Colour


@dataclass(frozen=True)
class Routine:
    """Colours, sizes and the moves themselves say nothing of how well it is danced."""

    team: list[Dancer]
    wall: Colour
    floor: Colour
    shirt: Colour
    rates: np.ndarray  # (4 joints, 3 waves) in cycles a second; their sum never repeats
    phases: np.ndarray
    breaks_at: float  # the second at which dancers have strayed furthest

    @classmethod
    def at_random(cls, rng: np.random.Generator) -> "Routine":
        def colour(low: int, high: int) -> Colour:
            red, green, blue = rng.integers(low, high, 3).tolist()
            return red, green, blue

        out_of_time, out_of_line = rng.uniform(size=2)
        front = HEIGHT * rng.uniform(0.8, 0.86)
        team = [
            Dancer(
                place=np.array([WIDTH * (place + 0.5) / TEAM_SIZE, front]),
                stray=out_of_line * FURTHEST_STRAY * rng.uniform(-1, 1, 2),
                delay=out_of_time * LONGEST_DELAY * rng.uniform(-1, 1),
                height=HEIGHT * rng.uniform(0.46, 0.52),
                skin=SKINS[rng.integers(len(SKINS))],
            )
            for place in range(TEAM_SIZE)
        ]
        waves = rng.uniform(0.3, 1.2, (4, 3)), rng.uniform(0, 2 * math.pi, (4, 3))
        return cls(team, colour(185, 225), colour(130, 170), colour(30, 200), *waves, SECONDS * rng.uniform(0.4, 0.7))

    @property
    def score(self) -> float:
        """It falls with the spread of the delays, and with how far dancers stray."""
        delays = np.std([dancer.delay for dancer in self.team])
        strays = np.sqrt(np.var([dancer.stray for dancer in self.team], axis=0).sum())
        return float(100 - 150 * delays - 2 * strays)

    def picture(self, seconds: float) -> Image.Image:
        image = Image.new("RGB", (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING), self.wall)
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, image.height * 0.6, image.width, image.height), self.floor)
        strayed = math.exp(-(((seconds - self.breaks_at) / 1.5) ** 4))
        for dancer in self.team:
            joints = np.sin(2 * math.pi * self.rates * (seconds - dancer.delay) + self.phases).mean(axis=1)
            _draw_dancer(draw, dancer, self.shirt, dancer.place + strayed * dancer.stray, joints)
        return image.reduce(SUPERSAMPLING)

    def write(self, path: Path, seconds: int = SECONDS) -> None:
        with atomic_path(path) as temporary, av.open(str(temporary), "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=FPS, options=ENCODING)
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.width = WIDTH
            stream.codec_context.height = HEIGHT
            for number in range(seconds * FPS):
                container.mux(stream.encode(av.VideoFrame.from_image(self.picture(number / FPS))))
            container.mux(stream.encode())


def _draw_dancer(
    draw: ImageDraw.ImageDraw, dancer: Dancer, shirt: Colour, place: np.ndarray, joints: np.ndarray
) -> None:
    """`joints` run from -1 to 1: the two arms, the legs, and the hop."""
    arms = {-1: 1.4 + 1.4 * joints[0], 1: 1.4 + 1.4 * joints[1]}
    leg = 0.18 + 0.17 * joints[2]
    lift = 0.02 * (1 + joints[3])
    feet_x, feet_y = (place * SUPERSAMPLING).tolist()
    unit = dancer.height * SUPERSAMPLING

    def limb(start: Point, angle: float, length: float, thickness: float, colour: Colour) -> Point:
        """Lengths are in body heights, points are measured up from the feet, and angle 0 points down."""
        end = (start[0] + length * math.sin(angle), start[1] - length * math.cos(angle))
        ends = [(feet_x + x * unit, feet_y - (y + lift) * unit) for x, y in (start, end)]
        draw.line(ends, colour, round(thickness * unit))
        for centre in ends:
            draw.circle(centre, thickness * unit / 2, colour)
        return end

    for side in (-1, 1):
        ankle = limb((side * 0.045, 0.48), side * leg, 0.44, 0.085, (35, 40, 70))
        limb((ankle[0], ankle[1] - 0.03), side * math.pi / 2, 0.04, 0.05, (245, 245, 245))
        limb((side * 0.04, 0.77), 0, 0.24, 0.12, shirt)
        elbow = limb((side * 0.1, 0.79), side * arms[side], 0.13, 0.06, shirt)
        limb(elbow, side * arms[side] * 1.2, 0.14, 0.048, dancer.skin)
    limb((0, 0.88), 0, 0.05, 0.05, dancer.skin)
    limb((0, 0.95), 0, 0.01, 0.125, (45, 30, 25))
    limb((0, 0.925), 0, 0.025, 0.105, dancer.skin)
    for side in (-1, 1):
        limb((side * 0.022, 0.925), 0, 0, 0.016, (30, 25, 25))
