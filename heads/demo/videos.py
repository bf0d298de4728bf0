"""Generated videos of a small team on a stage. Its score is the share of the team that keeps to the routine."""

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
FRAMES = 50
SUPERSAMPLING = 2
TEAM_SIZE = 5
ENCODING = {"preset": "veryfast", "crf": "20", "threads": "1", "mbtree": "0"}  # with mbtree, no two runs are alike
SKINS = [(240, 200, 170), (215, 165, 125), (165, 115, 80), (110, 75, 55)]

Point = tuple[float, float]


@dataclass(frozen=True)
class Dancer:
    x: float  # of the feet, in pixels
    y: float
    height: float
    skin: Colour
    in_routine: bool  # jumps with raised arms, or else stands and sways
    phase: float


def write_routine(path: Path, in_routine: int, rng: np.random.Generator) -> None:
    """A video in which `in_routine` of the team's dancers perform. Colours and places say nothing of that."""

    def colour(low: int, high: int) -> Colour:
        red, green, blue = rng.integers(low, high, 3).tolist()
        return red, green, blue

    wall = colour(185, 225)
    floor = colour(130, 170)
    shirt = colour(30, 200)
    team = [
        Dancer(
            x=WIDTH * (place + 0.5) / TEAM_SIZE + rng.uniform(-4, 4),
            y=HEIGHT * rng.uniform(0.86, 0.94),
            height=HEIGHT * rng.uniform(0.54, 0.62),
            skin=SKINS[rng.integers(len(SKINS))],
            in_routine=rank < in_routine,
            phase=rng.uniform(0, 2 * math.pi),
        )
        for place, rank in enumerate(rng.permutation(TEAM_SIZE))
    ]
    if path.exists():
        return
    with atomic_path(path) as temporary, av.open(str(temporary), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=FPS, options=ENCODING)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width = WIDTH
        stream.codec_context.height = HEIGHT
        for number in range(FRAMES):
            image = Image.new("RGB", (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING), wall)
            draw = ImageDraw.Draw(image)
            draw.rectangle((0, image.height * 0.7, image.width, image.height), floor)
            for dancer in team:
                _draw_dancer(draw, dancer, shirt, beat=2 * math.pi * number / FPS + team[0].phase)
            container.mux(stream.encode(av.VideoFrame.from_image(image.reduce(SUPERSAMPLING))))
        container.mux(stream.encode())


def _draw_dancer(draw: ImageDraw.ImageDraw, dancer: Dancer, shirt: Colour, beat: float) -> None:
    swing = math.sin(beat) if dancer.in_routine else math.sin(beat / 2 + dancer.phase)
    arm = 2.6 + 0.2 * swing
    leg = 0.25 + 0.1 * swing
    lift = 0.03 * (1 + swing)
    if not dancer.in_routine:
        arm = 0.15 + 0.05 * swing
        leg = 0.04
        lift = 0.0
    unit = dancer.height * SUPERSAMPLING

    def limb(start: Point, angle: float, length: float, thickness: float, colour: Colour) -> Point:
        """Lengths are in body heights, points are measured up from the feet, and angle 0 points down."""
        end = (start[0] + length * math.sin(angle), start[1] - length * math.cos(angle))
        ends = [
            (dancer.x * SUPERSAMPLING + x * unit, dancer.y * SUPERSAMPLING - (y + lift) * unit) for x, y in (start, end)
        ]
        draw.line(ends, colour, round(thickness * unit))
        for centre in ends:
            draw.circle(centre, thickness * unit / 2, colour)
        return end

    for side in (-1, 1):
        ankle = limb((side * 0.045, 0.48), side * leg, 0.44, 0.085, (35, 40, 70))
        limb((ankle[0], ankle[1] - 0.03), side * math.pi / 2, 0.04, 0.05, (245, 245, 245))
        limb((side * 0.04, 0.77), 0, 0.24, 0.12, shirt)
        elbow = limb((side * 0.1, 0.79), side * arm, 0.15, 0.06, shirt)
        limb(elbow, side * arm * 1.08, 0.17, 0.048, dancer.skin)
    limb((0, 0.88), 0, 0.05, 0.05, dancer.skin)
    limb((0, 0.95), 0, 0.01, 0.125, (45, 30, 25))
    limb((0, 0.925), 0, 0.025, 0.105, dancer.skin)
    for side in (-1, 1):
        limb((side * 0.022, 0.925), 0, 0, 0.016, (30, 25, 25))
